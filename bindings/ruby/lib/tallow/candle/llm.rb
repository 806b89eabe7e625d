# frozen_string_literal: true

require_relative "tokenizer_registry"

module Candle
  # A Tallow::LLM with red-candle's methods. No call leaves a cache behind, so +reset_cache+ changes nothing.
  class LLM
    include Pretrained

    def self.from_pretrained(model_id, device: nil, gguf_file: nil, tokenizer: nil)
      # As #model_id spells it: the repository, then @ and its file, then @@ and the tokenizer.
      model, other_tokenizer = model_id.to_s.split("@@", 2)
      repository, file = model&.match(/\A(.*)@(.*\.gguf)\z/i)&.captures
      new(repository || (other_tokenizer ? model : model_id), device, gguf_file || file, tokenizer || other_tokenizer)
    end

    alias model_name model_id

    def initialize(model_id, device, gguf_file, tokenizer)
      identify([[model_id, gguf_file].compact.join("@"), tokenizer].compact.join("@@"), device)
      @origin = { "base_model" => gguf_file && model_id.to_s, "gguf_file" => gguf_file,
                  "tokenizer_source" => tokenizer }
      @source = if gguf_file
                  "#{model_id}#{File.directory?(model_id) ? "/" : ":"}#{gguf_file}"
                else
                  model_id
                end
      @llm = Tallow::LLM.from_pretrained(@source, device: @device.to_tallow, tokenizer:)
      @tokenizer = Tokenizer.new(@llm.tokenizer)
    end

    def generate(prompt, config: nil, reset_cache: true) = write(prompt, config, reset_cache)

    def generate_stream(prompt, config: nil, reset_cache: true, &block)
      write(prompt, config, reset_cache, &block || raise(Tallow::InputError, "No block given"))
    end

    def chat(messages, **options) = generate(apply_chat_template(messages), **options)
    def chat_stream(messages, **options, &) = generate_stream(apply_chat_template(messages), **options, &)

    # A model without a template gets a plain transcript.
    def apply_chat_template(messages)
      return @llm.tokenizer.apply_chat_template(messages) if @llm.tokenizer.chat_template?

      turns = messages.map { |message| message.transform_keys(&:to_sym) }
      [*turns.map { |turn| "#{turn[:role].to_s.capitalize}: #{turn[:content]}" }, "Assistant:"].join("\n\n")
    end

    def constraint_from_schema(schema) = StructuredConstraint.from_schema(schema)
    def constraint_from_regex(pattern) = StructuredConstraint.from_regex(pattern)

    def generate_regex(prompt, pattern:, **options) = constrained(prompt, constraint_from_regex(pattern), **options)

    # The parsed JSON, or the text if it ran out of tokens.
    def generate_structured(prompt, schema:, warn_on_parse_error: false, **options)
      constraint = constraint_from_schema(schema)
      text = constrained(prompt, constraint, **options, include_prompt: false, debug_tokens: false)
      JSON.parse(text)
    rescue JSON::ParserError => e
      Candle.logger.warn("Generated output is not valid JSON: #{e.message}") if warn_on_parse_error
      text
    end

    # Offers +tools+ to the model. With +execute+ its calls are made, and their errors are in the result.
    def chat_with_tools(messages, tools:, execute: false, **options)
      raw_response = chat(offering(tools, messages), **options)
      parsed = ToolCallParser.parse(raw_response, available_tools: tools)
      tool_results = execute ? parsed.tool_calls.map { |call| outcome(call, tools) } : []
      ToolCallResult.new(tool_calls: parsed.tool_calls, tool_results:, text_response: parsed.text_response,
                         raw_response:)
    end

    def clear_cache = nil
    def eos_token = model_eos_tokens.first
    alias cached_eos_token eos_token
    def model_eos_tokens = @llm.tokenizer.end_tokens.filter_map { |id| @llm.tokenizer.id_to_token(id) }

    def options = super.merge(@origin.compact, "model_type" => model_type)

    private

    def details = { gguf: @origin["gguf_file"], device:, type: model_type }

    def model_type
      remember(:model_type) do
        config = Tallow.model_file(@source, "config.json") unless @source.to_s.match?(/\.gguf\z/i)
        config ? JSON.parse(config)["model_type"].to_s.capitalize : "QuantizedGGUF"
      end
    end

    def write(prompt, config, _reset_cache, &)
      config ||= GenerationConfig.balanced
      raise TypeError, "expected a Candle::GenerationConfig, not #{config.class}" unless config.is_a?(GenerationConfig)

      options = { **config.to_tallow, details: true }
      text = config.debug_tokens ? spelled_out(prompt, options, &) : @llm.generate(prompt, **options, &)[:text]
      config.include_prompt ? prompt + text : text
    end

    def spelled_out(prompt, options, &block)
      pieces = @llm.generate(prompt, **options)[:tokens].map { |id| "[#{id}:#{@llm.tokenizer.id_to_token(id)}]" }
      pieces.each(&block) if block
      pieces.join
    end

    def constrained(prompt, constraint, config: nil, **settings)
      generate(prompt, config: (config || GenerationConfig.balanced).with(**settings, constraint:))
    end

    def offering(tools, messages)
      system, others = messages.map { _1.transform_keys(&:to_sym) }.partition { _1[:role].to_s == "system" }
      offer = <<~TEXT
        You can call these functions:
        <tools>
        #{tools.map { |tool| JSON.generate(tool.to_tool_definition) }.join("\n")}
        </tools>
        To call one, write:
        <tool_call>
        {"name": <its name>, "arguments": <a JSON object>}
        </tool_call>
      TEXT
      [{ role: "system", content: [*system.map { _1[:content] }, offer.chomp].join("\n\n") }, *others]
    end

    def outcome(tool_call, tools)
      { tool_call:, result: tools.find { |tool| tool.name == tool_call.name }.call(tool_call.arguments), error: nil }
    rescue StandardError => e
      { tool_call:, result: nil, error: e.message }
    end
  end
end
