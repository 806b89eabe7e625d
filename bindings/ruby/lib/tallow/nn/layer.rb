# frozen_string_literal: true

module Tallow
  module NN
    # A model, or a part of one. A subclass keeps tensors and layers in instance variables and defines +forward+.
    #
    # A layer is a value: its gradient is a layer of the same class, and whatever would change it returns a copy.
    class Layer
      include Tree::Node

      # Runs +forward+. With a Context it trains, and so do all the layers that it calls.
      def call(*inputs, context: nil, **options)
        context ? context.apply { forward(*inputs, **options) } : forward(*inputs, **options)
      end

      def forward(*) = raise(NoMethodError, "#{self.class} must define forward")
      def to_proc = method(:call).to_proc

      # Every tensor by its name, which is PyTorch's.
      def parameters = Tree.named(self)
      def parameter_count = parameters.values.sum { |weight| weight.shape.inject(1, :*) }

      # A copy with the tensors of a weight file or a hash. They take the dtypes and devices of those they replace.
      def load_weights(source)
        stored = source.is_a?(Hash) ? Tree.named(source) : Tallow.load(source)
        map_weights { |weight, name| fit(stored.fetch(name) { missing(name, stored) }, weight, name) }
      end

      # A copy in which the tensors whose names the block accepts, or all, get no gradient. The others are thawed.
      def freeze_parameters
        Tree.replace(self) { |part, name| part.frozen(!block_given? || yield(name)) if part.is_a?(Tensor) }
      end

      def to_device(device) = Tree.map(self) { |tensor| tensor.to_device(device).frozen(tensor.is_frozen) }

      # A copy whose float tensors have this dtype.
      def cast(dtype) = map_weights { |weight, _| float?(weight) ? weight.cast(dtype) : weight }

      # A copy with the matrices of its Linear and Embedding layers quantized.
      def quantize(qtype)
        Tree.replace(self) do |part, _|
          next unless (part.is_a?(Linear) || part.is_a?(Embedding)) && float?(part.weight)

          part.with_weights(part.parameters.merge("weight" => part.weight.quantize(qtype)))
        end
      end

      def inspect = "#<#{self.class} #{parameter_count} parameters>"

      private

      def float?(weight) = weight.is_a?(Tensor) && %i[f16 bf16 f32 f64].include?(weight.dtype)

      def map_weights
        Tree.replace(self) do |part, name|
          case part
          when Builtin
            part.with_weights(part.parameters.to_h { |own, it| [own, yield(it, name.empty? ? own : "#{name}.#{own}")] })
          when QTensor then yield(part, name)
          when Tensor then yield(part, name).then { _1.is_a?(QTensor) ? _1.dequantize : _1 }.frozen(part.is_frozen)
          end
        end
      end

      def fit(stored, weight, name)
        unless stored.shape == weight.shape
          raise ShapeError, "the tensor `#{name}` has shape #{stored.shape}, but the model needs #{weight.shape}"
        end

        (float?(stored) && float?(weight) ? stored.cast(weight.dtype) : stored).to_device(weight.device)
      end

      def missing(name, stored)
        raise NotFoundError, "the tensor `#{name}` is missing; the names begin #{stored.keys.first(3)}"
      end
    end

    # Steps that run one after another: layers, the names of NN's functions, or anything that has +call+.
    #
    #   Sequential.new(Linear.new(4, 16), :relu, Linear.new(16, 2))
    class Sequential < Layer
      def self.from_tree(parts) = super(layers: parts.values)

      attr_reader :layers

      def initialize(*layers)
        super()
        @layers = layers.flatten(1)
        strange = @layers.reject { |step| step.is_a?(Symbol) ? NN.respond_to?(step) : step.respond_to?(:call) }
        raise ArgumentError, "#{strange.first.inspect} is neither a layer nor a function of NN" unless strange.empty?
      end

      def to_tree = layers.each_with_index.to_h { |layer, index| [index, layer] }
      def [](index) = layers[index]

      def forward(input)
        layers.inject(input) { |x, step| step.is_a?(Symbol) ? NN.public_send(step, x) : step.call(x) }
      end
    end
  end
end
