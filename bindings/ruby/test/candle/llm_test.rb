# frozen_string_literal: true

require "minitest/mock"
require "tallow/candle"
require "test_helper"

class CandleLLMTest < TallowTest
  Config = Candle::GenerationConfig
  GREEDY = Config.deterministic(max_length: 24, repetition_penalty: 1)

  def test_configurations
    defaults = %i[max_length temperature top_k repetition_penalty stop_sequences].map { Config.new.send(_1) }
    presets = [GREEDY, Config.balanced, Config.creative].map { [_1.temperature, _1.top_k] }
    assert_equal [[512, 0.7, nil, 1.1, []], [[0, 1], [0.7, 40], [1, 50]]], [defaults, presets]
    assert_equal [3, 42], GREEDY.with(max_length: 3).options.values_at("max_length", "seed")
    assert_equal "#<Candle::GenerationConfig temp=0.0 max=24 top_k=1 seed=42 flags=[stop_on_match]>", GREEDY.inspect
  end

  def test_generating_chatting_and_streaming
    text, _, conversation = reference("generation/greedy.json", "chat")
    assert_equal text["text"], llm.generate(text["prompt"], config: GREEDY, reset_cache: false)
    assert_equal "The quickaaa",
                 llm.generate("The quick", config: GREEDY.with(include_prompt: true, stop_sequences: ["d"]))
    pieces = []
    assert_equal conversation["text"], llm.chat_stream(conversation["prompt"], config: GREEDY) { pieces << _1 }
    assert_equal pieces.join, llm.chat(conversation["prompt"], config: GREEDY)
    assert_raises(RuntimeError) { llm.generate_stream("The") }
  end

  def test_debug_tokens_spells_out_each_token
    pieces = []
    text = llm.generate_stream("The quick", config: GREEDY.with(debug_tokens: true, max_length: 2)) { pieces << _1 }
    expected = %w[aaa d].map { |token| "[#{llm.tokenizer.get_vocab[token]}:#{token}]" }
    assert_equal [expected, expected.join], [pieces, text]
  end

  def test_an_id_may_name_a_file_and_a_tokenizer
    id = Candle::LLM.from_pretrained(seeded("chat"), tokenizer: seeded("chat/tokenizer.json")).model_id
    assert_equal seeded("chat/tokenizer.json"), Candle::LLM.from_pretrained(id).options["tokenizer_source"]
    assert_fails(Tallow::NotFoundError, "chat/no.gguf") { Candle::LLM.from_pretrained("#{seeded("chat")}@no.gguf") }
  end

  def test_constraints
    assert_match(/\A\d{3}\z/, llm.generate_regex("The", pattern: /\d{3}/, max_length: 9))
    assert_includes [[true], [false]], llm.generate_structured("The", schema: { enum: [[true], [false]] })
    assert_match(/\A[ab]\z/,
                 llm.generate("The", config: Config.balanced(constraint: llm.constraint_from_regex("[ab]"))))
    assert_kind_of String, llm.generate_structured("The", schema: { const: ["x" * 99] }, max_length: 2)
  end

  def test_it_describes_itself
    assert_equal [seeded("chat"), "cpu", "Llama"], llm.options.values_at("model_id", "device", "model_type")
    assert_equal llm.tokenizer.to_tallow.end_tokens.first, llm.tokenizer.get_vocab[llm.eos_token]
    assert_match(/\A#<Candle::LLM model=.* type=Llama>\z/, llm.dup.freeze.inspect)
  end

  def test_tokenizers_are_guessed_and_registered
    assert_equal "meta-llama/Meta-Llama-3-8B", Candle::LLM.guess_tokenizer("someone/Llama-3-8B-GGUF")
    assert_equal "someone/other", Candle::LLM.guess_tokenizer("someone/other-GGUF")
    Candle::LLM.register_tokenizer(/registered/, "mine")
    assert_equal "mine", Candle::LLM.guess_tokenizer("someone/registered-phi")
  end

  def test_an_agent_calls_tools_until_it_has_an_answer
    tool = Candle::Tool.new(name: "halve", description: "Halves") { |arguments| arguments.fetch("n") / 2 }
    call = ->(arguments) { "<tool_call>#{JSON.generate({ name: "halve", arguments: })}</tool_call>" }
    script = ["#{call.call({ n: 8 })} #{call.call({})}<tool_call>{</tool_call>", "It is 4."]
    prompts = []
    result = llm.stub(:generate, ->(prompt) { (prompts << prompt) && script.shift }) do
      Candle::Agent.new(llm, tools: [tool], system_prompt: "Be brief.").run("Halve 8")
    end
    assert_equal ["It is 4.", 2, 2], [result.response, result.iterations, result.tool_calls_made]
    ["Be brief.", "Halves", "[halve] 4", "Error: key not found"].each { |words| assert_includes prompts.last, words }
  end

  private

  def llm = pretrained(Candle::LLM, seeded("chat"))
end
