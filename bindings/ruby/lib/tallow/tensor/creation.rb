# frozen_string_literal: true

module Tallow
  # Making tensors. A shape is an array or the sizes one by one, and a dtype may follow it without its keyword.
  class Tensor
    class << self
      # A tensor of a number, or of flat or nested arrays.
      def new(data, unnamed = nil, dtype: unnamed, device: nil) = Native.tensor(data, dtype || :f32, device)

      # A tensor of packed elements, as #to_bytes and Array#pack give them. Without a shape it is flat.
      def from_bytes(bytes, unnamed_dtype = :f32, unnamed_shape = nil, dtype: unnamed_dtype, shape: unnamed_shape,
                     device: nil)
        Native.from_bytes(bytes, dtype, device).then { |flat| shape ? flat.reshape(shape) : flat }
      end

      def zeros(*shape, dtype: unnamed_dtype(shape), device: nil) = Native.zeros(*shape, dtype: dtype || :f32, device:)
      def ones(*shape, dtype: unnamed_dtype(shape), device: nil) = Native.ones(*shape, dtype: dtype || :f32, device:)

      # Uniform from 0 up to 1.
      def rand(*shape, dtype: unnamed_dtype(shape), device: nil, key: Key.new)
        on(device, key).uniform(*shape, dtype: dtype || :f32)
      end

      # Standard normal.
      def randn(*shape, dtype: unnamed_dtype(shape), device: nil, key: Key.new)
        on(device, key).normal(*shape, dtype: dtype || :f32)
      end

      # From +start+ up to +stop+, or from 0 up to a lone bound. Integers give i64, and other numbers f32.
      def arange(start, stop = nil, unnamed = 1, step: unnamed, dtype: nil, device: nil)
        Native.range(*(stop ? [start, stop] : [0, start]), step, dtype).to_device(device)
      end

      alias range arange
      alias cat concat

      def meshgrid(*lists) = lists.each_with_index.map { |list, axis| Native.meshgrid_axis(list, lists, axis) }
      def broadcast_arrays(*tensors) = tensors.map { |tensor| Native.broadcast_with(tensor, tensors) }

      private

      def unnamed_dtype(shape) = (shape.pop if shape.last in Symbol | nil)
      def on(device, key) = device ? Key.new(key.state.to_device(device)) : key
    end
  end
end
