# frozen_string_literal: true

module Tallow
  module NN
    # What changes as a model trains: the random key of its dropouts, and the running statistics of its batch norms.
    #
    # Layers train while one is given to Layer#call, which changes it. A compiled block must take it as an argument
    # and return it.
    class Context
      include Tree::Node

      def self.training(key = Key.new) = new(key, true)

      # The context of the innermost Layer#call that has one.
      def self.current = Thread.current[:tallow_context]

      # The statistics that each batch norm has gathered.
      attr_reader :statistics

      def initialize(key, training, statistics = {})
        raise TypeError, "expected a Tallow::Key, not #{key.class}" unless key.is_a?(Key)

        @key = key
        @training = training
        @statistics = statistics
      end

      def training? = @training

      # A copy for validation, with the statistics gathered so far.
      def for_inference = Context.new(@key, false, statistics.dup)

      # A key that no other call gives.
      def next_key
        @key, key = @key.split
        key
      end

      # +model+ with the running statistics, to be saved or served without this context.
      def store_statistics(model)
        Tree.replace(model) { |part, _| part.with_statistics(self) if part.is_a?(BatchNorm) }
      end

      # Makes this the current context while the block runs.
      def apply
        outer = Context.current
        Thread.current[:tallow_context] = self
        yield
      ensure
        Thread.current[:tallow_context] = outer
      end

      def inspect = "#<#{self.class} #{training? ? "training" : "inference"}>"
    end
  end
end
