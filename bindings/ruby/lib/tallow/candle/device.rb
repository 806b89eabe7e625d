# frozen_string_literal: true

module Candle
  # Where tensors are computed: "cpu", "cuda" or "metal".
  class Device
    NAMES_IN_TALLOW = { "cpu" => :cpu, "cuda" => :cuda, "metal" => :gpu }.freeze
    private_constant :NAMES_IN_TALLOW

    class << self
      def cpu = new("cpu")
      def cuda = new("cuda")
      def metal = new("metal")
      def best = new(available_devices.last)
      alias default best

      def available_devices
        @available_devices ||= ["cpu", *("cuda" if Tallow.cuda_is_available), *("metal" if metal?)]
        @available_devices.dup
      end

      # The device that a +device+ argument stands for.
      def from(device)
        case device
        when nil then best
        when Device then device
        when String then new(device)
        else raise TypeError, "a device is a Candle::Device or a String, not #{device.class}"
        end
      end

      def of(tensor) = new(NAMES_IN_TALLOW.key(tensor.device[/\A\w+/].to_sym) || "cpu")

      private

      def metal? = RUBY_PLATFORM.include?("darwin") && Tallow.devices.include?(:"gpu:0")
    end

    def initialize(name)
      raise ArgumentError, "invalid device #{name.inspect}" unless NAMES_IN_TALLOW.key?(name)
      unless Device.available_devices.include?(name)
        raise Tallow::DeviceError, "#{name == "cuda" ? "CUDA" : "Metal"} support is not available"
      end

      @name = -name
    end

    def to_tallow = NAMES_IN_TALLOW.fetch(@name)
    def to_s = @name.dup
    alias inspect to_s

    def ==(other) = other.is_a?(Device) && to_s == other.to_s
    alias eql? ==
    def hash = @name.hash
  end

  # An older way to choose a device.
  module DeviceUtils
    def self.best_device = Device.best
  end
end
