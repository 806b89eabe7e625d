# frozen_string_literal: true

module Tallow
  # Optimizers, schedules of learning rates, and the clipping of gradients.
  module Optim
    class << self
      # The gradients scaled so that their joint norm is at most +max_norm+, and the norm that they had.
      def clip_grad_norm(gradients, max_norm)
        leaves, outline = Tree.flatten(gradients)
        clipped, norm = Native.clip_grad_norm(leaves, max_norm)
        [Tree.unflatten(outline, clipped), norm]
      end

      def clip_grad_value(gradients, limit)
        leaves, outline = Tree.flatten(gradients)
        Tree.unflatten(outline, Native.clip_grad_value(leaves, limit))
      end
    end

    # A learning rate for each step, which counts from 0.
    class Schedule
      class << self
        def linear(start, finish, steps) = new(:linear, start, finish, steps)
        def cosine_decay(start, finish, steps) = new(:cosine_decay, start, finish, steps)
        def exponential_decay(start, factor) = new(:exponential_decay, start, factor, 0)
        def step_decay(start, factor, every) = new(:step_decay, start, factor, every)

        # A number or a schedule as the extension takes it.
        def describe(rate) = rate.is_a?(Schedule) ? rate.description : rate
      end

      attr_reader :description

      def initialize(*description)
        @description = description.freeze
        at(0)
      end

      # This one before +boundary+, and then a number or a schedule from its own step 0.
      def followed_by(rate, at:) = Schedule.new(:followed_by, description, Schedule.describe(rate), at)

      def at(step) = Native.rate_at(description, Tensor.new(step, :i64)).item
    end

    # A way to move weights against their gradients. It is a value, and a tree of all its state:
    #
    #   model, optimizer = optimizer.update(model, gradients)
    class Optimizer
      include Tree::Node

      RATES = (0...Float::INFINITY)
      private_constant :RATES

      def self.from_tree(parts)
        super(blueprint: parts[nil], ignored: parts[:ignored], state: parts.except(nil, :ignored))
      end

      # The step count, the rate and the moments, by name.
      attr_reader :state

      # +lr+ is a number or a Schedule. With +max_norm+ the gradients are clipped, and with +accumulate+ a step is
      # taken with the mean of that many. A block chooses the weights to train, by name and tensor.
      def initialize(model, lr: self.class::LEARNING_RATE, max_norm: nil, accumulate: nil, **settings, &block)
        weights = dense(model)
        raise ArgumentError, "this #{model.class} holds no tensor to train" if weights.empty?

        @ignored = block_given? ? weights.reject(&block).keys : []
        arguments = [self.class::RULE, Schedule.describe(lr), settings.to_a, max_norm, accumulate]
        @blueprint = Blueprint.new(:optimizer, arguments)
        @state = @blueprint.build(weights.except(*@ignored))
      end

      def to_tree = { nil => @blueprint, ignored: @ignored }.merge!(state)

      # Takes one step, and gives the next model and optimizer. Weights whose gradient is nil stay as they are.
      def update(model, gradients)
        weights = dense(model)
        gradients = matching(weights, dense(gradients))
        weights = weights.except(*@ignored)
        weights, moments = Native.update(@blueprint.handle { weights }, state.values, weights, gradients)
        [Tree.replace(model) { |part, name| weights[name] if part.is_a?(Tensor) }, with(state.keys.zip(moments))]
      end

      def steps = state.fetch(own("steps")).item

      # The rate of the next step.
      def learning_rate = schedule ? Schedule.new(*schedule).at(steps) : state.fetch(own("learning_rate")).item

      # A copy with another constant rate, and all other state.
      def with_learning_rate(rate)
        raise ArgumentError, "this optimizer's rate follows a schedule" if schedule
        raise ArgumentError, "a rate is a number from 0 up, not #{rate.inspect}" unless RATES.cover?(rate)

        with(own("learning_rate") => state.fetch(own("learning_rate")).full_like(rate))
      end

      # A copy with the state that Tallow.save wrote for an optimizer like this one.
      def load_state(source)
        stored = source.is_a?(Hash) ? source : Tallow.load(source)
        strange = state.keys.find { |name| stored[name]&.shape != state[name].shape }
        raise FormatError, "the stored state has no `#{strange}` of shape #{state[strange].shape}" if strange

        with(state.to_h { |name, old| [name, stored[name].to_device(old.device)] })
      end

      def inspect = "#<#{self.class} #{state.length} tensors>"

      private

      def dense(tree) = Tree.named(tree).select { |_, weight| weight.is_a?(Tensor) }
      def with(changes) = self.class.from_tree(to_tree.merge!(changes.to_h))
      def schedule = @blueprint.arguments[1].then { |rate| rate if rate.is_a?(Array) }
      def own(name) = state.key?("pending") ? "inner.#{name}" : name

      def matching(weights, gradients)
        return gradients if !gradients.empty? && gradients.each_key.all? { |name| weights.key?(name) }

        raise ArgumentError, "gradients for #{gradients.keys.first(5)} don't fit the weights #{weights.keys.first(5)}"
      end
    end

    # Each with its name in Rust and its default rate, which is PyTorch's.
    {
      SGD: [:Sgd, 1e-3], Adam: [:Adam, 1e-3], AdamW: [:AdamW, 1e-3], Adamax: [:Adamax, 2e-3],
      RMSprop: [:RmsProp, 1e-2], Adagrad: [:Adagrad, 1e-2], Adadelta: [:Adadelta, 1.0],
      Adafactor: [:Adafactor, 1e-2], Lion: [:Lion, 1e-4], Muon: [:Muon, 1e-3]
    }.each do |name, (rule, rate)|
      const_set(name, Class.new(Optimizer)).tap { _1.const_set(:RULE, rule) }.const_set(:LEARNING_RATE, rate)
    end
  end
end
