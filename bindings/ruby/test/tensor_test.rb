# frozen_string_literal: true

require "test_helper"

class TensorTest < TallowTest
  def test_arrays_go_in_flat_or_nested_and_come_back
    x = tensor([[1, 2.5, Rational(1, 2)], [4, 5, 6]])
    assert_equal [[2, 3], :f32, :cpu, 6, 2], [x.shape, x.dtype, x.device, x.size, x.rank]
    assert_equal [[1.0, 2.5, 0.5], [4.0, 5.0, 6.0]], x.to_a
    assert_equal [1.0, 2.5, 0.5, 4.0, 5.0, 6.0], x.values
    assert_equal [3.0, [3.0], 3, "[1.0]"], [tensor(3).item, tensor(3).to_a, tensor([3]).to_i, tensor([1]).to_json]
    assert_equal [[[], []], [0]], [tensor([[], []]).to_a, tensor([]).shape]
  end

  def test_every_dtype_keeps_its_extremes
    {
      bool: [true, false], u8: [0, 255], i8: [-128, 127], u16: [65_535], i16: [-32_768], u32: [(2**32) - 1],
      i32: [-(2**31)], u64: [(2**64) - 1], i64: [-(2**63), (2**53) + 1], f16: [65_504.0], bf16: [2.0**100], f64: [0.1],
      c64: [Complex(1.0, -2.0)]
    }.each do |dtype, values|
      x = tensor(values, dtype)
      assert values.eql?(x.to_a), "#{dtype} gives #{x.to_a}"
      [Marshal.load(Marshal.dump(x)), Tensor.from_bytes(x.to_bytes, dtype)].each { assert_equal values, _1.to_a }
    end
  end

  def test_what_is_no_tensor_is_refused
    [[[1, 2], [3]], [1, [2]], [[1], 2], [].tap { _1 << _1 }].each do |data|
      assert_raises(Tallow::ShapeError) { tensor(data) }
    end
    [nil, "12", [nil], ["1"], [1i], { a: 1 }].each { |data| assert_raises(TypeError) { tensor(data) } }
    [256, -1, Float::NAN, 2**200].each { |number| assert_raises(Tallow::DTypeError) { tensor([number], :u8) } }
    assert_fails(ArgumentError, "f33") { tensor([1], :f33) }
    assert_fails(ArgumentError, "isn't a device") { tensor([1], device: "tpu") }
    assert_raises(Tallow::Error) { tensor([1], device: "cuda:999") }
    assert_raises(Tallow::ShapeError) { Tensor.zeros(-1) }
    [[2**25, 2**25], [2**40, 0]].each { |shape| assert_raises(Tallow::OutOfMemoryError) { Tensor.zeros(shape).to_a } }
  end

  def test_constructors
    assert_equal [[0.0], [0.0]], Tensor.zeros(2, 1).to_a
    assert_equal %i[i64 f16], [Tensor.ones([2], :i64).dtype, Tensor.rand(2, dtype: :f16).dtype]
    assert_equal [[0, 1, 2], [5, 3]], [Tensor.arange(3).to_a, Tensor.arange(5, 1, -2).to_a]
    assert_equal [0.0, 0.1], Tensor.arange(0, 0.15, step: 0.1, dtype: :f64).to_a
    assert_equal [[0, 1, 0, 1]], Tensor.cat([counting(1, 2)] * 2, axis: 1).to_a
    assert_equal [[[0, 0], [1, 1]], [[0, 1], [0, 1]]], Tensor.meshgrid(counting(2), counting(2)).map(&:to_a)
    assert_equal [[2, 3]] * 2, Tensor.broadcast_arrays(counting(2, 1), counting(3)).map(&:shape)
  end

  def test_random_tensors_differ_and_srand_repeats_them
    refute_equal Tensor.rand(4), Tensor.rand(4)
    assert_in_delta 1, Tensor.randn([100, 100]).std.item, 0.05
    seed = srand(1)
    first = Tensor.randn(4)
    srand(1)
    assert_equal first, Tensor.randn(4)
  ensure
    srand(seed)
  end

  def test_packed_strings
    x = Tensor.from_bytes([1, 2, 3, 4].pack("f*"), shape: [2, 2])
    assert_equal [[1, 3, 2, 4].pack("f*"), Encoding::BINARY], [x.t.to_bytes, x.to_bytes.encoding]
    assert_raises(Tallow::ShapeError) { Tensor.from_bytes("abc") }
  end

  def test_operators_broadcast_and_take_numbers_on_either_side
    x = tensor([1, 2, 4])
    assert_equal [[1, 2, 4], [2, 3, 5]], (counting(2, 1) + x).to_a
    assert_equal [[9, 8, 6], [2, 1, 0.5], [2, 4, 16], [1, 4, 16]], [10 - x, 2.0 / x, 2**x, x**2].map(&:to_a)
    assert_equal [[-1, -2, -4], [1, 2, 1], [0.5, 1, 2]], [-x, x % 3, Rational(1, 2) * x].map(&:to_a)
    assert_equal [[false, false, true]] * 3, [x > 2, 2.then { _1 < x }, ~x.le(2) & true].map(&:to_a)
  end

  def test_a_number_takes_the_dtype_of_the_tensor
    bytes = tensor([1], :u8)
    assert_equal %i[u8 u8 f32 f32 f16],
                 [bytes + 1, 1 + bytes, 0.5 * bytes, 1 / bytes, 2.5 * bytes.cast(:f16)].map(&:dtype)
    assert_equal [0.1], (0.1 * tensor([1], :f64)).to_a
    assert_raises(TypeError) { bytes * "1" }
    one = tensor([1], :u64)
    assert_equal [[(2**63) + 1]] * 2, [one + (2**63), (2**63) + one].map(&:to_a)
    assert_equal [[2.0**63], [-(2.0**64)]], [one.cast(:f32) * (2**63), one.cast(:f32) * -(2**64)].map(&:to_a)
    assert_raises(Tallow::DTypeError) { bytes + (2**63) }
  end

  def test_equality_is_of_whole_tensors
    assert_equal tensor([1, 2]), tensor([1, 2], :i64)
    [tensor([[1, 2]]), tensor([1, 3]), [1, 2], nil].each { |other| refute_equal tensor([1, 2]), other }
  end

  def test_indices_and_ranges_read_as_those_of_arrays
    list = [*0..6]
    [0, -1, 1..3, 1...3, 2.., ..-3, -3..-1, 1...-1, 4..99, 3..1, (1..).step(2), (0..5) % 2, (5..1).step(-2),
     (-1..).step(-1), (..4).step(3)].each do |index|
      assert_equal Array(list[index]), tensor(list, :i64)[index].values, index.inspect
    end
  end

  def test_indices_of_several_axes
    x = counting(2, 3, 4)
    assert_equal [[21, 23], [[3, 7, 11], [15, 19, 23]]], [x[1, -1, (1..) % 2].to_a, x[Tallow::ELLIPSIS, -1].to_a]
    assert_equal [2, 1, 3, 4], x[0.., nil].shape
    assert_equal [[20, 12], [1, 22]], [x[1, [2, 0], 0].to_a, x[[0, 1], [0, 2], tensor([1, 2], :i64)].to_a]
    assert_equal [2, 3, 1], x[Tallow::ELLIPSIS, [3]].shape
    assert_equal [[0, 9, 9], [3, 4, 5]], counting(2, 3).slice_assign([0, 1..], 9).to_a
  end

  def test_bad_indices
    x = counting(2, 3)
    assert_fails(Tallow::IndexError, "index 2 is out of range") { x[2] }
    assert_raises(Tallow::ShapeError) { x[0, 0, 0] }
    [0.5, "0", 0.5..1, "a".."b"].each { |index| assert_raises(TypeError) { x[index] } }
    assert_raises(Tallow::DTypeError) { x[x > 1] }
  end

  def test_mistakes_raise_at_the_call_and_a_bad_index_tensor_at_the_read
    assert_operator Tallow::Error, :<, RuntimeError
    assert_fails(Tallow::ShapeError, "[2, 3] by [4, 5]") { counting(2, 3).matmul(counting(4, 5)) }
    assert_raises(Tallow::DTypeError) { counting(2) & 1 }
    taken = counting(3).take(tensor([7], :i64)) + 1
    2.times { assert_fails(Tallow::IndexError, "7") { taken.to_a } }
    assert_includes taken.inspect, "failed"
  end

  def test_it_is_enumerable
    assert_equal [[0, 1], [2, 3]], counting(2, 2).map(&:to_a)
    x = counting(4)
    assert_equal [[0, 1], 4, 14, [2, 3]], [x.first(2), x.each.size, x.sum { _1 * _1 }, x.select { _1 > 1 }]
    assert_equal [[0, 1], [5]], [x.take(2), tensor(5).each.to_a]
    assert_equal [[[0, 1], [2, 3]]] * 2, [x.chunk { _1 > 1 }.map(&:last), x.chunk(2).map(&:to_a)]
  end

  def test_it_prints_readably
    assert_equal "#<Tallow::Tensor f32[2, 2]\n[[0.0, 1.0],\n [2.0, 3.0]]>", counting(2, 2).inspect
    assert_equal "[1, 2]", tensor([1, 2], :i64).to_s
    assert_operator counting(1000, 1000).inspect.length, :<, 600
  end

  def test_a_long_chain_is_computed
    assert_in_delta 20_000.5, 20_000.times.inject(Tensor.full([300], 0.5)) { |x, _| x + 1 }[0].item
  end
end
