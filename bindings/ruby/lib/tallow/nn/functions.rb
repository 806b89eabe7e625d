# frozen_string_literal: true

module Tallow
  # The layers that have no tensors.
  module NN
    # One of NN's functions as a layer. It is made with the function's arguments after the first.
    #
    #   MaxPool2d.new(2, stride: 1)   LeakyReLU.new(slope: 0.2)
    class Function < Layer
      def initialize(*arguments, **options)
        super()
        @arguments = arguments
        @options = options
      end

      def forward(input, **options) = NN.public_send(self.class::FUNCTION, input, *@arguments, **@options, **options)
    end

    {
      ReLU: :relu, ReLU2: :relu2, ReLU6: :relu6, LeakyReLU: :leaky_relu, ELU: :elu, CELU: :celu, SELU: :selu,
      GELU: :gelu, GELUTanh: :gelu_tanh, GELUSigmoid: :gelu_sigmoid, SiLU: :silu, Mish: :mish, GLU: :glu,
      Sigmoid: :sigmoid, LogSigmoid: :log_sigmoid, Tanh: :tanh, Softplus: :softplus, Softsign: :softsign,
      Softshrink: :softshrink, Hardshrink: :hardshrink, Hardtanh: :hardtanh, Hardsigmoid: :hardsigmoid,
      Hardswish: :hardswish, Step: :step, Softmax: :softmax, LogSoftmax: :log_softmax, Softmin: :softmin,
      MaxPool1d: :max_pool1d, MaxPool2d: :max_pool2d, MaxPool3d: :max_pool3d,
      AvgPool1d: :avg_pool1d, AvgPool2d: :avg_pool2d, AvgPool3d: :avg_pool3d, Upsample: :interpolate_by,
      RoPE: :rope, ALiBi: :alibi, SinusoidalPositionalEncoding: :sinusoidal_encoding
    }.each { |name, function| const_set(name, Class.new(Function)).const_set(:FUNCTION, function) }

    # Joins all axes but the first.
    class Flatten < Layer
      def forward(input) = input.flatten(1..)
    end

    # Gives its input.
    class Identity < Layer
      def forward(input) = input
    end
  end
end
