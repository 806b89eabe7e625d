# frozen_string_literal: true

# What this build can do.
module Candle
  # What the library can use. Tallow has its own kernels in place of Accelerate and MKL.
  module Utils
    module_function

    def cuda_is_available = Tallow.cuda_is_available
    def get_num_threads = Tallow.threads
    def has_accelerate = false
    def has_mkl = false
  end

  def self.build_info
    found = %w[cuda metal mkl accelerate cudnn].to_h { ["#{_1}_available", Device.available_devices.include?(_1)] }
    { "default_device" => Device.best.to_s, **found }
  end

  # Candle.build_info, a question at a time.
  module BuildInfo
    %w[cuda metal mkl accelerate cudnn].each do |name|
      define_singleton_method(:"#{name}_available?") { Candle.build_info.fetch("#{name}_available") }
    end

    def self.summary
      backends = Device.available_devices.reverse.map { |name| name == "metal" ? "Metal" : name.upcase }
      Candle.build_info.transform_keys(&:to_sym).merge(available_backends: backends)
    end
  end
end
