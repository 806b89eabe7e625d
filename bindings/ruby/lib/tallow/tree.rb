# frozen_string_literal: true

module Tallow
  # Structures of tensors: arrays, hashes, structs, layers and optimizers, nested in any way.
  #
  # Whatever else a tree holds is a setting, which transforms pass through. A tensor's name is the path to it,
  # joined by dots.
  module Tree
    # Makes a class a part of trees. Its parts are its instance variables.
    module Node
      def self.included(base) = base.extend(ClassMethods)

      # Makes an object of parts without running +initialize+.
      module ClassMethods
        def from_tree(parts)
          allocate.tap { |node| parts.each { |name, part| node.instance_variable_set(:"@#{name}", part) } }
        end
      end

      def to_tree = instance_variables.to_h { |name| [name[1..].to_sym, instance_variable_get(name)] }
    end

    # Data came with Ruby 3.2.
    RECORDS = [Struct, *(Data if RUBY_VERSION >= "3.2")].freeze
    private_constant :RECORDS

    class << self
      # The tensors, and an outline of the rest from which #unflatten makes the tree again.
      def flatten(tree)
        leaves = []
        [leaves, outline(tree, leaves)]
      end

      def unflatten(outline, leaves) = refill(outline, leaves.dup)
      def leaves(tree) = flatten(tree).first

      # Every tensor by its name. A quantized one counts as one.
      def named(tree)
        found = {}
        walk(tree, "") do |name, weight|
          raise ArgumentError, "two tensors are named #{name.inspect}" if found.key?(name)

          found[name] = weight
        end
        found
      end

      # A copy with each tensor replaced by the block's result. The block also gets the tensor of that name in each
      # of +others+, or nil.
      def map(tree, *others)
        others = others.map { |other| named(other) }
        replace(tree) { |part, name| yield(part, *others.map { |other| other[name] }) if part.is_a?(Tensor) }
      end

      # A copy in which the block may replace any part, given with its name. Where it answers nil, it is asked about
      # the parts of that part.
      def replace(tree, name = "", &block)
        replacement = yield(tree, name)
        return replacement if replacement

        parts = parts_of(tree) or return tree
        assemble(tree.class, parts.to_h { |key, part| [key, replace(part, join(name, key), &block)] })
      end

      # A value for each tensor, from a pattern whose arrays and hashes follow the top of the tree.
      def spread(pattern, tree)
        return Array.new(leaves(tree).length, pattern) unless pattern.is_a?(Array) || pattern.is_a?(Hash)

        patterns = parts_of(pattern)
        parts = parts_of(tree)
        unless parts && (patterns.keys - parts.keys).empty? && (pattern.is_a?(Hash) || patterns.size == parts.size)
          raise ArgumentError, "#{pattern.inspect} doesn't have an item for each part of its #{tree.class}"
        end

        parts.flat_map { |key, part| spread(patterns[key], part) }
      end

      private

      def parts_of(tree)
        case tree
        when Array then tree.each_with_index.to_h { |part, index| [index, part] }
        when Node then tree.to_tree
        when Hash, *RECORDS then tree.to_h
        end
      end

      def assemble(kind, parts)
        return parts.values if kind <= Array
        return kind.from_tree(parts) if kind <= Node
        return kind[parts] if kind <= Hash
        return kind.allocate.tap { Data.instance_method(:initialize).bind_call(_1, **parts) } unless kind <= Struct

        kind.allocate.tap { |struct| parts.each { |member, part| struct[member] = part } }
      end

      # Outlines are plain arrays, so that they can be the keys of a hash.
      def outline(tree, leaves)
        case tree
        when Tensor then (leaves << tree) && :tensor
        when Array then [Array, nil, tree.map { |part| outline(part, leaves) }]
        when String then [nil, -tree]
        else
          parts = parts_of(tree)
          parts ? [tree.class, parts.keys, parts.values.map! { |part| outline(part, leaves) }] : [nil, tree]
        end
      end

      def refill(outline, leaves)
        return leaves.shift if outline == :tensor

        kind, keys, parts = outline
        return keys unless kind

        parts = parts.map { |part| refill(part, leaves) }
        keys ? assemble(kind, keys.zip(parts).to_h) : parts
      end

      def walk(tree, name, &block)
        return yield(name, tree) if tree.is_a?(Tensor) || tree.is_a?(QTensor)

        parts_of(tree)&.each { |key, part| walk(part, join(name, key), &block) }
      end

      # The key nil adds nothing to a name.
      def join(name, key) = name.empty? || key.nil? ? "#{name}#{key}" : "#{name}.#{key}"
    end
  end
end
