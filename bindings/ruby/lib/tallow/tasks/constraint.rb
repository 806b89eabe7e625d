# frozen_string_literal: true

module Tallow
  # A form that the whole of a generated text must have.
  class Constraint
    FLAGS = { Regexp::IGNORECASE => "i", Regexp::MULTILINE => "s", Regexp::EXTENDED => "x" }.freeze
    # Ruby's own, as Rust writes them.
    ESCAPES = { "\\h" => "[0-9a-fA-F]", "\\H" => "[^0-9a-fA-F]", "\\Z" => "\\z", "\\e" => "\\x1B" }.freeze
    private_constant :FLAGS, :ESCAPES

    class << self
      # JSON that satisfies a schema, which is a hash or its JSON.
      def json_schema(schema)
        new(Native.json_schema(schema.is_a?(String) ? schema : AsJSON.generate(:schema, schema)))
      end

      # Text that matches a pattern, which has no look-around, back-references or word boundaries.
      def regex(pattern) = new(Native.regex(pattern.is_a?(Regexp) ? translate(pattern) : pattern))

      private

      def translate(pattern)
        flags = FLAGS.filter_map { |option, letter| letter if pattern.options.anybits?(option) }.join
        source = pattern.source.gsub(/\\./m) { |escape| ESCAPES.fetch(escape, escape) }
        flags.empty? ? source : "(?#{flags})#{source}"
      end
    end

    attr_reader :handle

    def initialize(handle)
      @handle = handle
    end

    def inspect = "#<#{self.class}>"
  end
end
