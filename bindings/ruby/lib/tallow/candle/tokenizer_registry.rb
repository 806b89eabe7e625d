# frozen_string_literal: true

module Candle
  # Which model's tokenizer goes with a repository of GGUF files. Tallow reads the one inside the file, so this only
  # answers programs that ask.
  class LLM
    # Each rule is the parts of a name, in order, and its tokenizer. The first that fits is taken.
    rules = [
      *%w[2 1].map { ["mistral 7b instruct v0.#{_1}", "mistralai/Mistral-7B-Instruct-v0.#{_1}"] },
      ["mistral 7b", "mistralai/Mistral-7B-v0.1"],
      *%w[8 70].map { ["llama 3 #{_1}b", "meta-llama/Meta-Llama-3-#{_1}B"] },
      *%w[7 13 70].map { ["llama 2 #{_1}b chat", "meta-llama/Llama-2-#{_1}b-chat-hf"] },
      %w[tinyllama TinyLlama/TinyLlama-1.1B-Chat-v1.0],
      *%w[2-9b 2-2b 7b 2b].map { ["gemma #{_1.tr("-", " ")}", "google/gemma-#{_1}"] },
      *%w[72 32 14 8 4].map { ["qwen3 #{_1}b", "Qwen/Qwen3-#{_1}B"] },
      ["qwen 2.5", "Qwen/Qwen2.5-0.5B"], ["qwen 2", "Qwen/Qwen2-1.5B"], %w[qwen Qwen/Qwen-1_8B],
      ["phi 3.5 mini", "microsoft/Phi-3.5-mini-instruct"], ["phi 3 medium", "microsoft/Phi-3-medium-4k-instruct"],
      ["phi 3 small", "microsoft/Phi-3-small-8k-instruct"], ["phi 3", "microsoft/Phi-3-mini-4k-instruct"],
      %w[phi-4 microsoft/phi-4], ["phi 1.5", "microsoft/phi-1_5"], %w[phi microsoft/phi-2]
    ]

    # rubocop:disable Style/MutableConstant
    TOKENIZER_REGISTRY = {
      "TheBloke/Mistral-7B-Instruct-v0.2-GGUF" => "mistralai/Mistral-7B-Instruct-v0.2",
      "TheBloke/Mistral-7B-v0.1-GGUF" => "mistralai/Mistral-7B-v0.1",
      "TheBloke/Llama-2-7B-Chat-GGUF" => "meta-llama/Llama-2-7b-chat-hf",
      "TheBloke/TinyLlama-1.1B-Chat-v1.0-GGUF" => "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
      patterns: rules.map { |parts, tokenizer| [/#{parts.split.map { Regexp.escape(_1) }.join(".*?")}/i, tokenizer] }
    }
    # rubocop:enable Style/MutableConstant

    def self.register_tokenizer(model, tokenizer)
      case model
      when String then TOKENIZER_REGISTRY[model] = tokenizer
      when Regexp then TOKENIZER_REGISTRY[:patterns].prepend([model, tokenizer])
      else raise ArgumentError, "model_pattern must be a String or Regexp"
      end
    end

    def self.guess_tokenizer(model_id)
      TOKENIZER_REGISTRY[model_id] || TOKENIZER_REGISTRY[:patterns].find { |rule, _| rule.match?(model_id) }&.last ||
        model_id.gsub(/-gguf|-q\d+_\w+\z/i, "")
    end
  end
end
