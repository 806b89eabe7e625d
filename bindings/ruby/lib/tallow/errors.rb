# frozen_string_literal: true

module Tallow
  # What Tallow raises, apart from Ruby's own ArgumentError and TypeError.
  class Error < RuntimeError; end

  # Shapes or axes that don't fit the op.
  class ShapeError < Error; end

  # A dtype that the op doesn't take, or a number that doesn't fit one.
  class DTypeError < Error; end

  # An index out of range.
  class IndexError < Error; end

  # Any other input that can't be right.
  class InputError < Error; end

  # A file, model or tensor that isn't there.
  class NotFoundError < Error; end

  # A file that is damaged, or isn't what it claims to be.
  class FormatError < Error; end

  # A valid request for something that Tallow, or this build of it, doesn't do.
  class UnsupportedError < Error; end

  # The operating system refused a read or a write.
  class FileError < Error; end

  # A download failed.
  class NetworkError < Error; end

  # A GPU is missing or has failed, or the gem was built without its feature.
  class DeviceError < Error; end

  # A buffer could not be allocated.
  class OutOfMemoryError < Error; end

  # A derivative is missing, or a traced tensor was read or has escaped.
  class TransformError < Error; end

  # Generated text ran out of tokens before it matched its schema or pattern.
  class IncompleteError < Error; end

  # A bug in Tallow. The process can go on.
  class InternalError < Error; end
end
