# frozen_string_literal: true

module Tallow
  # The tensors of a tree, by the names that a graph's inputs and outputs have.
  module Ports
    class << self
      def inputs(arguments) = named(arguments.length == 1 ? arguments.first : arguments, "input")
      def outputs(result) = named(result, "output")

      private

      def named(tree, lone_name)
        Tree.named(tree).to_h { |name, it| [name.empty? ? lone_name : name, it.is_a?(QTensor) ? it.blocks : it] }
      end
    end
  end
  private_constant :Ports

  # An exported function with its weights. It runs without the code that made it, from Ruby, Rust or the shell, and
  # can be differentiated and mapped.
  class Graph
    # Each is a hash of +name+, +dtype+ and +shape+, in which a dynamic axis is a string.
    attr_reader :inputs, :outputs

    def initialize(handle)
      @handle = handle
      @inputs, @outputs = Native.ports(handle).map do |ports|
        ports.map { |name, dtype, sizes| { name:, dtype:, shape: sizes.map { Integer(_1, exception: false) || _1 } } }
      end
    end

    # Takes what the block took, or the tensors in the order of #inputs. Gives tensors nested as the block's were,
    # with symbols for keys.
    def call(*arguments)
      results = Native.call_exported(@handle, in_order(arguments))
      names = outputs.map { |port| port[:name] }
      names == ["output"] ? results.first : nest(names.map { |name| name.split(".") }.zip(results))
    end

    def to_proc = method(:call).to_proc

    def save(path)
      Native.save_graph(path, @handle)
      self
    end

    def inspect = "#<#{self.class} (#{describe(inputs)}) -> (#{describe(outputs)})>"

    private

    def in_order(arguments)
      given = Ports.inputs(arguments)
      names = inputs.map { |port| port[:name] }
      return given.values_at(*names) if given.keys.sort == names.sort
      return arguments if arguments.all?(Tensor)

      raise ArgumentError, "the graph takes the tensors #{names}, not #{given.keys}"
    end

    def nest(entries)
      return entries.first.last if entries.length == 1 && entries.first.first.empty?

      parts = entries.group_by { |path, _| path.first.to_s }
                     .transform_values { |group| nest(group.map { |path, tensor| [path.drop(1), tensor] }) }
      places = Array.new(parts.length, &:to_s)
      places.sort == parts.keys.sort ? parts.values_at(*places) : parts.transform_keys(&:to_sym)
    end

    def describe(ports) = ports.map { "#{_1[:name]}: #{_1[:dtype]}[#{_1[:shape].join(", ")}]" }.join(", ")
  end
end
