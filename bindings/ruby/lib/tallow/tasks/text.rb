# frozen_string_literal: true

module Tallow
  # Turns texts into vectors, as sentence-transformers does.
  class Embedder < Task
    DEFAULT_MODEL = Native.default_models.fetch("embedder").freeze

    attr_reader :tokenizer, :dimension, :max_length

    def initialize(model, device:)
      super
      @handle = Native.embedder(model, device)
      tokenizer, @dimension, @max_length = Native.embedder_details(@handle)
      @tokenizer = Tokenizer.new(tokenizer)
    end

    # The vector of a string, or the vectors of an array of them.
    #
    # +prompt+ goes before each: :query, :document, another of the model's prompts by name, or a string.
    def embed(texts, prompt: nil) = one_or_many(texts) { |all| Native.embed(@handle, all, name_and_text(prompt)) }

    # A long text in pieces that are embedded whole. Neighbours share up to +overlap+ tokens.
    def chunks(text, overlap: 0, prompt: nil) = Native.chunks(@handle, text, overlap, name_and_text(prompt))

    private

    def name_and_text(prompt) = prompt.is_a?(Symbol) ? [prompt, nil] : [nil, prompt]
  end

  # Orders documents by how well they answer a query.
  class Reranker < Task
    DEFAULT_MODEL = Native.default_models.fetch("reranker").freeze

    attr_reader :tokenizer, :max_length

    def initialize(model, device:, max_length: nil)
      super(model, device:)
      @handle = Native.reranker(model, device, max_length)
      tokenizer, @max_length = Native.reranker_details(@handle)
      @tokenizer = Tokenizer.new(tokenizer)
    end

    # A hash of +index+, +score+, +logit+ and +text+ for each document or the +top+ ones, best first.
    def rerank(query, documents, top: nil)
      ranked = Native.score(@handle, query, documents).each_with_index.map do |(score, logit), index|
        { index:, score:, logit:, text: documents[index] }
      end
      ranked.sort_by { |document| [-document[:score], document[:index]] }.first(top || ranked.length)
    end
  end

  # Labels whole texts.
  class TextClassifier < Task
    DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

    attr_reader :labels

    def initialize(model, device:)
      super
      @handle = Native.text_classifier(model, device)
      @labels = Native.text_labels(@handle).freeze
    end

    # A hash of +label+ and +score+ for each label or the +top+ ones, best first. An array of texts gets an array.
    def classify(texts, top: nil)
      one_or_many(texts) { |all| Native.classify_texts(@handle, all).map { scored(_1.first(top || _1.length)) } }
    end
  end

  # Finds the names of people, places and the like.
  class NER < Task
    DEFAULT_MODEL = "dslim/bert-base-NER"

    attr_reader :tokenizer, :labels

    def initialize(model, device:)
      super
      @handle = Native.tagger(model, device)
      tokenizer, labels = Native.tagger_details(@handle)
      @tokenizer = Tokenizer.new(tokenizer)
      @labels = labels.freeze
    end

    # A hash of +text+, +label+, +score+, +start+ and +end+ for each entity. The last two count characters.
    def extract_entities(texts, threshold: 0.0)
      one_or_many(texts) do |all|
        Native.entities(@handle, all).zip(all).map do |spans, text|
          located(spans, text).select { |entity| entity[:score] >= threshold }
        end
      end
    end

    private

    def located(spans, source)
      place = Offsets.in_characters(source, spans.flat_map(&:last))
      spans.map { |text, label, score, (from, to)| { text:, label:, score:, start: place[from], end: place[to] } }
    end
  end

  # The transformer of a model of the BERT family, without its tokenizer, pooling or head.
  class Encoder < Task
    DEFAULT_MODEL = Embedder::DEFAULT_MODEL

    attr_reader :hidden_size, :max_length

    def initialize(model, device:)
      super
      @handle = Native.text_encoder(model, device)
      @hidden_size, @max_length = Native.encoder_sizes(@handle)
    end

    # The last hidden states of one sequence, <tt>[tokens, hidden_size]</tt>.
    def hidden_states(ids, type_ids: nil) = Native.hidden_states(@handle, ids, type_ids)
  end
end
