# frozen_string_literal: true

module Tallow
  # A block that is traced once and then replayed as an optimised plan, without the GVL. Threads can share it.
  #
  # It is traced again for arguments with other shapes, dtypes or settings, and plain numbers are settings. What it
  # captures is a constant.
  class Compiled
    # The extension's function for one outline of the arguments, and the outlines of the results that it has given.
    Variant = Struct.new(:function, :forms)
    MAX_VARIANTS = 32
    private_constant :Variant, :MAX_VARIANTS

    # +dynamic_axes+ names axes that may have any size: <tt>{ batch: 0 }</tt> for every tensor, or an array with
    # such a hash, or nil, for each argument.
    def initialize(function, dynamic_axes)
      unless dynamic_axes.nil? || dynamic_axes.is_a?(Hash) || dynamic_axes.is_a?(Array)
        raise TypeError, "dynamic_axes is a hash such as { batch: 0 }, or an array of them"
      end

      @function = function
      @dynamic_axes = dynamic_axes
      @variants = {}
      @counts = { traces: 0 }
    end

    # How many times the block has run.
    def trace_count = @counts[:traces]

    def call(*arguments, **keywords)
      with_variant(arguments, keywords) do |variant, inputs, tracer|
        outputs, form = Native.call_compiled(variant.function, inputs, tracer)
        Tree.unflatten(variant.forms[form], outputs)
      end
    end
    alias [] call

    def to_proc = method(:call).to_proc

    # The steps that a call would run, as text.
    def plan(*arguments, **keywords)
      with_variant(arguments, keywords) { |variant, inputs, tracer| Native.plan(variant.function, inputs, tracer) }
    end

    # The block as a Graph for arguments like these, with what it captures as its weights.
    def export(*arguments, **keywords)
      function, arguments = Trace.positional(@function, arguments, keywords)
      inputs, outline = Tree.flatten(arguments)
      names = Ports.inputs(arguments).keys
      tracer = ->(tracers) { Ports.outputs(trace(function, outline, tracers.values_at(*names))) }
      Graph.new(Native.export(names.zip(inputs).to_h, named_axes(arguments, names), tracer))
    end

    def inspect = "#<#{self.class} traces=#{trace_count}>"

    private

    def with_variant(arguments, keywords)
      function, arguments = Trace.positional(@function, arguments, keywords)
      inputs, outline = Tree.flatten(arguments)
      variant = variant_for([outline, keywords.empty?]) { named_axes(arguments, inputs.each_index.map(&:to_s)) }
      tracer = lambda do |tracers|
        outputs, form = Tree.flatten(trace(function, outline, tracers))
        variant.forms << form if variant.forms.none? { |known| known.eql?(form) }
        [outputs, variant.forms.index { |known| known.eql?(form) }]
      end
      yield variant, inputs, tracer
    end

    def variant_for(key)
      @variants.fetch(key) do
        @variants.shift if @variants.length >= MAX_VARIANTS
        @variants[key] = Variant.new(Native.compile(yield), [])
      end
    end

    def trace(function, outline, tracers)
      @counts[:traces] += 1
      function.call(*Tree.unflatten(outline, tracers))
    end

    # Each tensor's name, with each of its dynamic axes and the name of that.
    def named_axes(arguments, names)
      each_argument = @dynamic_axes.is_a?(Array) ? @dynamic_axes : Array.new(arguments.length, @dynamic_axes)
      raise ArgumentError, "dynamic_axes needs an item for each argument" if each_argument.length != arguments.length

      each_tensor = arguments.zip(each_argument).flat_map { |tree, axes| Array.new(Tree.leaves(tree).length, axes) }
      names.zip(each_tensor).flat_map { |tensor, axes| axes.to_h.map { |name, axis| [tensor, axis, name.to_s] } }
    end
  end
end
