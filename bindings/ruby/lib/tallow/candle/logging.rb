# frozen_string_literal: true

# Where warnings go.
module Candle
  # The settings that Candle.configure_logging yields.
  class LoggerConfig
    FORMATS = {
      simple: ->(_, _, _, message) { "#{message}\n" },
      detailed: ->(level, time, _, message) { "[#{time.strftime("%F %T")}] #{level}: #{message}\n" },
      json: lambda do |level, time, program, message|
        "#{JSON.generate({ timestamp: time.strftime("%FT%T%:z"), level:, message:, program: })}\n"
      end
    }.freeze
    private_constant :FORMATS

    attr_accessor :level, :output, :formatter

    def initialize
      @level = :warn
      @output = $stderr
      @formatter = :simple
    end

    { verbose!: :debug, info!: :info, quiet!: :warn, silent!: :error }.each do |name, level|
      define_method(name) { self.level = level }
    end

    def log_to_stdout! = self.output = $stdout
    def log_to_file!(path) = self.output = path
    def disable! = self.output = File::NULL

    def build_logger
      require "logger"
      Logger.new(output, level:, formatter: FORMATS.fetch(formatter, FORMATS[:simple]))
    end
  end

  class << self
    attr_writer :logger

    def logger = @logger || configure_logging { |config| config.verbose! if ENV.key?("CANDLE_VERBOSE") }
    def configure_logging = self.logger = LoggerConfig.new.tap { |config| yield config if block_given? }.build_logger
  end
end
