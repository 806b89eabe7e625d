# frozen_string_literal: true

module Candle
  # A Tallow::Constraint, which serves any vocabulary. The tokenizer or model that red-candle needs is ignored.
  class StructuredConstraint < Tallow::Constraint
    class << self
      def from_schema(schema, _tokenizer = nil) = json_schema(schema)
      def from_regex(pattern, _tokenizer = nil) = regex(pattern)
      alias from_schema_with_model from_schema
      alias from_regex_with_model from_regex
    end
  end

  # How to generate. As in red-candle, a setting that it doesn't know is ignored.
  class GenerationConfig
    include Described

    DEFAULTS = {
      max_length: 512, temperature: 0.7, top_p: nil, top_k: nil, repetition_penalty: 1.1,
      repetition_penalty_last_n: 64, seed: nil, stop_sequences: [].freeze, include_prompt: false, debug_tokens: false,
      constraint: nil, stop_on_constraint_satisfaction: true, stop_on_match: true
    }.freeze
    private_constant :DEFAULTS

    class << self
      def default = new
      def deterministic(**settings) = new({ temperature: 0.0, top_k: 1, seed: 42, **settings })
      def balanced(**settings) = new({ temperature: 0.7, top_p: 0.9, top_k: 40, **settings })
      def creative(**settings) = new({ temperature: 1.0, top_p: 0.95, top_k: 50, repetition_penalty: 1.2, **settings })
    end

    def initialize(settings = {})
      @settings = DEFAULTS.merge({ seed: Random.rand(2**62) }, settings.slice(*DEFAULTS.keys).compact).freeze
    end

    DEFAULTS.each_key { |name| define_method(name) { @settings[name] } }

    def with(**overrides) = self.class.new(@settings.merge(overrides))

    def options = @settings.except(:constraint).merge(has_constraint: constraint && true).compact.transform_keys(&:to_s)

    # The keywords of Tallow::LLM#generate.
    def to_tallow
      { max_tokens: max_length, temperature:, top_p:, top_k:, repetition_penalty:, seed:, constraint:,
        stop: stop_sequences - [""] }
    end

    private

    def fields
      flags = { debug: debug_tokens, constraint:, stop_on_match: }.select { |_, is_set| is_set }
      { temp: temperature, max: max_length, top_p:, top_k:, seed:, flags: "[#{flags.keys.join(",")}]" }
    end
  end
end
