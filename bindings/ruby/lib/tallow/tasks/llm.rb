# frozen_string_literal: true

module Tallow
  # Continues texts and answers in conversations.
  class LLM < Task
    DEFAULT_MODEL = Native.default_models.fetch("language_model").freeze

    attr_reader :tokenizer, :context_length

    # +tokenizer+ and +adapter+ name other models' files. +dtype+ or +quantize+ converts the weights.
    def initialize(model, device:, tokenizer: nil, dtype: nil, quantize: nil, adapter: nil)
      super(model, device:)
      @handle = Native.language_model(model, device, tokenizer, dtype, quantize, adapter)
      tokenizer, @context_length = Native.language_model_details(@handle)
      @tokenizer = Tokenizer.new(tokenizer)
    end

    # The text that follows +prompt+. A block gets it in pieces as it comes, and may +break+.
    #
    # The options are +max_tokens+, +temperature+, +top_k+, +top_p+, +min_p+, +repetition_penalty+, +seed+ and +stop+,
    # and one of +schema+, +regex+ and +constraint+. With +details+ the result is a hash that has the text.
    def generate(prompt, **options, &block) = write(prompt, nil, **options, &block)

    # The assistant's answer to hashes of +role+ and +content+, or to a string from the user. The chat template also
    # reads +variables+.
    def chat(messages, variables: {}, **options, &block)
      write(AsJSON.messages(messages), AsJSON.generate(:variables, variables), **options, &block)
    end

    private

    def write(prompt, variables, schema: nil, regex: nil, constraint: nil, stop: nil, details: false, **sampling,
              &block)
      text, tokens, (finish, incomplete), prompt_tokens =
        Native.generate(@handle, prompt, variables, one_of(schema, regex, constraint), Array(stop), block, **sampling)
      return { text:, tokens:, finish:, incomplete:, prompt_tokens: } if details
      raise IncompleteError, "the text ended by #{finish} before it had its form: #{text.inspect}" if incomplete

      text
    end

    def one_of(schema, regex, constraint)
      given = [schema && Constraint.json_schema(schema), regex && Constraint.regex(regex), constraint].compact
      raise ArgumentError, "give only one of schema, regex and constraint" if given.length > 1
      raise TypeError, "expected a Tallow::Constraint, not #{constraint.class}" unless given.all?(Constraint)

      given.first&.handle
    end
  end
end
