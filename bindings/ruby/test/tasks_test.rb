# frozen_string_literal: true

require "pathname"
require "stringio"
require "test_helper"

class TasksTest < TallowTest
  def test_the_stock_model_embeds_with_no_options
    vectors = pretrained(Tallow::Embedder).embed(["a cat", "a dog"])
    assert_equal [[384, 384], [Float]], [vectors.map(&:length), vectors.flatten.map(&:class).uniq]
    expected = reference("published.json", Tallow::Embedder::DEFAULT_MODEL)
    assert_close expected["vectors"].first, vectors.first
    assert_close expected["vectors"], pretrained(Tallow::Embedder).embed(expected["texts"]), 1e-4
    assert_close vectors.first, pretrained(Tallow::Embedder).embed("a cat"), 1e-6
  end

  def test_prompts_chunks_and_many_texts
    embedder = Tallow::Embedder.from_pretrained(Pathname(seeded("sentence")))
    { "query" => [:query, "the quick: "], "document" => [:document], "embed" => [nil, :other] }.each do |name, prompts|
      expected = reference("seeded.json", "#{name} sentence")
      prompts.each { |prompt| assert_close expected["vectors"], embedder.embed(expected["texts"], prompt:), 1e-4 }
    end
    assert_close embedder.embed(%w[cat dog fox]) * 100, embedder.embed(%w[cat dog fox] * 100)
    assert_equal [[], 40], [embedder.embed([]), embedder.chunks("cat " * 40).sum { |chunk| chunk.split.length }]
  end

  def test_text_in_any_encoding_reads_the_same
    embedder = pretrained(Tallow::Embedder, seeded("roberta"))
    ["café".b, "café".encode("UTF-16LE"), "café".encode("ISO-8859-1")].each do |text|
      assert_close embedder.embed("café"), embedder.embed(text)
    end
    assert_fails(ArgumentError, "scrub") { embedder.embed("caf\xE9") }
    [nil, 1, ["a", nil]].each { |texts| assert_raises(TypeError) { embedder.embed(texts) } }
  end

  def test_rerank
    query, texts, scores = reference("seeded.json", "rerank mpnet").values_at("query", "texts", "scores")
    ranked = pretrained(Tallow::Reranker, seeded("mpnet")).rerank(query, texts)
    assert_close scores.sort.reverse, ranked.map { _1[:score] }, 1e-4
    ranked.each { |it| assert_equal texts[it[:index]], it[:text] }
    assert_equal 2, pretrained(Tallow::Reranker, seeded("mpnet")).rerank(query, texts, top: 2).length
  end

  def test_classify_texts
    texts, labels = reference("seeded.json", "classify distilbert").values_at("texts", "labels")
    classifier = Tallow::TextClassifier.from_pretrained(seeded("distilbert"))
    answers = classifier.classify(texts).flatten
    assert_equal(labels.flatten(1).map(&:first), answers.map { _1[:label] })
    assert_close labels.flatten(1).map(&:last), answers.map { _1[:score] }, 1e-4
    assert_equal([answers.first[:label]], classifier.classify(texts.first, top: 1).map { _1[:label] })
  end

  def test_entities_are_located_by_characters
    texts, entities = reference("seeded.json", "tag roberta").values_at("texts", "entities")
    ner = Tallow::NER.from_pretrained(seeded("roberta"))
    texts.zip(entities) do |text, expected|
      found = ner.extract_entities(text)
      assert_equal(expected.map { |label, from, to, _| [label, text.byteslice(from...to)] },
                   found.map { [_1[:label], text[_1[:start]..._1[:end]]] })
      assert_close expected.map(&:last), found.map { _1[:score] }, 1e-4
    end
    assert_equal [[], []], ner.extract_entities(texts.first(2), threshold: 1)
  end

  def test_classify_images
    classifier = Tallow::ImageClassifier.from_pretrained(seeded("resnet"))
    path = io_fixture("images/turned.jpg")
    labels = classifier.classify(path, top: nil)
    assert_equal classifier.labels.sort, labels.map { _1[:label] }.sort
    assert_close 1, labels.sum { _1[:score] }
    classifier.classify([Pathname(path), StringIO.new(File.binread(path))], top: 1).each do |(best)|
      assert_equal labels.max_by { _1[:score] }[:label], best[:label]
    end
    assert_fails(Tallow::Error, "tasks_test.rb") { classifier.classify(__FILE__) }
    [nil, File.binread(path)].each { |image| assert_fails(TypeError, "StringIO") { classifier.classify(image) } }
  end

  def test_transcribe
    transcriber = Tallow::Transcriber.from_pretrained("openai/whisper-tiny")
    segments = []
    heard = transcriber.transcribe(fixture("speech/english.ogg")) { |segment| segments << segment }
    expected = reference("speech/whisper.json", "english")
    assert_equal [*expected.values_at("text", "language"), segments], heard.values_at(:text, :language, :segments)
    assert_equal(expected["times"], segments.flat_map { _1.values_at(:start, :end) })
    samples = Tallow.load_audio(fixture("speech/spanish.ogg"), rate: 32_000)
    assert_includes transcriber.transcribe(samples, rate: 32_000, language: :es)[:text], "Muchas gracias"
    assert_raises(Tallow::Error) { transcriber.transcribe(StringIO.new("these are notes, and not audio")) }
    assert_raises(Tallow::ShapeError) { transcriber.transcribe(Tensor.zeros(2, 100)) }
  end

  def test_tokenizer
    tokenizer = pretrained(Tallow::Embedder).tokenizer
    assert_equal [[101, 1037, 4937, 102], "a cat"], [tokenizer.encode("a cat"), tokenizer.decode([101, 1037, 4937])]
    assert_equal %w[a cat], tokenizer.tokenize("A cat", add_special_tokens: false)
    assert_equal [[101, 102, 0], [101, 1037, 102]], tokenizer.with_padding.with_truncation(3).encode(["", "a cat"])
    assert_equal [nil, 0...1, 2...5, nil], tokenizer.encoding("é cat")[:offsets]
    assert_equal [0, 0, 0, 1, 1], tokenizer.encoding("a", "cat")[:type_ids]
    assert_equal [4937, 4937, nil],
                 [tokenizer.vocabulary["cat"], tokenizer.token_to_id("cat"), tokenizer.id_to_token(99_999)]
  end

  def test_a_model_that_is_not_there_or_is_for_another_task_is_refused
    assert_fails(Tallow::NotFoundError, "absent") { Tallow::Embedder.from_pretrained("./absent") }
    assert_fails(ArgumentError, "unknown keyword: :dtype") { Tallow::Embedder.from_pretrained(dtype: :f16) }
    assert_fails(Tallow::UnsupportedError, "TokenClassification") { Tallow::NER.from_pretrained(seeded("bert")) }
    assert_raises(Tallow::Error) { Tallow::Embedder.from_pretrained(seeded("bert"), device: "cuda:999") }
  end
end
