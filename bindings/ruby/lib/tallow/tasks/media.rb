# frozen_string_literal: true

module Tallow
  # Turns speech into text, for recordings of any length.
  class Transcriber < Task
    DEFAULT_MODEL = Native.default_models.fetch("transcriber").freeze

    def initialize(model, device:, quantize: nil)
      super(model, device:)
      @handle = Native.transcriber(model, device, quantize)
    end

    def languages = Native.languages(@handle)

    # A hash of +text+, +language+, +duration+ and +segments+. A block gets each segment as it is heard.
    #
    # +audio+ is a path, an IO, or samples from -1 to 1 as an array or a tensor, at +rate+. The other options are
    # +language+, +translate+, +timestamps+, +beam_size+ and +fallback+.
    def transcribe(audio, **options, &block)
      samples = audio.is_a?(Array) ? Tensor.new(audio) : (audio if audio.is_a?(Tensor))
      listener = block && ->(spoken) { block.call(segment(spoken)) }
      text, language, duration, segments =
        Native.transcribe(@handle, samples ? nil : file(audio), samples, listener, **options)
      { text:, language:, duration:, segments: segments.map { |spoken| segment(spoken) } }
    end

    private

    def segment((start, finish, text, words))
      { start:, end: finish, text:, words: words.map { |from, to, word| { start: from, end: to, text: word } } }
    end
  end

  # Labels whole images.
  class ImageClassifier < Task
    DEFAULT_MODEL = Native.default_models.fetch("image_classifier").freeze

    attr_reader :labels

    def initialize(model, device:)
      super
      @handle = Native.image_classifier(model, device)
      @labels = Native.image_labels(@handle).freeze
    end

    # A hash of +label+ and +score+ for the +top+ labels of a path or an IO, best first. An array gets an array.
    def classify(images, top: 5)
      one_or_many(images) do |all|
        Native.classify_images(@handle, all.map { file(_1) }, top || labels.length).map { scored(_1) }
      end
    end
  end
end
