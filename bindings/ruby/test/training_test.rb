# frozen_string_literal: true

require "test_helper"

# Optimizers against scripts/fixtures/training.py, and models of one's own.
class TrainingTest < TallowTest
  Optim = Tallow::Optim
  EXPECTED = Tallow.load(File.join(CRATES, "tallow-nn/tests/nn/training/fixtures/optimizers.safetensors"))

  class Net < NN::Layer
    NN = Tallow::NN

    def initialize
      super
      @body = NN::Sequential.new(NN::Linear.new(32, 32), NN::BatchNorm.new(32), :relu, NN::Dropout.new(0.5))
      @scale = Tallow::Tensor.ones(32)
    end

    def forward(x) = @body.call(x) * @scale
  end

  def test_every_optimizer_takes_pytorchs_steps
    {
      sgd_damped: [:SGD, { lr: 0.05, momentum: 0.9, dampening: 0.3, weight_decay: 0.1 }], rmsprop: [:RMSprop, {}],
      adagrad: [:Adagrad, { lr: 0.05 }], adadelta: [:Adadelta, {}], adafactor: [:Adafactor, {}],
      adam_set: [:Adam, { lr: 0.05, beta1: 0, beta2: 0.7, eps: 1e-2, weight_decay: 0.1, amsgrad: true }],
      adamax: [:Adamax, { lr: 0.05 }], lion: [:Lion, { lr: 0.01 }], muon: [:Muon, { lr: 0.02, weight_decay: 0 }],
      scheduled: [:AdamW, { lr: Optim::Schedule.cosine_decay(0.05, 0.01, 12) }],
      clip_norm: [:SGD, { lr: 0.05, max_norm: 4.5 }], accumulated: [:AdamW, { lr: 0.05, max_norm: 1, accumulate: 3 }]
    }.each { |name, (rule, settings)| assert_trains(name, Optim.const_get(rule).new(start, **settings)) }
  end

  def test_optimizers_share_out_the_weights_and_gradients_are_clipped
    matrices = Optim::AdamW.new(start, lr: 0.05) { |_, weight| weight.rank == 2 }
    others = Optim::SGD.new(start, lr: 0.05, momentum: 0.9, nesterov: true) { |name, _| name != "matrix" }
    assert_trains(:multi, matrices, others)
    assert_trains(:clip_value, Optim::SGD.new(start, lr: 0.05)) { |gradients| Optim.clip_grad_value(gradients, 0.5) }
    assert_trains(:clip_norm, Optim::SGD.new(start, lr: 0.05)) do |gradients|
      Optim.clip_grad_norm(gradients, 4.5).first
    end
  end

  def test_schedules
    schedule = Optim::Schedule
    falling = schedule.cosine_decay(0.5, 0, 4)
    {
      linear: schedule.linear(0.1, 0.5, 7), exponential: schedule.exponential_decay(0.5, 0.9),
      step: schedule.step_decay(0.5, 0.3, 4),
      joined: schedule.linear(0, 0.5, 3).followed_by(falling, at: 3).followed_by(0.2, at: 9)
    }.each { |name, rates| assert_close EXPECTED["schedule.#{name}"], Array.new(12) { rates.at(_1) } }
  end

  def test_a_compiled_step_with_dropout_and_statistics_is_the_plain_one
    x = Tensor.randn(8, 32)
    step = lambda do |net, adam, context|
      [*adam.update(net, Tallow.grad { |it| it.call(x, context: context).square.mean }.call(net)), context]
    end
    model = Net.new
    compiled = Tallow.compile(step)
    plain, fast = [step, compiled].map do |function|
      state = [model, Optim::SGD.new(model, lr: 0.1), NN::Context.training(Tallow::Key.new(0))]
      trained, _, context = 5.times.inject(state) { |all, _| function.call(*all) }
      context.store_statistics(trained).parameters
    end
    plain.each { |name, weight| assert_close weight, fast[name], 1e-4, name }
    assert_equal [5, 2], [fast["body.1.num_batches_tracked"].item, compiled.trace_count]
  end

  def test_dropout_acts_only_in_training_and_anew_each_time
    dropout = NN::Dropout.new(0.5)
    context = NN::Context.training
    x = Tensor.ones(100)
    refute_equal dropout.call(x, context: context), dropout.call(x, context: context)
    assert_equal [x, x], [dropout.call(x), dropout.call(x, context: context.for_inference)]
    channels = NN::Dropout1d.new.call(Tensor.ones(1, 50, 3), context: context)
    assert_equal [[0, 0, 0], [2, 2, 2]], channels[0].to_a.uniq.sort
  end

  def test_frozen_and_quantized_weights_stay_as_they_are
    model = Net.new.freeze_parameters { |name| name == "scale" }.quantize(:q8_0)
    gradients = Tallow.grad { |it| it.call(Tensor.ones(2, 32)).sum }.call(model)
    assert_equal %w[body.0.bias body.1.weight body.1.bias], gradients.parameters.keys
    trained, = Optim::SGD.new(model, lr: 1).update(model, gradients)
    assert_equal [Net, Tensor.ones(32)], [trained.class, trained.parameters["scale"]]
    assert_equal :q8_0, trained.parameters["body.0.weight"].qtype
  end

  def test_a_model_is_saved_loaded_cast_and_marshalled
    x = Tensor.randn(2, 32)
    [Net.new, Net.new.quantize(:q8_0)].each do |model|
      Dir.mktmpdir do |folder|
        Tallow.save("#{folder}/net.gguf", model)
        [Net.new.load_weights("#{folder}/net.gguf"), Marshal.load(Marshal.dump(model))].each do |copy|
          assert_close model.call(x), copy.call(x)
        end
      end
    end
    assert_equal :bf16, Net.new.cast(:bf16).call(x.cast(:bf16)).dtype
  end

  def test_an_optimizer_resumes_from_a_file_or_from_marshal_and_takes_another_rate
    weights, adam = Optim::Adam.new(start).update(start, start)
    Dir.mktmpdir do |folder|
      Tallow.save("#{folder}/adam.safetensors", adam)
      [Optim::Adam.new(start).load_state("#{folder}/adam.safetensors"), Marshal.load(Marshal.dump(adam))].each do |copy|
        assert_equal adam.update(weights, weights).first, copy.update(weights, weights).first
      end
    end
    assert_equal [1, 0.5], [adam.steps, adam.with_learning_rate(0.5).learning_rate]
    assert_equal weights, adam.with_learning_rate(0).update(weights, weights).first
  end

  def test_trees_are_mapped_by_name
    moved = Tallow::Tree.map({ a: tensor(1), b: tensor(2) }, { b: tensor(5) }) { |it, other| other ? it + other : it }
    assert_equal({ a: tensor(1), b: tensor(7) }, moved)
  end

  def test_mistakes
    assert_fails(ArgumentError, "beta3: unknown setting") { Optim::Adam.new(start, beta3: 0.5) }
    assert_fails(Tallow::InputError, "beta1") { Optim::Adam.new(start, beta1: 2) }
    assert_raises(Tallow::InputError) { Optim::SGD.new(start, lr: -1) }
    assert_fails(ArgumentError, "don't fit") { Optim::SGD.new(start).update(start, { "other" => tensor(1) }) }
    assert_fails(Tallow::NotFoundError, "`bias`") { NN::Linear.new(1, 1).load_weights(weight: tensor([[1]])) }
    assert_fails(Tallow::ShapeError, "[1, 1]") { NN::Linear.new(1, 1).load_weights(weight: tensor([1])) }
    assert_raises(Tallow::ShapeError) { NN::Linear.new(3, 1).call(counting(2)) }
    assert_raises(TypeError) { NN::Embedding.new(3, 1).call([1.5]) }
    assert_fails(ArgumentError, ":same") { NN::Conv1d.new(1, 1, 1, padding: "full") }
    assert_raises(ArgumentError) { NN::Sequential.new(:rleu) }
    assert_fails(ArgumentError, ":gelu_tanh") { NN::RNN.new(1, 1, activation: :gru) }
    assert_fails(ArgumentError, ":gelu_tanh") { NN::TransformerEncoderLayer.new(2, 1, 2, activation: :rleu) }
    assert_fails(ArgumentError, "isn't a schedule") { Optim::Schedule.new(:cosine, 1, 0.5, 10) }
  end

  private

  def start = under("start", EXPECTED)

  def assert_trains(name, *optimizers)
    weights = 12.times.inject(start) do |current, step|
      gradients = current.transform_values { |weight| ((weight * 3) + step).cos }
      gradients = yield(gradients) if block_given?
      optimizers.map! { |optimizer| optimizer.update(current, gradients).tap { current = _1.first }.last }
      current
    end
    weights.each { |key, weight| assert_close EXPECTED["#{name}.#{key}"], weight, 1e-4, "#{name} #{key}" }
  end
end
