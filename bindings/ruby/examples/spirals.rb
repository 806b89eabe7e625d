# frozen_string_literal: true

# Trains a network to tell three spirals apart, saves it as a graph and runs that.
#
#   ruby -I lib examples/spirals.rb [--short]

require "tallow"
require "tmpdir"

NN = Tallow::NN
Tensor = Tallow::Tensor
CLASSES = 3

# Two hidden layers, with dropout between them.
class Classifier < NN::Layer
  def initialize(width)
    super()
    @body = NN::Sequential.new(NN::Linear.new(2, width), :gelu, NN::Dropout.new(0.05), NN::Linear.new(width, width))
    @head = NN::Linear.new(width, CLASSES)
  end

  def forward(points) = @head.call(@body.call(points).gelu)
end

def spirals(count)
  labels = Tensor.arange(count) % CLASSES
  radius = Tensor.rand(count)
  angle = (labels * (2 * Math::PI / CLASSES)) + (5 * radius) + (0.15 * Tensor.randn(count))
  [Tensor.stack([radius * angle.cos, radius * angle.sin], axis: 1), labels]
end

def accuracy(model, points, labels) = model.call(points).argmax(axis: -1).eq(labels).mean.item

srand 0
steps = ARGV.include?("--short") ? 300 : 2000
model = Classifier.new(64)
optimizer = Tallow::Optim::AdamW.new(model, lr: Tallow::Optim::Schedule.cosine_decay(0.03, 0.001, steps))
context = NN::Context.training
test_set = spirals(900)

# Whatever changes from step to step goes in as an argument and comes back.
train = Tallow.compile do |net, adam, random, points, labels|
  loss, gradients = Tallow.value_and_grad { |it| NN.cross_entropy(it.call(points, context: random), labels) }.call(net)
  [*adam.update(net, gradients), random, loss]
end

1.upto(steps) do |step|
  model, optimizer, context, loss = train.call(model, optimizer, context, *spirals(128))
  puts "step #{step}: loss #{loss.item.round(3)}" if (step % (steps / 10)).zero?
end

Dir.mktmpdir do |folder|
  path = File.join(folder, "spirals.tallow")
  Tallow.export(model, dynamic_axes: { batch: 0 }).call(Tensor.zeros(1, 2)).save(path)
  score = accuracy(Tallow.import(path), *test_set)
  puts "test accuracy: #{(100 * score).round(1)}%"
  abort "the network didn't learn" if score < 0.95
end
