# frozen_string_literal: true

module Candle
  # A Tallow::Reranker with red-candle's methods.
  class Reranker
    include Pretrained

    DEFAULT_MODEL_PATH = "cross-encoder/ms-marco-MiniLM-L-12-v2"
    DEFAULT_BATCH_SIZE = 16

    def self.from_pretrained(model_id = DEFAULT_MODEL_PATH, **options) = new(model_path: model_id, **options)

    attr_reader :revision, :batch_size

    # Tallow batches by tokens, so +batch_size+ changes nothing.
    def initialize(model_path: DEFAULT_MODEL_PATH, device: nil, max_length: 512, revision: nil,
                   batch_size: DEFAULT_BATCH_SIZE)
      unless batch_size.is_a?(Integer) && batch_size.positive?
        raise ArgumentError, "batch_size must be a positive integer, not #{batch_size.inspect}"
      end

      identify(model_path, device)
      @revision = revision
      @batch_size = batch_size
      @source = revision ? "#{model_path}@#{revision}" : model_path
      @reranker = Tallow::Reranker.from_pretrained(@source, device: @device.to_tallow, max_length:)
      @tokenizer = Tokenizer.new(@reranker.tokenizer.with_truncation(@reranker.max_length))
    end

    # A hash of +doc_id+, +score+ and +text+ for each document, best first.
    def rerank(query, documents, pooling_method: "pooler", apply_sigmoid: true)
      rerank_with_options(query, documents, pooling_method, apply_sigmoid).map do |text, score, doc_id|
        { doc_id:, score:, text: }
      end
    end

    def rerank_with_options(query, documents, pooling_method, apply_sigmoid)
      scores = logits(query, documents, pooling_method.to_s).map { apply_sigmoid ? 1 / (1 + Math.exp(-_1)) : _1 }
      documents.zip(scores, documents.each_index).sort_by { |_, score, index| [-score, index] }
    end

    def debug_tokenization(query, document)
      ids, type_ids, tokens = tokenizer.to_tallow.encoding(query, document).values_at(:ids, :type_ids, :tokens)
      { "token_ids" => ids, "token_type_ids" => type_ids, "attention_mask" => [1] * ids.length, "tokens" => tokens }
    end

    def options = super.merge({ "revision" => revision, "batch_size" => batch_size }.compact)

    private

    def details = { revision: revision || "main", device:, batch_size: }

    def logits(query, documents, pooling)
      unless %w[pooler cls mean].include?(pooling)
        raise Tallow::InputError, "Unknown pooling method #{pooling.inspect}; use pooler, cls or mean"
      end
      return documents.map { unpooled_logit(query, _1, pooling) } if pooling != "pooler" && parts_of_bert

      @reranker.rerank(query, documents).sort_by { _1[:index] }.map { _1[:logit] }
    end

    # These poolings go around the pooler that the model was trained with. Only BERT has one.
    def unpooled_logit(query, document, pooling)
      encoder, weight, bias = parts_of_bert
      pair = tokenizer.to_tallow.encoding(query, document)
      states = encoder.hidden_states(pair[:ids], type_ids: pair[:type_ids])
      (pooling == "cls" ? states[0] : states.mean(axis: 0)).linear(weight, bias:).item
    end

    def parts_of_bert
      remember(:parts_of_bert) do
        tensors = Tallow.model_tensors(@source)
        tensors.key?("bert.pooler.dense.weight") &&
          [Tallow::Encoder.from_pretrained(@source, device: device.to_tallow),
           *tensors.values_at("classifier.weight", "classifier.bias")]
      end
    end
  end
end
