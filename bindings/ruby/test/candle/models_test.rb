# frozen_string_literal: true

require "tallow/candle"
require "test_helper"

class CandleModelsTest < TallowTest
  MINILM = Tallow::Embedder::DEFAULT_MODEL

  def test_model_embeds_with_tallows_default
    model = Candle::Model.new
    assert_equal [1, 384], model.embedding("a cat").shape
    assert_close [0.061734, 0.041460, 0.008763, 0.062512], model.embedding("a cat").values.first(4)
    assert_includes model.to_s, MINILM
  end

  def test_jina_bert_with_each_pooling
    model = Candle::EmbeddingModel.from_pretrained(seeded("jina"), max_length: 64, embedding_size: 12)
    texts, vectors = reference("jina.json", "embed jina").values_at("texts", "vectors")
    assert_close vectors, texts.map { model.embedding(_1, pooling_method: "pooled").values }, 1e-4
    assert_close tensor(vectors.first).normalize, model.embedding(texts.first).values, 1e-4
    states = model.embeddings("a cat")
    assert_equal [[1, 4, 12], states[0][0].values], [states.shape, model.pool_cls_embedding(states).values]
    assert_equal ["JinaBert", 12], model.options.values_at("model_type", "embedding_size")
    assert_raises(RuntimeError) { model.embedding("a", pooling_method: "max") }
  end

  def test_a_text_is_cut_where_red_candle_cut_it
    assert_equal [1, 128, 384], Candle::EmbeddingModel.from_pretrained(MINILM).embeddings("red " * 200).shape
  end

  def test_the_reranker_gives_sigmoids_or_logits_and_has_other_poolings
    id = Tallow::Reranker::DEFAULT_MODEL
    query, texts, logits = reference("published.json", id).values_at("query", "texts", "scores")
    reranker = Candle::Reranker.from_pretrained(id, device: "cpu").freeze
    assert_close logits.sort.reverse, reranker.rerank(query, texts, apply_sigmoid: false).map { _1[:score] }, 1e-4
    best = reranker.rerank(query, texts.first(2)).first
    assert_equal({ doc_id: 1, text: texts[1] }, best.except(:score))
    assert_close tensor(logits[1]).sigmoid, best[:score]
    others = %w[cls mean].map { |name| reranker.rerank(query, texts.first(1), pooling_method: name).first[:score] }
    assert_equal 2, others.uniq.length
    assert_equal %w[[CLS] a [SEP] b [SEP]], reranker.debug_tokenization("a", "b")["tokens"]
    assert_raises(RuntimeError) { reranker.rerank(query, texts, pooling_method: "max") }
  end

  def test_tokenizer
    tokenizer = Candle::Tokenizer.from_pretrained(MINILM)
    assert_equal({ "ids" => [101, 1037, 102], "tokens" => %w[[CLS] a [SEP]] }, tokenizer.encode_with_tokens("a"))
    assert_equal [%w[a cat]], tokenizer.encode_batch_to_tokens(["a cat"], add_special_tokens: false)
    assert_equal "[CLS] a", tokenizer.decode([101, 1037], skip_special_tokens: false)
    assert_equal [0, 0, 101, 1037, 102], tokenizer.with_padding(length: 5, direction: "left").encode("a")
    assert_equal [[101, 102, 0], [101, 1037, 102]], tokenizer.with_padding(max_length: 9).encode_batch(["", "a"])
    assert_equal %w[[CLS] a [SEP]], tokenizer.with_truncation(3).encode_to_tokens("a cat")
    assert_equal [30_522, 30_522, 101],
                 [tokenizer.vocab_size, tokenizer.get_vocab.size, tokenizer.get_special_tokens["cls_token"]]
    assert_equal "#<Candle::Tokenizer vocab=30522 special_tokens=5 truncation=3>", tokenizer.with_truncation(3).inspect
  end

  def test_a_tokenizer_from_a_file_tells_its_added_tokens_apart
    path = seeded("chat/tokenizer.json")
    tokenizer = Candle::Tokenizer.from_file(path)
    assert_equal JSON.parse(File.read(path)).dig("model", "vocab"), tokenizer.get_vocab(with_added_tokens: false)
    assert_raises(RuntimeError) { tokenizer.id_to_token(9999) }
  end

  def test_entities_are_those_of_transformers_where_every_token_is_sure_enough
    texts, entities = reference("seeded.json", "tag roberta").values_at("texts", "entities")
    texts.zip(entities) do |text, expected|
      expected = expected.reject { |label, *| label == "DATE" }
      found = ner.extract_entities(text, confidence_threshold: 0)
      assert_equal(expected.map { |label, from, to, _| [label, text.byteslice(from...to)] },
                   found.map { _1.values_at(:label, :text) })
      assert_close expected.map(&:last), found.map { _1[:confidence] }, 1e-4
    end
    assert_equal "a cat", ner.format_entities("a cat", confidence_threshold: 1)
  end

  def test_token_predictions_and_labels
    tokens = ner.analyze("a cat")[:tokens]
    assert_equal ner.predict_tokens("a cat"), tokens
    assert_equal(ner.tokenizer.encode_to_tokens("a cat"), tokens.map { _1["token"] })
    assert_close 1, tokens.first["probabilities"].values.sum
    assert_equal [%w[DATE LOC PER], true, "B-PER"],
                 [ner.entity_types, ner.supports_entity?("per"), ner.labels["id2label"][1]]
    assert_raises(RuntimeError) { Candle::NER.from_pretrained(seeded("bert")) }
  end

  def test_rules_find_entities
    hybrid = Candle::HybridNER.new.add_pattern_recognizer("ID", [/[A-Z](\d+)/])
    hybrid.add_gazetteer_recognizer("CITY", ["york", "New York"])
    found = hybrid.extract_entities("É B12 in NEW YORK, not Yorkshire")
    assert_equal([["B12", "ID", 2, 5], ["NEW YORK", "CITY", 9, 17]], found.map { _1.values.first(4) })
  end

  private

  def ner = pretrained(Candle::NER, seeded("roberta"))
end
