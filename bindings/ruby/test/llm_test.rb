# frozen_string_literal: true

require "test_helper"

class LLMTest < TallowTest
  def test_texts_and_conversations_go_on_as_in_transformers
    reference("generation/greedy.json", "chat").each do |expected|
      method = expected["prompt"].is_a?(String) ? :generate : :chat
      options = expected.slice("max_tokens", "repetition_penalty").transform_keys(&:to_sym)
      written = llm.send(method, expected["prompt"], **options, details: true)
      assert_equal expected.values_at("text", "tokens", "prompt_tokens"),
                   written.values_at(:text, :tokens, :prompt_tokens)
    end
  end

  def test_the_default_model_answers_and_follows_a_schema
    llm = pretrained(Tallow::LLM)
    assert_includes llm.chat("What is the capital of France?", max_tokens: 10), "Paris"
    schema = { type: "object", properties: { city: { enum: %w[Paris Rome] } }, required: ["city"] }
    assert_equal ["city"], JSON.parse(llm.chat([{ role: :user, content: "Name a city." }], schema:)).keys
  end

  def test_streamed_pieces_join_to_the_text
    pieces = []
    text = llm.generate("The quick", max_tokens: 40, temperature: 2, seed: 1) { |piece| pieces << piece }
    assert_equal text, pieces.join
    assert_operator pieces.length, :>, 10
    assert(pieces.all? { |piece| piece.encoding == Encoding::UTF_8 && piece.valid_encoding? })
    assert_equal %w[aaa d], llm.to_enum(:generate, "The quick").first(2)
  end

  def test_sampling_follows_its_seed_and_stops_where_told
    draws = [1, 1, 2].map do |seed|
      llm.generate("The", max_tokens: 20, temperature: 1.5, top_k: 50, top_p: 0.99, seed:)
    end
    assert_equal 2, draws.uniq.length
    assert_equal ["aaaddddd", :stop], llm.generate("The quick", stop: "k", details: true).values_at(:text, :finish)
  end

  def test_a_pattern_is_a_regexp_or_a_string
    [/\d{3}-[a-c]{2}/, /\A\h{4}\z/, /^(yes|no)$/i, /\e\H\Z/, "[xyz]{5}"].each do |regex|
      assert_match(/\A#{regex}\z/, llm.generate("The", regex:))
    end
    assert_match(/\A\d\d\z/, llm.generate("The", constraint: Tallow::Constraint.regex(/\d\d/)))
    assert_raises(Tallow::IncompleteError) { llm.generate("The", regex: /\d{50}/, max_tokens: 2) }
  end

  def test_the_chat_template_is_applied
    assert_equal "<s><|user|>hi<|end|><|assistant|>", llm.tokenizer.apply_chat_template("hi").delete("\n")
  end

  def test_mistakes
    assert_fails(ArgumentError, ":max_length") { llm.generate("The", max_length: 3) }
    assert_fails(Tallow::InputError, "temperature") { llm.generate("The", temperature: -1) }
    assert_fails(Tallow::InputError, "empty") { llm.generate("") }
    assert_fails(Tallow::InputError, "role") { llm.chat([{ content: "hi" }]) }
    assert_raises(TypeError) { llm.chat([1]) }
    assert_raises(Tallow::Error) { llm.generate("The", schema: "{") }
    assert_raises(ArgumentError) { llm.generate("The", schema: {}, regex: /a/) }
  end

  def test_what_json_cannot_hold_is_named
    [Float::NAN, "caf\xE9"].each do |value|
      assert_fails(ArgumentError, "messages: ") { llm.chat([{ role: :user, content: value }]) }
      assert_fails(ArgumentError, "variables: ") { llm.chat("hi", variables: { value: }) }
      assert_fails(ArgumentError, "variables: ") { llm.tokenizer.apply_chat_template("hi", variables: { value: }) }
      assert_fails(ArgumentError, "schema: ") { llm.generate("The", schema: { const: value }) }
    end
  end

  private

  def llm = pretrained(Tallow::LLM, seeded("chat"))
end
