# frozen_string_literal: true

module Tallow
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
