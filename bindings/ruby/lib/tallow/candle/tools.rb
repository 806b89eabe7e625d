# frozen_string_literal: true

module Candle
  # A function that a model may call. Its block gets the arguments as a hash with string keys.
  class Tool
    attr_reader :name, :description, :parameters

    def initialize(name:, description:, parameters: {}, &action)
      @name = name
      @description = description
      @parameters = parameters
      @action = action
    end

    def call(arguments) = @action.call(arguments)

    def to_tool_definition
      { "type" => "function", "function" => { name:, description:, parameters: }.transform_keys(&:to_s) }
    end
  end

  ToolCall = Struct.new(:name, :arguments, keyword_init: true)

  ToolCallResult = Struct.new(:tool_calls, :tool_results, :text_response, :raw_response, keyword_init: true) do
    def has_tool_calls? = !Array(tool_calls).empty?
    def success? = Array(tool_results).none? { |outcome| outcome[:error] }
  end

  # Reads the calls that a model writes as JSON between tool_call tags.
  class ToolCallParser
    TOOL_CALL_PATTERN = %r{<tool_call>(.*?)</tool_call>}m

    ParseResult = Struct.new(:text_response, :tool_calls, keyword_init: true) do
      def has_tool_calls? = !Array(tool_calls).empty?
    end

    class << self
      def parse(text, available_tools: [])
        calls = text.scan(TOOL_CALL_PATTERN).filter_map { |(json)| read(json) }
        calls.select! { |call| available_tools.any? { _1.name == call.name } } unless available_tools.empty?
        rest = text.gsub(TOOL_CALL_PATTERN, "").strip
        ParseResult.new(text_response: (rest unless rest.empty?), tool_calls: calls)
      end

      private

      def read(json)
        fields = JSON.parse(json)
        return unless fields.is_a?(Hash) && fields["name"]

        ToolCall.new(name: fields["name"], arguments: fields["arguments"] || fields["parameters"] || {})
      rescue JSON::ParserError
        nil
      end
    end
  end
end
