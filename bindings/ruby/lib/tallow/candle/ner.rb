# frozen_string_literal: true

module Candle
  # Named entities, grouped as red-candle does: a token below the threshold ends one.
  class NER
    include Pretrained

    Token = Struct.new(:token, :index, :offsets, :probabilities, :label, :confidence) do
      def kind = label[/\A[BI]-(.*)/m, 1]
    end
    private_constant :Token

    def self.from_pretrained(model_id, device: nil, tokenizer: nil) = new(model_id, device, tokenizer)

    def self.suggested_models
      {
        general: "Babelscape/wikineural-multilingual-ner", general_alt: "dslim/bert-base-NER",
        multilingual: "Davlan/bert-base-multilingual-cased-ner-hrl", biomedical: "dmis-lab/biobert-base-cased-v1.2",
        clinical: "emilyalsentzer/Bio_ClinicalBERT", scientific: "allenai/scibert_scivocab_uncased"
      }.transform_values { |model| { model:, note: "Needs a head for token classification" } }
    end

    def initialize(model_id, device = nil, tokenizer = nil)
      identify(model_id, device)
      @encoder = Tallow::Encoder.from_pretrained(model_id, device: @device.to_tallow)
      @tokenizer = Tokenizer.from_pretrained(tokenizer || model_id)
      @weight, @bias = Tallow.model_tensors(model_id).values_at("classifier.weight", "classifier.bias")
      @names = label_names(JSON.parse(Tallow.model_file(model_id, "config.json")))
    end

    # A hash of +text+, +label+, +start+, +end+, +confidence+, +token_start+ and +token_end+ for each entity.
    def extract_entities(text, confidence_threshold: 0.9) = entities(text, classify(text), confidence_threshold)

    def predict_tokens(text) = predictions(classify(text))

    def analyze(text, confidence_threshold: 0.9)
      tokens = classify(text)
      { entities: entities(text, tokens, confidence_threshold), tokens: predictions(tokens) }
    end

    def extract_entity_type(text, entity_type, confidence_threshold: 0.9)
      extract_entities(text, confidence_threshold:).select { |entity| entity[:label] == entity_type.upcase }
    end

    # The text with a label and a confidence after each entity.
    def format_entities(text, confidence_threshold: 0.9)
      extract_entities(text, confidence_threshold:).reverse.each_with_object(text.dup) do |entity, marked|
        marked.insert(entity[:end], "[#{entity[:label]}:#{entity[:confidence].round(2)}]")
      end
    end

    def labels
      ids = @names.each_with_index.to_h
      { "id2label" => ids.invert, "label2id" => ids, "num_labels" => @names.length }
    end

    def entity_types = (@names - ["O"]).map { |name| name.sub(/\A[BI]-/, "") }.uniq.sort
    def supports_entity?(entity_type) = entity_types.include?(entity_type.upcase)
    def model_info = "NER model: #{model_id}, labels: #{@names.length}"
    def options = super.merge("num_labels" => @names.length, "entity_types" => entity_types)

    private

    def details = { device:, labels: @names.length, types: entity_types.join(",") }

    def label_names(config)
      is_tagger = config.fetch("architectures", nil)&.any?(/TokenClassification/) != false
      raise Tallow::UnsupportedError, "#{model_id} has no head for token classification" unless is_tagger && @weight

      Array.new(@weight.dim(0)) { |id| config.dig("id2label", id.to_s) || "LABEL_#{id}" }
    end

    def classify(text)
      encoding = tokenizer.to_tallow.with_truncation(@encoder.max_length).encoding(text)
      rows = @encoder.hidden_states(encoding[:ids]).linear(@weight, bias: @bias).softmax.to_a
      rows.each_with_index.map do |row, index|
        probabilities = @names.zip(row).to_h
        Token.new(encoding[:tokens][index], index, encoding[:offsets][index], probabilities,
                  *probabilities.max_by(&:last))
      end
    end

    def predictions(tokens) = tokens.map { |token| token.to_h.except(:offsets).transform_keys(&:to_s) }

    def entities(text, tokens, threshold)
      sure = tokens.select { |token| token.offsets && token.kind && token.confidence >= (threshold || 0.9) }
      runs = sure.chunk_while { |last, token| token.index == last.index + 1 && token.label == "I-#{last.kind}" }
      runs.map { |run| entity(text, run) }
    end

    def entity(text, run)
      first, last = run.values_at(0, -1)
      span = first.offsets.begin...last.offsets.end
      { text: text[span], label: first.kind, start: span.begin, end: span.end,
        confidence: run.sum(&:confidence) / run.length, token_start: first.index, token_end: last.index + 1 }
    end
  end
end
