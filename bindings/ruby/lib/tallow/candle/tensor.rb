# frozen_string_literal: true

require_relative "strides"

# Tensors, their dtypes and the functions of them.
module Candle
  # The type of a tensor's elements. It prints as F32, and equals :f32.
  class DType
    def initialize(name)
      @name = name.to_sym.downcase
    end

    def to_sym = @name
    def to_s = @name.to_s.upcase
    alias inspect to_s

    def ==(other) = (other.is_a?(DType) || other.is_a?(Symbol)) && @name == other.to_sym
    def eql?(other) = other.is_a?(DType) && self == other
    def hash = @name.hash
  end

  # A Tallow::Tensor with candle's methods.
  class Tensor
    include Enumerable

    class << self
      def new(array, dtype = nil, device: nil)
        from_tallow(Tallow::Tensor.new(array, symbol(dtype), device: Device.from(device).to_tallow))
      end

      %i[ones zeros rand randn].each do |name|
        define_method(name) do |shape, device: nil|
          from_tallow(Tallow::Tensor.public_send(name, shape, device: Device.from(device).to_tallow))
        end
      end

      def cat(tensors, dim = 0) = from_tallow(Tallow::Tensor.cat(tensors.map { unwrap(_1) }, axis: dim))
      def stack(tensors, dim = 0) = from_tallow(Tallow::Tensor.stack(tensors.map { unwrap(_1) }, axis: dim))

      def from_tallow(tensor, stride = nil) = allocate.tap { _1.send(:initialize, tensor, stride) }

      def unwrap(tensor)
        tensor.is_a?(Tensor) ? tensor.to_tallow : raise(TypeError, "expected a Candle::Tensor, not #{tensor.class}")
      end

      def symbol(dtype) = dtype.is_a?(DType) ? dtype.to_sym : dtype
    end

    def initialize(tensor, stride)
      @tensor = tensor
      @stride = stride
    end

    def to_tallow = @tensor
    def shape = @tensor.shape
    def stride = @stride&.dup || Strides.row_major(shape)
    def rank = @tensor.rank
    def elem_count = @tensor.size
    def dtype = DType.new(@tensor.dtype)
    def device = Device.of(@tensor)
    def is_contiguous = Strides.row_major?(shape, stride)
    def is_fortran_contiguous = Strides.row_major?(shape.reverse, stride.reverse)

    def values = @tensor.cast(:f64).values
    def values_f32 = dtype == :f32 ? values : raise(Tallow::DTypeError, "values_f32 needs an F32 tensor, not #{dtype}")
    def item = rank.zero? ? values.first : raise(Tallow::ShapeError, "item needs a scalar, not rank #{rank}")
    def to_f = scalar.to_f
    def to_i = scalar.to_i

    def each(&block)
      return to_enum unless block

      rank < 2 ? values.each(&block) : shape.first.times { |index| yield get(index) }
      self
    end

    def to_s
      elements = @tensor.to_s.gsub(/(?<=\d)\.0(?!\d)/, ".")
      "#{rank.zero? ? "[#{elements}]" : elements}\nTensor[#{shape}, #{@tensor.dtype}]"
    end
    alias inspect to_s

    {
      sin: :sin, cos: :cos, log: :log, exp: :exp, sqrt: :sqrt, sqr: :square, recip: :reciprocal, silu: :silu
    }.each { |name, op| define_method(name) { wrap(@tensor.public_send(op)) } }

    { add: :+, sub: :-, mul: :* }.each do |op, operator|
      define_method(:"broadcast_#{op}") { |other| wrap(@tensor.public_send(op, Tensor.unwrap(other))) }
      define_method(operator) { |other| wrap(@tensor.public_send(op, of_same_shape(other, op))) }
    end

    %i[eq ne lt gt ge le].each do |op|
      define_method(op) { |other| wrap(@tensor.public_send(op, operand(other)).cast(:u8)) }
    end

    def /(other) = wrap(quotient(operand(other)))
    def broadcast_div(other) = wrap(quotient(Tensor.unwrap(other)))
    def powf(exponent) = same_dtype(@tensor**exponent)
    def matmul(other) = wrap(@tensor.matmul(Tensor.unwrap(other)))
    def softmax(dim = -1) = wrap(@tensor.softmax(axis: dim))
    def where_cond(on_true, on_false) = wrap(@tensor.ne(0).select(Tensor.unwrap(on_true), Tensor.unwrap(on_false)))

    def sum(dim = 0) = same_dtype(@tensor.sum(axis: dim || 0))
    def mean(dim = 0) = same_dtype(@tensor.mean(axis: dim || 0))
    def sum_all = same_dtype(@tensor.sum)
    def mean_all = same_dtype(@tensor.mean)
    def max_keepdim(dim) = wrap(@tensor.max(axis: dim, keepdims: true))
    def min_keepdim(dim) = wrap(@tensor.min(axis: dim, keepdims: true))
    def argmax_keepdim(dim) = wrap(@tensor.argmax(axis: dim, keepdims: true).cast(:u32))
    def argmin_keepdim(dim) = wrap(@tensor.argmin(axis: dim, keepdims: true).cast(:u32))

    # Computed at once, as red-candle reports a bad index at the call.
    def index_select(ids, dim) = wrap(@tensor.take(Tensor.unwrap(ids), axis: dim).eval)
    def get(index) = wrap(@tensor.get(0, index))
    alias [] get

    def reshape(shape) = wrap(@tensor.reshape(shape))
    def flatten_all = wrap(@tensor.reshape(elem_count))
    def flatten_from(dim) = wrap(@tensor.flatten(axis(dim)..))
    def flatten_to(dim) = wrap(@tensor.flatten(0..axis(dim)))
    def contiguous = is_contiguous ? self : wrap(@tensor.contiguous)

    def narrow(dim, start, length) = wrap(@tensor.narrow(dim, start, length), stride)
    def t = rank < 2 ? raise(Tallow::ShapeError, "t needs two axes, but the shape is #{shape}") : transpose(-2, -1)
    def broadcast_as(wider) = @tensor.broadcast_to(wider).then { wrap(_1, Strides.broadcast(shape, stride, _1.shape)) }
    def broadcast_left(sizes) = broadcast_as([*sizes, *shape])

    def transpose(first, second)
      swapped = @tensor.transpose(first, second)
      wrap(swapped, stride.tap { |all| all[first], all[second] = all[second], all[first] })
    end

    # An axis that is longer than 1 stays.
    def squeeze(dim) = @tensor.dim(dim) == 1 ? wrap(@tensor.squeeze(dim), stride.tap { _1.delete_at(dim) }) : self

    def unsqueeze(dim)
      wider = @tensor.unsqueeze(dim)
      place = dim % wider.rank
      wrap(wider, (stride.insert(place, stride[place] || 1) unless is_contiguous))
    end

    def detach = wrap(@tensor.stop_gradient, @stride)
    def copy = wrap(@tensor, @stride)
    def to_dtype(dtype) = self.dtype == dtype ? self : wrap(@tensor.cast(Tensor.symbol(dtype)))
    def to_device(device) = wrap(@tensor.to_device(Device.from(device).to_tallow), @stride)
    def quantize(ggml_dtype) = QTensor.new(@tensor.quantize(ggml_dtype.to_s.sub(/(?<=\d)k\z/i, "_k")))

    private

    def wrap(tensor, stride = nil) = Tensor.from_tallow(tensor, stride)
    def same_dtype(tensor) = wrap(tensor.cast(@tensor.dtype))
    def operand(other) = other.is_a?(Numeric) ? other : Tensor.unwrap(other)
    def axis(dim) = @tensor.dim(dim) && (dim % rank)
    def scalar = rank.zero? ? @tensor : raise(ArgumentError, "only a scalar is a number, and this has rank #{rank}")

    def of_same_shape(other, name)
      tensor = Tensor.unwrap(other)
      return tensor if tensor.shape == shape

      raise Tallow::ShapeError, "shape mismatch in #{name}: #{shape} and #{tensor.shape}; broadcast_#{name} broadcasts"
    end

    # Between integers it is an integer, rounded towards zero.
    def quotient(divisor)
      if @tensor.dtype.match?(/f\d/) || !divisor.is_a?(Tallow::Tensor) || divisor.dtype.match?(/f\d/)
        return @tensor / divisor
      end

      @tensor.abs.floor_divide(divisor.abs) * @tensor.sign * divisor.sign
    end
  end

  # A quantized tensor. It is made of a Tallow::QTensor, which Tallow.load gives, or by Tensor#quantize.
  class QTensor
    def initialize(quantized)
      raise TypeError, "expected a Tallow::QTensor, not #{quantized.class}" unless quantized.is_a?(Tallow::QTensor)

      @quantized = quantized
    end

    def to_tallow = @quantized
    def ggml_dtype = @quantized.qtype.to_s.upcase.sub(/_K\z/, "K")
    def rank = @quantized.rank
    def shape = @quantized.shape.dup
    def dequantize = Tensor.from_tallow(@quantized.dequantize)
    def to_s = "QTensor[#{shape}; #{ggml_dtype}]"
    alias inspect to_s
  end

  [self, Utils].each do |owner|
    owner.define_singleton_method(:softmax) { |tensor, dim = -1| tensor.softmax(dim) }
    owner.define_singleton_method(:silu) { |tensor| tensor.silu } # rubocop:disable Style/SymbolProc
  end
end
