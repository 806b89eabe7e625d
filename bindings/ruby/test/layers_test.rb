# frozen_string_literal: true

require "test_helper"

# Layers and losses, with their gradients, against scripts/fixtures/layers.py.
class LayersTest < TallowTest
  EXPECTED = Tallow.load(File.join(CRATES, "tallow-nn/tests/nn/layers/expected.safetensors"))

  def test_dense_layers_and_norms
    {
      linear: NN::Linear.new(3, 4), linear_without_bias: NN::Linear.new(3, 4, bias: false),
      bilinear: NN::Bilinear.new(2, 3, 4), embedding: NN::Embedding.new(4, 3, padding_index: 1),
      layer_norm: NN::LayerNorm.new(5), rms_norm: NN::RMSNorm.new(5), group_norm: NN::GroupNorm.new(2, 6),
      instance_norm: NN::InstanceNorm.new(2, affine: true), instance_norm_plain: NN::InstanceNorm.new(2),
      batch_norm_inference: NN::BatchNorm.new(2), prelu: NN::PReLU.new, prelu_channels: NN::PReLU.new(3)
    }.each { |name, layer| check(name, layer) }
  end

  def test_batch_norms_in_training_gather_statistics
    features = [NN::Conv2d.new(1, 2, 2), NN::BatchNorm.new(2), :tanh, NN::Flatten.new]
    {
      batch_norm: NN::BatchNorm.new(3, eps: 0.01, momentum: 0.3), batch_norm_plain: NN::BatchNorm.new(3, affine: false),
      sequential: NN::Sequential.new(*features, NN::Linear.new(8, 3))
    }.each do |name, fresh|
      context = NN::Context.training
      layer = check(name, fresh) { |it, x| it.call(x, context: context) }
      stored = context.store_statistics(layer).parameters
      under("#{name}.after", EXPECTED).each { |statistic, expected| assert_close expected, stored[statistic] }
    end
  end

  def test_convolutions_and_pools
    {
      conv1d: NN::Conv1d.new(2, 3, 3, padding: :same, dilation: 2), conv3d: NN::Conv3d.new(2, 1, 2, bias: false),
      conv2d: NN::Conv2d.new(4, 6, [3, 2], stride: [2, 1], padding: 1, groups: 2),
      conv_transpose1d: NN::ConvTranspose1d.new(2, 3, 3, stride: 2, padding: 1, output_padding: 1),
      conv_transpose2d: NN::ConvTranspose2d.new(4, 2, 2, groups: 2),
      conv_transpose3d: NN::ConvTranspose3d.new(2, 1, [1, 2, 2]), upsample: NN::Upsample.new([1.5, 2], mode: :linear),
      max_pool1d: NN::MaxPool1d.new(3, stride: 2, padding: 1), max_pool2d: NN::MaxPool2d.new(2),
      max_pool3d: NN::MaxPool3d.new(2, ceil_mode: true), avg_pool1d: NN::AvgPool1d.new(3, stride: 2, padding: 1),
      avg_pool2d: NN::AvgPool2d.new([2, 3]), avg_pool3d: NN::AvgPool3d.new(2)
    }.each { |name, layer| check(name, layer) }
  end

  def test_activations
    settings = { leaky_relu: { slope: 0.2 }, elu: { alpha: 0.7 }, celu: { alpha: 0.7 }, hardtanh: { high: 3 },
                 step: { threshold: 0.5 }, softmax: { axis: 0 }, softmin: { axis: 0 } }
    layers = NN::Function.subclasses.reject { |layer| layer::FUNCTION.match?(/pool|interpolate|rope|alibi|encoding/) }
    assert_equal 27, layers.length
    layers.each { |layer| check(layer::FUNCTION, layer.new(**settings.fetch(layer::FUNCTION, {}))) }
    check(:identity, NN::Identity.new)
  end

  def test_recurrent_layers
    check(:rnn, NN::RNN.new(3, 2))
    deep = { layers: 2, bidirectional: true }
    {
      rnn_relu: NN::RNN.new(3, 2, activation: :relu, bias: false), gru: NN::GRU.new(3, 2, **deep),
      lstm: NN::LSTM.new(3, 2, **deep)
    }.each do |name, layer|
      check(name, layer) do |it, x, *state|
        Tensor.cat(it.forward_from(x, state.length == 2 ? state : state.first).flatten.map(&:flatten))
      end
    end
  end

  def test_attention
    check(:self_attention, NN::MultiHeadAttention.new(4, 2)) { |it, x| it.call(x, causal: true) }
    check(:cross_attention, NN::MultiHeadAttention.new(4, 2, key_width: 3, value_width: 2)) do |it, *three, seen, bias|
      it.call(*three, key_mask: seen, mask: bias)
    end
    check(:encoder_layer, NN::TransformerEncoderLayer.new(4, 2, 6))
    encoder = NN::TransformerEncoder.new(2, 4, 2, 6, norm_first: true, activation: :gelu, bias: false, eps: 0.1)
    check(:encoder, encoder) { |it, x| it.call(x, causal: true) }
    check(:transformer, NN::Transformer.new(1, 1, 4, 2, 6)) do |it, source, target, seen|
      it.call(source, target, causal: true, source_key_mask: seen)
    end
  end

  def test_the_halves_of_a_transformer_make_the_whole
    state = under("transformer.state", EXPECTED)
    source, target, seen = under("transformer.input", EXPECTED).values
    memory = NN::TransformerEncoder.new(1, 4, 2, 6, norm: true).load_weights(under("encoder", state))
                                   .call(source, key_mask: seen)
    layer = NN::TransformerDecoderLayer.new(4, 2, 6).load_weights(under("decoder.layers.0", state))
    stack = NN::TransformerDecoder.new(1, 4, 2, 6, norm: true).load_weights(under("decoder", state))
    outputs = [layer, stack].map { |it| it.call(target, memory, causal: true, memory_key_mask: seen) }
    assert_close EXPECTED["transformer.output"], outputs.last
    assert_close outputs.last, NN::LayerNorm.new(4).load_weights(under("decoder.norm", state)).call(outputs.first)
  end

  def test_positions
    {
      rope: NN::RoPE.new(base: 100, scale: 0.5, offset: 7), rope_interleaved: NN::RoPE.new(width: 4, interleaved: true),
      sinusoidal: NN::SinusoidalPositionalEncoding.new(6), alibi: NN::ALiBi.new
    }.each { |name, layer| check(name, layer) }
  end

  def test_losses
    each = { reduction: :none }
    weighted = { class_weights: tensor([0.5, 2, 1.25]) }
    {
      cross_entropy: [:cross_entropy, {}], cross_entropy_shares: [:cross_entropy, { label_smoothing: 0.2, **weighted }],
      cross_entropy_axis: [:cross_entropy, { axis: 1, ignore_label: 1, **each }],
      nll: [:nll_loss, { reduction: :sum, **weighted }], binary: [:binary_cross_entropy, {}], mse: [:mse_loss, {}],
      binary_logits: [:binary_cross_entropy_with_logits, each], kl_div: [:kl_div_loss, {}], hinge: [:hinge_loss, {}],
      l1: [:l1_loss, { reduction: :sum }], huber: [:huber_loss, { delta: 1.5, **each }],
      smooth_l1: [:smooth_l1_loss, { beta: 1.5, **each }], log_cosh: [:log_cosh_loss, each],
      gaussian_nll: [:gaussian_nll_loss, each], cosine: [:cosine_similarity_loss, each],
      margin_ranking: [:margin_ranking_loss, each], triplet: [:triplet_loss, { margin: 1.5, **each }]
    }.each { |name, (loss, options)| check(name, NN::Identity.new) { |_, *all| NN.send(loss, *all, **options) } }
  end

  private

  # Gives the layer with PyTorch's weights.
  def check(name, fresh, &forward)
    state = under("#{name}.state", EXPECTED)
    assert_equal state.keys.sort, fresh.parameters.keys.sort, name
    layer = fresh.load_weights(state)
    projected = Tallow.value_and_grad(argnums: [0, 1]) do |it, inputs|
      output = forward ? forward.call(it, *inputs) : it.call(*inputs)
      [(output.flatten * Tensor.arange(1, output.size + 1).cos).sum, output]
    end
    (_, output), gradients = projected.call(layer, under("#{name}.input", EXPECTED).values)
    assert_close EXPECTED["#{name}.output"], output, 2e-5, name
    %w[state_grad input_grad].zip(gradients.map { |tree| Tallow::Tree.named(tree) }) do |part, found|
      under("#{name}.#{part}", EXPECTED).each { |key, it| assert_close it, found[key], 2e-5, "#{name} #{key}" }
    end
    layer
  end
end
