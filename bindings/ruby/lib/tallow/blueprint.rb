# frozen_string_literal: true

module Tallow
  # How to make the native half of a layer or an optimizer, which holds no tensors. All copies of one share it.
  class Blueprint
    attr_reader :function, :arguments

    def initialize(function, arguments)
      @function = function
      @arguments = arguments
    end

    # Makes the native half from +origin+, and gives its tensors by name.
    def build(origin)
      @handle, tensors = Native.public_send(function, origin, *arguments)
      tensors.to_h
    end

    # The native half. Marshal leaves it behind, so the block may be asked for an origin.
    def handle
      build(yield) unless @handle
      @handle
    end

    def marshal_dump = [function, arguments]
    def marshal_load(fields) = initialize(*fields)
  end
  private_constant :Blueprint
end
