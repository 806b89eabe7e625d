# frozen_string_literal: true

module Tallow
  # Text to token ids and back. It neither pads nor cuts unless it is told to, whatever its files say.
  class Tokenizer
    class << self
      # The tokenizer of a model on the hub or in a folder, of a tokenizer.json, or of a GGUF file.
      def from_pretrained(model) = new(Native.tokenizer(model))

      def from_file(path) = from_pretrained(File.absolute_path(path))
    end

    # +base_vocab_size+ leaves out the tokens that were added after the trained ones.
    attr_reader :vocab_size, :base_vocab_size, :max_length, :padding, :truncation

    def initialize(handle, padding: nil, truncation: nil)
      @handle = handle
      @vocab_size, @base_vocab_size, @max_length = Native.tokenizer_sizes(handle)
      @padding = padding
      @truncation = truncation
      @limit = truncation || (2**31)
    end

    # The ids of a string, or those of each of an array.
    def encode(texts, add_special_tokens: true)
      sequences = Native.encode(@handle, texts.is_a?(Array) ? texts : [texts], add_special_tokens, @limit)
      sequences = pad(sequences) if padding
      texts.is_a?(Array) ? sequences : sequences.first
    end

    # The tokens as the vocabulary spells them.
    def tokenize(texts, add_special_tokens: true) = spell(encode(texts, add_special_tokens:))

    # A hash of +ids+, +type_ids+ and +tokens+ for a text or a pair, unpadded. A lone text also has +offsets+: the range
    # of characters behind each token, or nil for a special one.
    def encoding(text, pair = nil)
      ids, type_ids, ranges = Native.encoding(@handle, text, pair, @limit)
      encoding = { ids:, type_ids:, tokens: spell(ids) }
      return encoding if pair

      place = Offsets.in_characters(text, ranges.flatten.compact)
      encoding.merge(offsets: ranges.map { |from, to| from && (place[from]...place[to]) })
    end

    def decode(ids, skip_special_tokens: true)
      ids = ids.values if ids.is_a?(Tensor)
      skip_special_tokens ? Native.decode(@handle, ids) : Native.decode_with_special(@handle, ids)
    end

    def id_to_token(id) = Native.token(@handle, id)
    def token_to_id(token) = Native.token_id(@handle, token)
    def vocabulary = Native.vocabulary(@handle).to_h

    # The id of the token that the model's files name as :bos_token, :eos_token, :pad_token or the like.
    def special_id(role) = Native.special_id(@handle, role)

    # The ids at which a generated text ends.
    def end_tokens = Native.end_tokens(@handle)

    # A copy that pads to +length+, or else to the longest of a batch.
    def with_padding(length: nil, direction: :right, pad_id: special_id(:pad_token) || token_to_id("[PAD]") || 0)
      raise ArgumentError, "the direction is :left or :right" unless %w[left right].include?(direction.to_s)

      padding = { length: length && count(length), direction: direction.to_sym, pad_id: count(pad_id) }
      Tokenizer.new(@handle, padding: padding.freeze, truncation:)
    end

    # A copy that cuts sequences to +max_length+, special tokens included.
    def with_truncation(max_length) = Tokenizer.new(@handle, padding:, truncation: count(max_length))

    def chat_template? = Native.has_chat_template(@handle)

    # The prompt that the model's chat template makes of +messages+.
    def apply_chat_template(messages, add_generation_prompt: true, variables: {})
      Native.render_chat(@handle, AsJSON.messages(messages), AsJSON.generate(:variables, variables),
                         add_generation_prompt)
    end

    def inspect = "#<#{self.class} #{vocab_size} tokens>"
    alias to_s inspect

    private

    def spell(ids) = ids.map { |id| id.is_a?(Array) ? spell(id) : id_to_token(id) }

    def count(number)
      return number if number.is_a?(Integer) && number.between?(0, 2**31)

      raise ArgumentError, "#{number.inspect} isn't a whole number from 0 to #{2**31}"
    end

    def pad(sequences)
      length = padding[:length] || sequences.map(&:length).max
      sequences.map do |ids|
        filling = Array.new([length - ids.length, 0].max, padding[:pad_id])
        padding[:direction] == :left ? filling + ids : ids + filling
      end
    end
  end
end
