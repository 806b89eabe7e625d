# frozen_string_literal: true

require "pathname"
require "test_helper"

class FilesTest < TallowTest
  def test_every_format_is_read
    assert_equal [[0, 0.5, 1], [1.5, 2, 2.5]], Tallow.load(io_fixture("fortran_order.npy"))["fortran_order"].to_a
    assert_equal [[5, 6], [9, 10]], Tallow.load(Pathname(io_fixture("pytorch/zip.pt")))["views.block"].to_a
    %w[compressed.npz dtypes.safetensors types.gguf].each do |name|
      assert_equal :i64, Tallow.load(io_fixture(name), device: :cpu)["int64"].dtype
    end
  end

  def test_quantized_tensors_arrive_as_qtensors
    quantized = Tallow.load(io_fixture("types.gguf"))["q4_1"]
    assert_equal [Tallow::QTensor, :q4_1], [quantized.class, quantized.qtype]
    assert_equal 868, (quantized.dequantize.flatten[0...32] * counting(32)).sum.item
    assert_equal [3, -4], Tallow.load_metadata(io_fixture("types.gguf"))["several.integers"]
  end

  def test_a_qtensor_multiplies_and_looks_up_rows
    weight = counting(3, 32).sin.quantize(:q8_0)
    assert_close weight.dequantize[[2]], weight.embedding([2])
    assert_close weight.dequantize.sum(axis: 1), weight.project(Tensor.ones(32)), 1e-3
    assert_equal "#<Tallow::QTensor q8_0[3, 32]>", Marshal.load(Marshal.dump(weight)).inspect
    assert_raises(Tallow::ShapeError) { counting(3, 5).quantize(:q8_0) }
  end

  def test_every_writable_format_gives_back_what_was_saved
    Dir.mktmpdir do |folder|
      %w[safetensors gguf npz].each do |format|
        Tallow.save("#{folder}/é.#{format}", { w: counting(2, 3).t, more: [tensor([1], :i64)] })
        assert_equal({ "w" => counting(2, 3).t, "more.0" => tensor([1]) }, Tallow.load("#{folder}/é.#{format}"))
      end
      Tallow.save("#{folder}/lone.npy", counting(2))
      assert_equal({ "lone" => counting(2) }, Tallow.load("#{folder}/lone.npy"))
    end
  end

  def test_metadata_is_saved_and_a_loaded_file_can_be_replaced
    Dir.mktmpdir do |folder|
      %W[#{folder}/w.safetensors #{folder}/w.gguf].each do |path|
        Tallow.save(path, { w: counting(4) })
        loaded = Tallow.load(path)["w"]
        Tallow.save(path, { w: loaded + 1 }, metadata: { epoch: 3 })
        assert_equal [counting(4), counting(4) + 1], [loaded, Tallow.load(path)["w"]]
        assert_equal "3", Tallow.load_metadata(path)["epoch"]
      end
    end
  end

  def test_audio_and_images_are_read
    assert_in_delta 2, Tallow.load_audio(fixture("speech/english.ogg")).size.fdiv(16_000) / 2, 0.3
    assert_equal 3, Tallow.load_image(io_fixture("images/alpha.png")).rank
  end

  def test_bad_files_are_named
    assert_fails(Tallow::NotFoundError, "absent.gguf") { Tallow.load("absent.gguf") }
    assert_fails(Tallow::FormatError, "files_test.rb") { Tallow.load(__FILE__) }
    assert_fails(Tallow::InputError, ".safetensors") { Tallow.save("w.txt", counting(2)) }
    assert_raises(ArgumentError) { Tallow.save("w.npy", [1, 2]) }
    assert_raises(ArgumentError) { Tallow.save("w.npz", { w: counting(1), "w" => counting(1) }) }
    assert_raises(TypeError) { Tallow.load(nil) }
  end
end
