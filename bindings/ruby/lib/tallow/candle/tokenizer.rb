# frozen_string_literal: true

module Candle
  # A Tallow::Tokenizer with red-candle's methods.
  class Tokenizer
    include Described

    SPECIAL_TOKENS = {
      "cls_token" => "[CLS]", "sep_token" => "[SEP]", "pad_token" => "[PAD]", "unk_token" => "[UNK]",
      "mask_token" => "[MASK]", "bos_token" => "<s>", "eos_token" => "</s>"
    }.freeze
    private_constant :SPECIAL_TOKENS

    def self.from_pretrained(model_id) = new(Tallow::Tokenizer.from_pretrained(model_id))
    def self.from_file(path) = new(Tallow::Tokenizer.from_file(path))

    def initialize(tokenizer)
      @tokenizer = tokenizer
    end

    def to_tallow = @tokenizer

    def encode(text, add_special_tokens: true) = @tokenizer.encode([text], add_special_tokens:).first
    def encode_to_tokens(text, add_special_tokens: true) = @tokenizer.tokenize([text], add_special_tokens:).first
    def encode_batch(texts, add_special_tokens: true) = @tokenizer.encode(batch(texts), add_special_tokens:)
    def encode_batch_to_tokens(texts, add_special_tokens: true) = @tokenizer.tokenize(batch(texts), add_special_tokens:)

    # Its keys are strings, and symbols read it too.
    def encode_with_tokens(text, add_special_tokens: true)
      ids = encode(text, add_special_tokens:)
      both = Hash.new { |hash, key| hash.fetch(key.to_s, nil) }
      both.update("ids" => ids, "tokens" => ids.map { |id| id_to_token(id) })
    end

    def decode(ids, skip_special_tokens: true) = @tokenizer.decode(ids, skip_special_tokens:)
    def id_to_token(id) = @tokenizer.id_to_token(id) || raise(Tallow::IndexError, "Unknown token id: #{id}")
    def vocab_size(with_added_tokens: true) = with_added_tokens ? @tokenizer.vocab_size : @tokenizer.base_vocab_size

    def get_vocab(with_added_tokens: true)
      limit = vocab_size(with_added_tokens:)
      @tokenizer.vocabulary.select { |_, id| id < limit }
    end

    def get_special_tokens = SPECIAL_TOKENS.transform_values { |token| @tokenizer.token_to_id(token) }.compact

    # With +max_length+, whatever its value, a batch is padded to its longest.
    def with_padding(length: nil, max_length: nil, direction: "right", pad_id: 0, **)
      Tokenizer.new(@tokenizer.with_padding(length: (length unless max_length), direction:, pad_id:))
    end

    def with_truncation(max_length) = Tokenizer.new(@tokenizer.with_truncation(max_length))

    def options
      {
        "vocab_size" => vocab_size, "vocab_size_base" => vocab_size(with_added_tokens: false),
        "special_tokens" => get_special_tokens, "padding" => @tokenizer.padding && { "enabled" => true },
        "truncation" => @tokenizer.truncation&.then { |limit| { "enabled" => true, "max_length" => limit } }
      }.compact
    end

    private

    def fields
      { vocab: vocab_size, special_tokens: get_special_tokens.length.nonzero?,
        padding: @tokenizer.padding && "enabled", truncation: @tokenizer.truncation }
    end

    def batch(texts) = texts.is_a?(Array) ? texts : raise(TypeError, "expected an Array, not #{texts.class}")
  end
end
