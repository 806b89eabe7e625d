# frozen_string_literal: true

module Tallow
  # A pretrained model at work. It never changes, so one serves any number of threads.
  class Task
    class << self
      # +model+ is a hub id, a folder or a file.
      def from_pretrained(model = self::DEFAULT_MODEL, device: nil, **options) = new(model, device:, **options)

      private :new
    end

    attr_reader :model_id, :device

    def initialize(model, device:)
      @model_id = model.to_s.dup.freeze
      @device = Tensor.new(0, device: device).device
    end

    def inspect = "#<#{self.class} #{model_id} on #{device}>"
    alias to_s inspect

    private

    # The block maps a list, and a lone input gets a lone result.
    def one_or_many(input) = input.is_a?(Array) ? yield(input) : yield([input]).first

    # A path, or the content of an IO, as the extension takes a file.
    def file(input)
      return [nil, input.read] if input.respond_to?(:read) && !path?(input)
      return [input, nil] if input.is_a?(String) ? !input.b.include?("\0") : input.respond_to?(:to_path)

      raise TypeError, "expected a path or an IO, such as a StringIO of a file's content, not this #{input.class}"
    end

    def path?(input) = defined?(Pathname) && input.is_a?(Pathname)
    def scored(labels) = labels.map { |label, score| { label:, score: } }
  end

  # Rust counts the bytes of UTF-8, and Ruby characters.
  module Offsets
    def self.in_characters(text, offsets)
      text = [Encoding::BINARY, Encoding::US_ASCII].include?(text.encoding) ? text.b : text.encode(Encoding::UTF_8)
      text.force_encoding(Encoding::UTF_8)
      counts = { 0 => 0 }
      [0, *offsets].uniq.sort.each_cons(2) { |from, to| counts[to] = counts[from] + text.byteslice(from...to).length }
      counts
    end
  end
  private_constant :Offsets
end

require_relative "tasks/as_json"
require_relative "tasks/tokenizer"
require_relative "tasks/text"
require_relative "tasks/constraint"
require_relative "tasks/llm"
require_relative "tasks/media"
