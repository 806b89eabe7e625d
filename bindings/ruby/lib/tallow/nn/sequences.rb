# frozen_string_literal: true

module Tallow
  module NN
    # The base of the recurrent layers, which take <tt>[batch, positions, features]</tt>.
    class Recurrent < Builtin
      def initialize(function, inputs, hidden, *settings, layers: 1, bidirectional: false, bias: true, **origin)
        super(function, [[inputs, hidden, layers], bidirectional, bias], *settings, **origin)
      end

      # The output and the last state, starting from +state+.
      def forward_from(input, state = nil) = run([input, state].compact)

      private

      def run(inputs) = Native.forward_recurrent(handle, leaves(@weights), inputs)
    end

    # Elman's network.
    class RNN < Recurrent
      def initialize(inputs, hidden, activation: :tanh, **options) = super(:rnn, inputs, hidden, activation, **options)
    end

    # Gated recurrent units.
    class GRU < Recurrent
      def initialize(inputs, hidden, **options) = super(:gru, inputs, hidden, **options)
    end

    # Long short-term memory, whose state is a pair.
    class LSTM < Recurrent
      def initialize(inputs, hidden, **options) = super(:lstm, inputs, hidden, **options)

      def forward_from(input, state = nil)
        raise ArgumentError, "the state is a pair of tensors" unless state in nil | [Tensor, Tensor]

        output, *state = run([input, *state])
        [output, state]
      end
    end

    # The base of the layers that attend. In a mask, true means seen: +key_mask+ is <tt>[batch, keys]</tt>, and
    # +mask+ is for pairs of queries and keys.
    class Attending < Builtin
      private

      def attend(inputs, *masks) = run(inputs, masks: masks, key: training_key).first

      def blocks(sizes, dropout: 0.1, activation: :relu, norm_first: false, eps: 1e-5, bias: true, **origin)
        [[sizes, [dropout, eps], activation, [norm_first, bias]], origin]
      end
    end

    # Attention with projections of its inputs and its output.
    class MultiHeadAttention < Attending
      def initialize(width, heads, key_width: width, value_width: width, dropout: 0.0, bias: true, **origin)
        widths = [width, key_width, value_width]
        raise ArgumentError, "keys and values of other widths need biases" unless bias || widths.uniq.one?

        super(:multi_head_attention, widths, heads, dropout, bias, **origin)
      end

      def forward(queries, keys = nil, values = keys, causal: false, key_mask: nil, mask: nil)
        attend(keys ? [queries, keys, values] : [queries], [causal, key_mask, mask])
      end
    end

    # Self-attention and a feed-forward net of width +hidden+.
    class TransformerEncoderLayer < Attending
      def initialize(width, heads, hidden, **options)
        settings, origin = blocks([width, heads, hidden], **options)
        super(:encoder_layer, settings, **origin)
      end

      def forward(input, causal: false, key_mask: nil, mask: nil) = attend([input], [causal, key_mask, mask])
    end

    # A stack of encoder layers, with a final norm if asked for.
    class TransformerEncoder < Attending
      def initialize(layers, width, heads, hidden, norm: false, **options)
        settings, origin = blocks([width, heads, hidden], **options)
        super(:encoder, settings, layers, norm, **origin)
      end

      def forward(input, causal: false, key_mask: nil, mask: nil) = attend([input], [causal, key_mask, mask])
    end

    # The forward pass of the layers that also attend to an encoder's output.
    module Decoding
      def forward(input, memory, causal: false, key_mask: nil, mask: nil, memory_key_mask: nil, memory_mask: nil)
        attend([input, memory], [causal, key_mask, mask], [false, memory_key_mask, memory_mask])
      end
    end

    # Self-attention, attention to a memory and a feed-forward net.
    class TransformerDecoderLayer < Attending
      include Decoding

      def initialize(width, heads, hidden, **options)
        settings, origin = blocks([width, heads, hidden], **options)
        super(:decoder_layer, settings, **origin)
      end
    end

    # A stack of decoder layers, with a final norm if asked for.
    class TransformerDecoder < Attending
      include Decoding

      def initialize(layers, width, heads, hidden, norm: false, **options)
        settings, origin = blocks([width, heads, hidden], **options)
        super(:decoder, settings, layers, norm, **origin)
      end
    end

    # An encoder and a decoder. +causal+ is about the target.
    class Transformer < Attending
      def initialize(encoder_layers, decoder_layers, width, heads, hidden, **options)
        settings, origin = blocks([width, heads, hidden], **options)
        super(:transformer, settings, encoder_layers, decoder_layers, **origin)
      end

      def forward(source, target, causal: false, source_key_mask: nil, target_key_mask: nil)
        attend([source, target], [false, source_key_mask, nil], [causal, target_key_mask, nil])
      end
    end
  end
end
