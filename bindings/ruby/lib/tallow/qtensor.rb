# frozen_string_literal: true

module Tallow
  # A tensor in one of GGML's quantized types. Tallow.load and Tensor#quantize make them.
  class QTensor
    include Tree::Node

    # A gradient has nothing in its place.
    def self.from_tree(parts) = parts[nil] && super(blocks: parts[nil], qtype: parts[:qtype], shape: parts[:shape])

    attr_reader :blocks, :qtype, :shape

    # +blocks+ are the encoded bytes, as a u8 tensor.
    def initialize(blocks, qtype, shape)
      @blocks = blocks
      @qtype = qtype
      @shape = shape.dup.freeze
      @qtype = Native.check_quantized(self)
    end

    def to_tree = { nil => blocks, qtype: qtype, shape: shape }
    def rank = shape.length
    def device = blocks.device
    def to_device(device) = QTensor.new(blocks.to_device(device), qtype, shape)
    def inspect = "#<#{self.class} #{qtype}#{shape}>"
    alias to_s inspect
  end
end
