# frozen_string_literal: true

module Tallow
  # Dense layers, norms, dropouts and convolutions.
  module NN
    # <tt>x.matmul(weight.t) + bias</tt>, with a weight that may be quantized.
    class Linear < Builtin
      def initialize(inputs, outputs, bias: true, **origin) = super(:linear, inputs, outputs, bias, **origin)
    end

    # A product of two inputs for each output.
    class Bilinear < Builtin
      def initialize(first, second, outputs, bias: true, **origin)
        super(:bilinear, first, second, outputs, bias, **origin)
      end

      def forward(first, second) = run([first, second]).first
    end

    # A table with a row for each id.
    class Embedding < Builtin
      def initialize(count, width, padding_index: nil, **origin)
        super(:embedding, count, width, padding_index, **origin)
      end

      def forward(ids) = super(ids.is_a?(Tensor) ? ids : Native.positions(ids))
    end

    # ReLU with a learned slope below zero, or one for each channel.
    class PReLU < Builtin
      def initialize(slopes = 1, **origin) = super(:prelu, slopes, **origin)
    end

    # Normalises the last axis.
    class LayerNorm < Builtin
      def initialize(width, eps: 1e-5, bias: true, **origin) = super(:layer_norm, width, eps, bias, **origin)
    end

    # Scales the last axis by its root mean square.
    class RMSNorm < Builtin
      def initialize(width, eps: 1e-5, **origin) = super(:rms_norm, width, eps, **origin)
    end

    # Normalises groups of channels.
    class GroupNorm < Builtin
      def initialize(groups, channels, eps: 1e-5, affine: true, **origin)
        super(:group_norm, groups, channels, eps, affine, **origin)
      end
    end

    # Normalises each channel of each example.
    class InstanceNorm < Builtin
      def initialize(channels, eps: 1e-5, affine: false, **origin)
        super(:instance_norm, channels, eps, affine, **origin)
      end
    end

    # Normalises each channel: over the batch in training, and otherwise by the running statistics.
    class BatchNorm < Builtin
      STATISTICS = %w[running_mean running_var num_batches_tracked].freeze
      private_constant :STATISTICS

      # If the statistics could be thawed, an optimizer would move them.
      def self.from_tree(parts) = super(parts.merge(parts.slice(*STATISTICS).transform_values { _1&.frozen }))

      def initialize(channels, eps: 1e-5, momentum: 0.1, affine: true, **origin)
        super(:batch_norm, channels, eps, momentum, affine, **origin)
      end

      def forward(input)
        weights = weights_in(Context.current)
        key = training_key or return run([input], weights: weights).first

        outputs, updated = Native.forward_with_statistics(handle, weights.values, input, key)
        Context.current.statistics[@blueprint] = weights.keys.zip(updated).to_h.slice(*STATISTICS)
        outputs.first
      end

      # A copy with what +context+ has gathered for it.
      def with_statistics(context) = self.class.from_tree({ nil => @blueprint }.merge!(weights_in(context)))

      private

      def weights_in(context) = @weights.merge(context&.statistics&.[](@blueprint) || {})
    end

    # Zeroes elements at random in training. Dropout1d to Dropout3d zero whole channels.
    class Dropout < Builtin
      AXES = 0

      def initialize(probability = 0.5)
        raise ArgumentError, "a probability is from 0 to 1, not #{probability.inspect}" unless probability in 0..1

        super(:dropout, self.class::AXES, probability, seed: 0)
      end

      def forward(input) = run([input], key: training_key).first
    end

    # The base of Conv1d to Conv3d, which take <tt>[batch, channels, positions...]</tt>.
    class Conv < Builtin
      def initialize(inputs, outputs, kernel, stride: 1, padding: 0, dilation: 1, groups: 1, bias: true, **origin)
        super(:convolution, self.class::AXES, [inputs, outputs, groups], kernel, stride, padding, dilation, nil, bias,
              **origin)
      end
    end

    # The base of ConvTranspose1d to ConvTranspose3d.
    class ConvTranspose < Builtin
      def initialize(inputs, outputs, kernel, stride: 1, padding: 0, output_padding: 0, dilation: 1, groups: 1,
                     bias: true, **origin)
        super(:convolution, self.class::AXES, [inputs, outputs, groups], kernel, stride, padding, dilation,
              output_padding || 0, bias, **origin)
      end
    end

    %i[Dropout Conv ConvTranspose].product([1, 2, 3]) do |base, axes|
      const_set(:"#{base}#{axes}d", Class.new(const_get(base))).const_set(:AXES, axes)
    end
  end
end
