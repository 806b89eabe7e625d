# frozen_string_literal: true

require_relative "compiled"
require_relative "graph"

# Each transform takes a block, or anything that has +call+, and returns a callable over trees of tensors.
module Tallow
  class << self
    # The gradient of the block's loss by its first argument, or by those that +argnums+ lists.
    def grad(function = nil, argnums: 0, &block)
      both = value_and_grad(function, argnums: argnums, &block)
      ->(*arguments, **keywords) { both.call(*arguments, **keywords).last }
    end

    # What the block returns, and the gradient. The loss is its first tensor, so it may return more.
    def value_and_grad(function = nil, argnums: 0, &block)
      transform(function, block) do |called, arguments|
        trace = Trace.by(argnums, called, arguments)
        outputs, gradients = Native.value_and_grad(trace.inputs, trace.to_proc)
        [trace.output(outputs), trace.input(gradients)]
      end
    end

    # Called with the arguments and then a tangent for each, it gives the block's result and the tangent of that.
    def jvp(function = nil, &block)
      function = callable(function, block)
      lambda do |*arguments|
        raise ArgumentError, "jvp takes the arguments and then a tangent for each" if arguments.length.odd?

        count = arguments.length / 2
        trace = Trace.by([*0...count], function, arguments.first(count))
        tangents = Trace.derivatives(trace.input(trace.inputs), arguments.last(count).map { |it| Trace.lift(it) })
        Native.jvp(trace.inputs, tangents, trace.to_proc).map { |outputs| trace.output(outputs) }
      end
    end

    # The block's result, and a callable from cotangents of that to cotangents of the arguments.
    def vjp(function = nil, &block)
      transform(function, block) do |called, arguments|
        trace = Trace.by(arguments.length == 1 ? 0 : [*0...arguments.length], called, arguments)
        outputs, pullback = Native.vjp(trace.inputs, trace.to_proc)
        result = trace.output(outputs)
        [result, ->(given) { trace.input(Native.pull_back(pullback, outputs, Trace.derivatives(result, given))) }]
      end
    end

    # The block, which takes one example, over a batch. Axes are an integer, nil for no axis, or an array or hash of
    # those for the parts of a tree. The arguments together are one array.
    def vmap(function = nil, in_axes: 0, out_axes: 0, &block)
      transform(function, block) do |called, arguments|
        Trace.new(arguments) { |examples| called.call(*examples) }.batch(in_axes, out_axes)
      end
    end

    # For each tensor that the block returns, the derivatives of its elements by those of the argument.
    def jacobian(function = nil, argnums: 0, &block)
      transform(function, block) do |called, arguments|
        trace = Trace.by(argnums, called, arguments)
        trace.output(Native.jacobian(trace.inputs, trace.to_proc).map { |rows| trace.input(rows) })
      end
    end

    def hessian(function = nil, argnums: 0, &block) = jacobian(grad(function, argnums: argnums, &block), argnums:)

    # The block, with its intermediate values computed again in the backward pass instead of kept.
    def checkpoint(function = nil, &block)
      transform(function, block) do |called, arguments|
        trace = Trace.new(arguments) { |tracers| called.call(*tracers) }
        trace.output(Native.checkpoint(trace.inputs, trace.to_proc))
      end
    end

    # The block as an optimised plan. See Compiled.
    def compile(function = nil, dynamic_axes: nil, &block) = Compiled.new(callable(function, block), dynamic_axes)

    # A callable that makes a Graph of the block from example arguments.
    def export(function = nil, dynamic_axes: nil, &block) = compile(function, dynamic_axes:, &block).method(:export)

    # The Graph that was saved at +path+.
    def import(path) = Graph.new(Native.load_graph(path))

    private

    def transform(function, block)
      function = callable(function, block)
      ->(*arguments, **keywords) { yield(*Trace.positional(function, arguments, keywords)) }
    end

    def callable(function, block)
      raise ArgumentError, "a transform takes either a block or a callable" unless function.nil? ^ block.nil?
      raise TypeError, "#{function.class} has no method call" unless (function || block).respond_to?(:call)

      function || block
    end
  end

  # One run of a function of trees as a function of lists of tensors, which is what the extension transforms.
  class Trace
    attr_reader :inputs

    # Of the arguments at +argnums+ alone. The others are constants.
    def self.by(argnums, function, arguments)
      places = Array(argnums)
      chosen = places.map { |place| lift(arguments.fetch(place) { raise ArgumentError, "no argument #{place}" }) }
      raise ArgumentError, "the argument to differentiate by holds no tensor" if Tree.leaves(chosen).empty?

      new(argnums.is_a?(Array) ? chosen : chosen.first) do |tracers|
        traced = places.zip(argnums.is_a?(Array) ? tracers : [tracers])
        function.call(*traced.each_with_object(arguments.dup) { |(place, tracer), all| all[place] = tracer })
      end
    end

    # A function and its arguments, of which any keywords are the last until the function is called.
    def self.positional(function, arguments, keywords)
      return [function, arguments] if keywords.empty?

      [->(*others, last) { function.call(*others, **last) }, [*arguments, keywords]]
    end

    def self.lift(argument) = argument.is_a?(Numeric) ? Tensor.new(argument) : argument

    # The tensor of +given+ for each tensor of +primals+, by name. One that is left out stands for zeros.
    def self.derivatives(primals, given)
      given = Tree.named(lift(given))
      names = Tree.named(primals).keys
      raise ArgumentError, "the derivatives hold no tensor" if given.empty?
      raise ArgumentError, "derivatives for #{given.keys} don't fit #{names}" unless (given.keys - names).empty?

      given.values_at(*names)
    end

    def initialize(argument, &function)
      @argument = argument
      @inputs, @input_outline = Tree.flatten(argument)
      @function = function
    end

    def input(leaves) = Tree.unflatten(@input_outline, leaves)
    def output(leaves) = Tree.unflatten(@output_outline, leaves)

    def to_proc
      lambda do |tracers|
        outputs, @output_outline = Tree.flatten(@function.call(input(tracers)))
        outputs
      end
    end

    def batch(in_axes, out_axes)
      axes = nil
      sorted = lambda do |examples|
        outputs = to_proc.call(examples)
        axes = Tree.spread(out_axes, output(outputs))
        outputs.partition.with_index { |_, place| axes[place] }
      end
      mapped, shared = Native.vmap(inputs, Tree.spread(in_axes, @argument), sorted)
      output(axes.map { |axis| axis ? mapped.shift.moveaxis(0, axis) : shared.shift })
    end
  end
  private_constant :Trace
end
