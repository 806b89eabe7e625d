# frozen_string_literal: true

module Tallow
  module NN
    # A layer that Rust computes. Each takes the keywords +seed+, +dtype+ and +device+ for its fresh weights.
    class Builtin < Layer
      def self.from_tree(parts) = super(blueprint: parts[nil], weights: parts.except(nil))

      def initialize(function, *arguments, seed: Random.rand(2**62), dtype: nil, device: nil)
        super()
        @blueprint = Blueprint.new(function, arguments)
        @weights = @blueprint.build([nil, seed, dtype, device])
      end

      def to_tree = { nil => @blueprint }.merge!(@weights)
      def weight = @weights["weight"]
      def bias = @weights["bias"]
      def forward(input) = run([input]).first

      # The same layer with other tensors, by name. Frozen ones stay frozen.
      def with_weights(weights)
        blueprint = Blueprint.new(@blueprint.function, @blueprint.arguments)
        built = blueprint.build(origin(weights)).to_h do |name, weight|
          [name, [weight, @weights[name]].all?(Tensor) ? weight.frozen(@weights[name].is_frozen) : weight]
        end
        self.class.from_tree({ nil => blueprint }.merge!(built))
      end

      private

      def origin(weights) = [weights, 0, nil, weights.values.first&.device]
      def handle = @blueprint.handle { origin(@weights) }

      def run(inputs, masks: [], key: nil, weights: @weights)
        Native.forward(handle, leaves(weights), inputs, masks, key)
      end

      def leaves(weights) = weights.values.map! { _1.is_a?(QTensor) ? _1.blocks : _1 }

      # A key if the layer is training.
      def training_key = (Context.current.next_key if Context.current&.training?)
    end
  end
end
