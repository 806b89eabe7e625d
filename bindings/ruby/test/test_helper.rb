# frozen_string_literal: true

require "minitest/autorun"
require "tallow"
require "timeout"
require "tmpdir"

# The expected values are those of the Rust tests, which scripts/fixtures records from PyTorch and transformers.
class TallowTest < Minitest::Test
  Tensor = Tallow::Tensor
  NN = Tallow::NN
  CRATES = File.expand_path("../../../crates", __dir__)
  MODELS = Hash.new { |loaded, (task, model)| loaded[[task, model]] = task.from_pretrained(*model) }

  # For `rake test:stress`. Minor collections find the same unmarked objects as major ones, and far sooner.
  def run
    return super unless ENV.key?("TALLOW_STRESS")

    GC.auto_compact = true
    GC.compact
    GC.stress = 1
    super.tap { GC.stress = false }
  end

  private

  def tensor(...) = Tensor.new(...)
  def counting(*shape) = Tensor.arange(shape.inject(:*), dtype: :f32).reshape(shape)
  def fixture(name) = File.join(CRATES, "tallow-models/tests/fixtures", name)
  def io_fixture(name) = File.join(CRATES, "tallow-io/tests/fixtures", name)
  def seeded(name) = fixture("seeded/#{name}")
  def reference(file, name) = JSON.parse(File.read(fixture(file), encoding: "UTF-8")).fetch(name)

  # Loaded once for all the tests.
  def pretrained(task, model = nil) = MODELS[[task, model]]

  def under(prefix, tensors)
    start = "#{prefix}."
    tensors.select { |name, _| name.start_with?(start) }.transform_keys { |name| name.delete_prefix(start) }
  end

  # Tensors, numbers or nested arrays. The tolerance is relative for sizes above 1.
  def assert_close(expected, actual, tolerance = 1e-5, subject = nil)
    expected, actual = [expected, actual].map { |it| it.is_a?(Tensor) ? it.cast(:f64) : tensor(it, :f64) }
    assert_equal expected.shape, actual.shape, subject
    is_close = ((actual - expected).abs <= expected.abs.maximum(1) * tolerance) | actual.eq(expected)
    assert is_close.all.item, -> { "#{subject} expected #{expected}, not #{actual}" }
  end

  def assert_fails(kind, words = "", &block) = assert_includes(assert_raises(kind, &block).message, words)
end
