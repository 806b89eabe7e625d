# frozen_string_literal: true

require "set"

module Candle
  # The entity that a rule has matched.
  module Rule
    attr_reader :entity_type

    private

    def entities(text, pattern, source, group = 0)
      text.enum_for(:scan, pattern).map do
        match = Regexp.last_match
        { text: match[group], label: entity_type, start: match.begin(group), end: match.end(group), confidence: 1.0,
          source: }
      end
    end
  end
  private_constant :Rule

  # Finds entities by regular expressions.
  class PatternEntityRecognizer
    include Rule

    attr_reader :patterns

    def initialize(entity_type, patterns = [])
      @entity_type = entity_type
      @patterns = patterns.dup
    end

    def add_pattern(pattern) = tap { patterns << pattern }
    def recognize(text, _tokenizer = nil) = patterns.flat_map { entities(text, Regexp.new(_1), "pattern") }
  end

  # Finds the terms of a list where they stand as whole words.
  class GazetteerEntityRecognizer
    include Rule

    attr_reader :terms, :case_sensitive

    def initialize(entity_type, terms = [], case_sensitive: false)
      @entity_type = entity_type
      @case_sensitive = case_sensitive
      @terms = Set.new
      add_terms(terms)
    end

    def add_terms(added) = tap { terms.merge(Array(added).map { |term| case_sensitive ? term : term.downcase }) }

    # One term a line. Blank lines and those that begin with # are skipped.
    def load_from_file(path)
      lines = File.read(path, mode: "rb:bom|utf-8").encode(Encoding::UTF_8).lines
      add_terms(lines.map(&:strip).grep_v(/\A(#|\z)/))
    end

    def recognize(text, _tokenizer = nil)
      folded = case_sensitive ? text : text.downcase
      terms.select { |term| !term.empty? && folded.include?(term) }.flat_map do |term|
        whole_word = Regexp.new("(?<!\\w)(?=(#{Regexp.escape(term)})(?!\\w))", case_sensitive ? 0 : Regexp::IGNORECASE)
        entities(text, whole_word, "gazetteer", 1)
      end
    end
  end

  # A model and rules together. Of entities that overlap, the first is kept, and of those the surest.
  class HybridNER
    attr_reader :model_ner, :pattern_recognizers, :gazetteer_recognizers

    def initialize(model_id = nil, device: nil)
      @model_ner = model_id && NER.from_pretrained(model_id, device:)
      @pattern_recognizers = []
      @gazetteer_recognizers = []
    end

    def add_pattern_recognizer(entity_type, patterns)
      tap { pattern_recognizers << PatternEntityRecognizer.new(entity_type, patterns) }
    end

    def add_gazetteer_recognizer(entity_type, terms, **options)
      tap { gazetteer_recognizers << GazetteerEntityRecognizer.new(entity_type, terms, **options) }
    end

    def extract_entities(text, confidence_threshold: 0.9)
      found = (pattern_recognizers + gazetteer_recognizers).flat_map { |rule| rule.recognize(text) }
      found += model_ner.extract_entities(text, confidence_threshold:) if model_ner
      found.sort_by { [_1[:start], -_1[:confidence], -_1[:end]] }.each_with_object([]) do |entity, kept|
        kept << entity if kept.empty? || kept.last[:end] <= entity[:start]
      end
    end
  end
end
