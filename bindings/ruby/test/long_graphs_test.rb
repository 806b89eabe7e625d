# frozen_string_literal: true

require "test_helper"

# A graph that grows unread computes itself at some point, which must not be while an op holds the GVL.
class LongGraphsTest < TallowTest
  def test_a_layer_that_is_called_in_a_loop
    assert_answers_timeout "NN::TransformerEncoderLayer.new(2, 1, 2)", 1000
  end

  def test_a_tall_stack
    assert_answers_timeout "NN::TransformerEncoder.new(300, 2, 1, 2)", 1
  end

  def test_an_op_of_many_nodes
    assert_answers_timeout "NN::Hardswish.new", 2000
  end

  private

  # The input takes for ever to compute, so this runs in a process that ends with the work that it leaves.
  def assert_answers_timeout(layer, calls)
    child = Process.detach(spawn({ "TALLOW_THREADS" => "1" }, RbConfig.ruby, "-I", "#{__dir__}/../lib", "-e", <<~RUBY))
      %w[tallow timeout].each { require _1 }
      layer = Tallow::#{layer}
      endless = Tallow::Tensor.rand(1, 2**22).broadcast_to(2**22, 2**22).sum.broadcast_to(1, 1, 2)
      work = -> { #{calls}.times.inject(endless) { |x, _| layer.call(x) }.eval }
      Timeout.timeout(0.5, IOError) { work.call } rescue exit IOError === $!
    RUBY
    Process.kill(:KILL, child.pid) unless child.join(60)
    assert_predicate child.value, :success?
  end
end
