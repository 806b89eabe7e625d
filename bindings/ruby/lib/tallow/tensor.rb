# frozen_string_literal: true

require_relative "tensor/creation"
require_relative "tensor/indexing"

module Tallow
  # An immutable n-dimensional array, which is computed when it is read. Its ops come from the extension's tables.
  class Tensor
    include Enumerable

    {
      :+ => :add, :- => :sub, :* => :mul, :/ => :div, :% => :remainder, :** => :pow, :-@ => :neg,
      :< => :lt, :<= => :le, :> => :gt, :>= => :ge, :~ => :bitwise_not,
      :& => :bitwise_and, :| => :bitwise_or, :^ => :bitwise_xor, :<< => :left_shift, :>> => :right_shift,
      :ndim => :rank, :numel => :size, :to_dtype => :cast
    }.each { |name, op| alias_method name, op }

    # Enumerable has these names too, and keeps them for calls with a block.
    %i[sum max min sort select partition chunk].each do |name|
      op = instance_method(name)
      remove_method name
      define_method(name) do |*arguments, **options, &block|
        block ? super(*arguments, &block) : op.bind_call(self, *arguments, **options)
      end
    end

    # With a lone integer it is Enumerable's too.
    prepend(Module.new do
      def take(*arguments, **options) = options.empty? && (arguments in [Integer]) ? first(*arguments) : super
    end)

    # Yields the numbers of a vector or a scalar, and otherwise the tensors along the first axis.
    def each(&block)
      return to_enum { rank.zero? ? 1 : dim(0) } unless block

      rank < 2 ? values.each(&block) : dim(0).times { |index| yield get(0, index) }
      self
    end

    # Lets a number stand on the left of an operator.
    def coerce(number) = [Native.meeting(number, dtype), self]
    def +@ = self

    # Whether the shapes and all elements are equal. #eq compares element by element.
    def ==(other) = other.is_a?(Tensor) && shape == other.shape && array_equal(other).item

    def to_f = number.to_f
    def to_i = number.to_i
    def to_json(*options) = (rank.zero? ? item : to_a).to_json(*options)
    def encode_with(coder) = coder.represent_object(nil, rank.zero? ? item : to_a)

    # Computes it now.
    def eval = Tallow.eval(self)

    # It never changes, so it is its own copy.
    def dup = self
    def clone(freeze: nil) = freeze ? self.freeze : self

    # The values, with the middle of a large tensor left out.
    def to_s = Native.display(self)

    def inspect
      heading = "#{self.class} #{dtype}#{Native.describe_shape(self)}#{" on #{device}" unless device == :cpu}"
      if is_symbolic
        "#<#{heading} traced>"
      else
        "#<#{heading}#{rank > 1 ? "\n" : " "}#{self}>"
      end
    rescue Error => e
      "#<#{heading} failed: #{e.message}>"
    end

    def _dump(_depth) = Marshal.dump([dtype, shape, is_frozen, to_bytes])

    def self._load(data)
      dtype, shape, is_frozen, bytes = Marshal.load(data) # rubocop:disable Security/MarshalLoad
      from_bytes(bytes, dtype, shape).frozen(is_frozen)
    end

    private

    def number = (dtype == :bool ? cast(:u8) : self).item
  end
end
