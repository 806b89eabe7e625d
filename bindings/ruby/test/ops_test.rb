# frozen_string_literal: true

require "test_helper"

# Every op of the tables against scripts/fixtures/ruby_ops.py.
class OpsTest < TallowTest
  INPUTS, CASES = JSON.parse(File.read(File.join(__dir__, "fixtures/ops.json"))).values_at("inputs", "cases")
  SPECIAL = { "nan" => Float::NAN, "inf" => Float::INFINITY, "-inf" => -Float::INFINITY }.freeze

  def test_every_call_gives_what_pytorch_does
    CASES.each do |name, arguments, options, expected|
      owner, method = name.include?(".") ? name.split(".") : [nil, name]
      arguments = decode(arguments)
      receiver = owner ? Tallow.const_get(owner) : arguments.shift
      results = receiver.public_send(method, *arguments, **options.to_h { |key, it| [key.to_sym, decode(it)] })
      assert_equal expected.length, [results].flatten.length, name
      [results].flatten.zip(expected) { |result, described| assert_same_tensor build(*described), result, name }
    end
  end

  def test_no_op_of_the_tensor_tables_lacks_a_call
    called = CASES.map { |name, *| name.split(".").last }
    elsewhere = %w[shape rank dim size dtype device is_frozen is_symbolic is_differentiated to_a values item to_bytes
                   quantize broadcast_shapes einsum_path]
    ops = Tallow.const_get(:Definition).all.select { |it| it.owner == Tensor && !NN.respond_to?(it.name) }
    assert_empty ops.map(&:name) - called - elsewhere
  end

  def test_ops_that_give_no_tensor
    assert_equal [2, 3], Tensor.broadcast_shapes([2, 1], [3])
    assert_equal [[0, 1]], Tensor.einsum_path("ij,jk", counting(2, 3), counting(3, 2))
  end

  def test_axes_are_an_integer_a_list_a_range_or_nil
    x = counting(2, 3, 4)
    { 1 => [2, 4], [0, -1] => [3], (1..) => [2], (0...-1) => [4], (..1) => [4], nil => [] }.each do |axis, shape|
      assert_equal shape, x.sum(axis: axis).shape
    end
    assert_equal x.sum(axis: 1), x.sum(1)
    [3, -4, 1..3, -9.., [0, 0]].each { |axis| assert_raises(Tallow::ShapeError) { x.sum(axis: axis) } }
  end

  def test_keywords_are_checked_as_those_of_any_method
    assert_fails(ArgumentError, "unknown keyword: :dim") { counting(2).sum(dim: 0) }
    assert_fails(TypeError, "axis: expected an Integer, not Float") { counting(2).sort(axis: 0.5) }
    assert_fails(ArgumentError, ":edge | :reflect") { counting(2).pad_with([[1, 1]], mode: :mirror) }
  end

  def test_a_key_always_gives_the_same_numbers_and_its_splits_differ
    key = Tallow::Key.new(7)
    assert_equal key.normal(5), Tallow::Key.new(7).normal([5])
    assert_equal 4, [*key.split, key, key.fold_in(1)].map { |it| it.bits(2).to_a }.uniq.length
  end

  def test_each_distribution_has_its_mean
    key = Tallow::Key.new(0)
    means = {
      key.uniform(4000) => 0.5, key.laplace(4000) => 0, key.gumbel(4000) => 0.577, key.bernoulli(0.2, 4000) => 0.2,
      key.randint(2, 5, 4000) => 3, key.truncated_normal(0, 9, 4000) => 0.798, key.permutation(5) => 2,
      key.multivariate_normal(tensor([3]), tensor([[1]]), 4000) => 3, key.categorical(tensor([[0, 0, 99]])) => 2
    }
    means.each { |draws, mean| assert_in_delta mean, draws.mean.item, 0.07 }
  end

  private

  def decode(argument)
    return argument.map { |item| decode(item) } if argument.is_a?(Array)

    argument.is_a?(Hash) ? build(*INPUTS[argument["input"]]) : argument
  end

  def build(dtype, shape, values)
    values = values.map { |value| SPECIAL.fetch(value, value) }
    tensor(dtype == "c64" ? values.each_slice(2).map { Complex(*_1) } : values, dtype).reshape(shape)
  end

  def assert_same_tensor(expected, actual, name)
    assert_equal expected.dtype, actual.dtype, name
    assert_close expected.real, actual.real, 1e-4, name
    assert_close expected.imag, actual.imag, 1e-4, name if expected.dtype == :c64
  end
end
