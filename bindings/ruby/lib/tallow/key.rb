# frozen_string_literal: true

module Tallow
  # The source of random numbers. A key always gives the same ones, so split it for each use.
  class Key
    include Tree::Node

    # A u32 tensor. As an argument of a compiled block it may change from call to call.
    attr_reader :state

    # Without a seed it draws one from Ruby's generator, which +srand+ makes repeatable.
    def initialize(seed = nil)
      @state = seed.is_a?(Tensor) ? seed : Native.key_state(seed || Random.rand(2**62))
    end

    def split(count = 2) = split_stacked(count).state.unstack.map { |state| Key.new(state) }
    def inspect = "#<#{self.class}>"
  end
end
