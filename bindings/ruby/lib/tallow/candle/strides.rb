# frozen_string_literal: true

module Candle
  # The strides that candle would give a tensor. Tallow chooses its own when it computes one.
  module Strides
    module_function

    def row_major(shape) = shape.each_index.map { |axis| shape.drop(axis + 1).inject(1, :*) }

    def row_major?(shape, strides)
      shape.zip(strides, row_major(shape)).all? { |size, stride, dense| size <= 1 || stride == dense }
    end

    def broadcast(shape, strides, wider)
      added = wider.length - shape.length
      ([0] * added) + strides.each_with_index.map { |stride, axis| shape[axis] == wider[added + axis] ? stride : 0 }
    end
  end
  private_constant :Strides
end
