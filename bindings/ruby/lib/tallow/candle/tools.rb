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

  AgentResult = Struct.new(:response, :messages, :iterations, :tool_calls_made, keyword_init: true)

  # The model was still calling tools when its turns ran out.
  class AgentMaxIterationsError < StandardError; end

  # Lets a model call tools until it answers without one.
  class Agent
    MAX_ITERATIONS = 10

    attr_reader :llm, :tools, :system_prompt, :max_iterations

    def initialize(llm, tools:, system_prompt: nil, max_iterations: MAX_ITERATIONS)
      @llm = llm
      @tools = tools
      @system_prompt = system_prompt
      @max_iterations = max_iterations
    end

    def run(request, **options)
      messages = [{ role: "user", content: request }]
      messages.prepend({ role: "system", content: system_prompt }) if system_prompt
      1.upto(max_iterations) do |iterations|
        turn = llm.chat_with_tools(messages, tools:, execute: true, **options)
        return finish(turn, messages, iterations) unless turn.has_tool_calls?

        messages.push({ role: "assistant", content: turn.raw_response }, *turn.tool_results.map { report(_1) })
      end
      raise AgentMaxIterationsError, "Agent exceeded maximum iterations (#{max_iterations})"
    end

    private

    def report(outcome)
      answer = outcome[:error] ? "Error: #{outcome[:error]}" : JSON.generate(outcome[:result])
      { role: "tool", content: "[#{outcome[:tool_call].name}] #{answer}" }
    end

    def finish(turn, messages, iterations)
      tool_calls_made = messages.count { |message| message[:role] == "tool" }
      AgentResult.new(response: turn.text_response || turn.raw_response, messages:, iterations:, tool_calls_made:)
    end
  end
end
