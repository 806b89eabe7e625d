# frozen_string_literal: true

require_relative "trace"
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
end
