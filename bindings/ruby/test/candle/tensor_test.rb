# frozen_string_literal: true

require "tallow/candle"
require "test_helper"

class CandleTensorTest < TallowTest
  def test_values_are_flat_floats_of_any_dtype
    x = Candle::Tensor.new([1, 2, 3, 4], :i64, device: "cpu").reshape([2, 2])
    assert [1.0, 2.0, 3.0, 4.0].eql?(x.values)
    assert_equal [[2, 2], 2, 4, "I64", "cpu"], [x.shape, x.rank, x.elem_count, x.dtype.to_s, x.device.inspect]
    assert_equal [[[1, 2], [3, 4]], [3, 4], [4]], [x.map(&:values), x[-1].to_a, x[1][1].to_a]
    assert_equal [10.0, 10, 10.0], [x.sum_all.item, x.sum_all.to_i, x.sum_all.to_f]
    assert_raises(RuntimeError) { x.values_f32 }
    assert_raises(RuntimeError) { x.item }
  end

  def test_constructors
    shapes = %i[ones zeros rand randn].map do |name|
      Candle::Tensor.send(name, [2, 1], device: Candle::Device.cpu).shape
    end
    assert_equal [[2, 1]] * 4, shapes
    assert_equal [[2, 6], [2, 2, 3]],
                 [Candle::Tensor.cat([grid] * 2, -1).shape, Candle::Tensor.stack([grid] * 2, 0).shape]
  end

  def test_math
    x = of(1, 4)
    { sin: Math.sin(4), cos: Math.cos(4), log: Math.log(4), exp: Math.exp(4), sqr: 16, sqrt: 2, recip: 0.25 }
      .each { |name, expected| assert_close expected, x.send(name).values_f32.last }
    assert_equal [[1, 64], [2, 8], [0, 2], [1, 16], [0.5, 2]],
                 [x.powf(3), x + x, x - x.sqrt, x * x, x / 2].map(&:values)
    assert_equal [5, 14, 14, 50], grid.matmul(grid.t).values
    assert_close [[0.047426, 0.952574], [0.731059, 3.928055]], [Candle.softmax(x, -1).values, Candle.silu(x).values]
    assert_equal [-3, 3], (Candle::Tensor.new([-7, 7], :i64) / Candle::Tensor.new([2], :i64)).values
  end

  def test_only_division_and_the_broadcast_methods_broadcast
    row = of(1, 2, 4)
    last = %i[add sub mul div].map { |name| grid.send(:"broadcast_#{name}", row).values.last }
    assert_equal [9, 1, 20, 1.25, 1.25], [*last, (grid / row).values.last]
    assert_raises(RuntimeError) { grid + row }
    assert_raises(TypeError) { grid * 2 }
  end

  def test_comparisons_give_bytes_for_where_cond
    results = %i[eq ne lt gt ge le].map { |name| of(1, 2, 3).send(name, of(2, 2, 2)) }
    assert_equal [[0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 0]], results.map(&:values)
    assert_equal ["U8", [7, 2, 9]], [results[0].dtype.inspect, results[0].where_cond(of(1, 2, 3), of(7, 8, 9)).values]
  end

  def test_reductions
    assert_equal [[3, 5, 7], [1, 4], [2.5]], [grid.sum(0), grid.mean(-1), grid.mean_all].map(&:values)
    kept = %i[max min argmax argmin].map { |name| grid.send(:"#{name}_keepdim", -1) }
    assert_equal [[[2, 5], [0, 3], [2, 2], [0, 0]], [[2, 1]]], [kept.map(&:values), kept.map(&:shape).uniq]
    assert_equal "U32", kept.last.dtype.to_s
  end

  def test_shapes_and_negative_dims
    cube = Candle::Tensor.zeros([2, 1, 4])
    {
      cube.squeeze(-2) => [2, 4], cube.squeeze(0) => [2, 1, 4], cube.unsqueeze(-1) => [2, 1, 4, 1],
      cube.flatten_from(-2) => [2, 4], cube.flatten_to(-2) => [2, 4], cube.flatten_all => [8],
      cube.transpose(0, -1) => [4, 1, 2], cube.broadcast_as([2, 3, 4]) => [2, 3, 4],
      cube.broadcast_left([5]) => [5, 2, 1, 4]
    }.each { |result, shape| assert_equal shape, result.shape }
    assert_equal [[1, 2, 4, 5], [2, 5]],
                 [grid.narrow(-1, -2, 2), grid.index_select(Candle::Tensor.new([2], :u32), -1)].map(&:values)
    [-> { grid[2] }, -> { grid.narrow(1, 2, 2) }, -> { grid.flatten_from(2) }, -> { grid.squeeze(2) },
     lambda {
       grid.index_select(Candle::Tensor.new([9], :u32), 0)
     }].each { |mistake| assert_raises(RuntimeError, &mistake) }
  end

  def test_strides_tell_a_view_from_a_copy
    {
      grid => [[3, 1], true, false], grid.t => [[1, 3], false, true], grid.t.detach => [[1, 3], false, true],
      grid.t.contiguous => [[2, 1], true, false], grid.t.t => [[3, 1], true, false], grid.copy => [[3, 1], true, false],
      grid.narrow(1, 0, 2) => [[3, 1], false, false], of(1, 2).broadcast_left([3]) => [[0, 1], false, false],
      grid.t.to_dtype(:f64) => [[2, 1], true, false], of(1, 2).to_device("cpu") => [[1], true, true]
    }.each { |x, expected| assert_equal expected, [x.stride, x.is_contiguous, x.is_fortran_contiguous] }
  end

  def test_printing
    assert_equal ["[[0., 1., 2.],\n [3., 4., 5.]]\nTensor[[2, 3], f32]"] * 2, [grid.to_s, grid.inspect]
  end

  def test_devices_and_utilities
    assert_equal [Candle::Device.best, "cpu"], [Candle::Device.default, Candle::Device.available_devices.first]
    assert_equal Candle::Utils.cuda_is_available, Candle::BuildInfo.cuda_available?
    answers = %i[get_num_threads has_mkl has_accelerate].map { Candle::Utils.send(_1) }
    assert_equal [Tallow.threads, false, false], answers
    assert_raises(RuntimeError) { Candle::Device.cuda } unless Tallow.cuda_available?
    assert_raises(ArgumentError) { grid.to_device("tpu") }
    assert_raises(TypeError) { grid.to_device(:cpu) }
  end

  def test_quantized_tensors
    quantized = Candle::Tensor.ones([2, 256]).quantize("Q4K")
    assert_equal ["Q4K", 2, [2, 256]], [quantized.ggml_dtype, quantized.rank, quantized.shape]
    assert_close [1] * 512, quantized.dequantize.values, 1e-2
    assert_includes Candle::QTensor.new(Tallow.load(io_fixture("types.gguf"))["q4_1"]).inspect, "Q4_1"
  end

  private

  def of(*values) = Candle::Tensor.new(values)
  def grid = of(*0..5).reshape([2, 3])
end
