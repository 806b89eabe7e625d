# frozen_string_literal: true

require_relative "../tallow"

# red-candle's interface on Tallow. docs/red-candle.md lists what differs.
module Candle
  # The release of red-candle that this follows.
  VERSION = "1.8.1"

  # Prints an object by those of its +fields+ that are set.
  module Described
    def inspect = "#<#{self.class} #{fields.compact.map { |pair| pair.join("=") }.join(" ")}>"
    def to_s = inspect
  end
  private_constant :Described

  # What the classes of models share.
  module Pretrained
    include Described

    attr_reader :model_id, :device, :tokenizer

    def options = { "model_id" => model_id, "device" => device.to_s }

    private

    def identify(model_id, device)
      @model_id = model_id.to_s
      @device = Device.from(device)
      @remembered = {}
    end

    # Not in an instance variable of its own, since a model that threads share is often frozen.
    def remember(name) = @remembered.fetch(name) { @remembered[name] = yield }

    def fields = { model: model_id, **details }
    def details = { device: device }
  end
  private_constant :Pretrained
end

require_relative "candle/device"
require_relative "candle/build_info"
require_relative "candle/logging"
require_relative "candle/tensor"
require_relative "candle/tokenizer"
require_relative "candle/embedding_model"
require_relative "candle/reranker"
require_relative "candle/ner"
require_relative "candle/recognizers"
require_relative "candle/generation_config"
require_relative "candle/tools"
require_relative "candle/llm"
require_relative "candle/agent"
