# frozen_string_literal: true

module Candle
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
