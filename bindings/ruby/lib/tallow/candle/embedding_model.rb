# frozen_string_literal: true

module Candle
  # The names of architectures. Tallow reads a model's own from its files.
  module EmbeddingModelType
    JINA_BERT = "jina_bert"
    STANDARD_BERT = "standard_bert"
    MINILM = "minilm"
    DISTILBERT = "distilbert"

    def self.all = suggested_model_paths.keys

    def self.suggested_model_paths
      {
        JINA_BERT => "jinaai/jina-embeddings-v2-base-en", STANDARD_BERT => "google-bert/bert-base-uncased",
        DISTILBERT => "distilbert/distilbert-base-uncased", MINILM => Tallow::Embedder::DEFAULT_MODEL
      }
    end
  end

  # An encoder with red-candle's pooling, which takes no notice of sentence-transformers' modules.
  class EmbeddingModel
    include Pretrained

    DEFAULT_MODEL_PATH = "jinaai/jina-embeddings-v2-base-en"
    DEFAULT_TOKENIZER_PATH = "sentence-transformers/all-MiniLM-L6-v2"
    DEFAULT_EMBEDDING_MODEL_TYPE = EmbeddingModelType::JINA_BERT

    TYPES = { "JinaBert" => /jina/i, "DistilBert" => /distilbert/i, "MiniLM" => /minilm/i, "StandardBert" => // }.freeze
    POOLINGS = {
      "pooled" => :pool_embedding, "pooled_normalized" => :pool_and_normalize_embedding, "cls" => :pool_cls_embedding
    }.freeze
    private_constant :TYPES, :POOLINGS

    def self.from_pretrained(model_id = DEFAULT_MODEL_PATH, tokenizer: nil, model_type: nil, **options)
      new(model_path: model_id, tokenizer_path: tokenizer || model_id, model_type:, **options)
    end

    attr_reader :model_type

    def initialize(model_path: DEFAULT_MODEL_PATH, tokenizer_path: DEFAULT_TOKENIZER_PATH, device: nil,
                   model_type: DEFAULT_EMBEDDING_MODEL_TYPE, embedding_size: nil, max_length: nil)
      identify(model_path, device)
      @encoder = Tallow::Encoder.from_pretrained(model_path, device: @device.to_tallow)
      if embedding_size && embedding_size != @encoder.hidden_size
        raise Tallow::ShapeError, "#{model_id} has embeddings of #{@encoder.hidden_size}, not #{embedding_size}"
      end

      @model_type = TYPES.find { |_, pattern| pattern.match?((model_type || model_id).to_s) }.first
      @given = { "tokenizer" => tokenizer_path.to_s, "embedding_size" => embedding_size, "max_length" => max_length }
      limit = [max_length || recorded_limit(tokenizer_path), @encoder.max_length].compact.min
      @tokenizer = Tokenizer.from_pretrained(tokenizer_path).with_truncation(limit)
    end

    # A <tt>[1, size]</tt> tensor.
    def embedding(text, pooling_method: "pooled_normalized")
      pooling = POOLINGS.fetch(pooling_method.to_s) do
        raise Tallow::InputError, "Unknown pooling method #{pooling_method.inspect}; use one of #{POOLINGS.keys}"
      end
      public_send(pooling, embeddings(text))
    end

    # A <tt>[1, tokens, size]</tt> tensor.
    def embeddings(text) = Tensor.from_tallow(@encoder.hidden_states(tokenizer.encode(text)).unsqueeze(0))

    def pool_embedding(states) = Tensor.from_tallow(sequences(states).mean(axis: 1))
    def pool_and_normalize_embedding(states) = Tensor.from_tallow(sequences(states).mean(axis: 1).normalize)
    def pool_cls_embedding(states) = Tensor.from_tallow(sequences(states).get(1, 0))

    def options = super.merge(@given.compact, "model_type" => model_type)

    private

    def details = { type: model_type, device:, size: @given["embedding_size"] }

    # red-candle cuts a text where tokenizer.json says, so its stored vectors are those of texts cut there.
    def recorded_limit(source)
      file = Tallow.model_file(source, "tokenizer.json")
      file && JSON.parse(file).dig("truncation", "max_length")
    end

    def sequences(states)
      tensor = Tensor.unwrap(states)
      tensor.rank == 3 ? tensor : raise(Tallow::ShapeError, "expected [batch, tokens, size], not #{tensor.shape}")
    end
  end

  # The embedder of red-candle's first releases, on Tallow's default model.
  class Model
    include Pretrained

    def initialize(model_id = Tallow::Embedder::DEFAULT_MODEL, device: nil)
      identify(model_id, device)
      @embedder = Tallow::Embedder.from_pretrained(model_id, device: @device.to_tallow)
      @tokenizer = Tokenizer.new(@embedder.tokenizer)
    end

    # A <tt>[1, size]</tt> tensor.
    def embedding(text) = Tensor.new(@embedder.embed([text]), device:)
  end
end
