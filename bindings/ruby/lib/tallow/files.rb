# frozen_string_literal: true

# Files of weights, audio and images.
module Tallow
  class << self
    # The tensors of a safetensors, GGUF, npy, npz or PyTorch file by name. Quantized ones are QTensors.
    def load(path, device: nil) = Native.load(path, device)

    # What a file of weights holds besides its tensors.
    def load_metadata(path) = JSON.parse(Native.metadata(path), max_nesting: false)

    # Saves a tensor, a hash of them, a layer or any other tree in the format that the extension of +path+ names:
    # .safetensors, .gguf, .npy or .npz. The first two also hold +metadata+, as strings.
    def save(path, tree, metadata: {})
      tensors = Tree.named(tree)
      raise ArgumentError, "there is no tensor in this #{tree.class}" if tensors.empty? && tree != {}

      tensors = { File.basename(path, ".*") => tensors[""] } if tensors.keys == [""]
      Native.save(path, tensors, metadata.to_h { |key, value| [key.to_s, value.to_s] })
    end

    # The samples of an audio file, as one channel at +rate+.
    def load_audio(path, rate: 16_000) = Native.load_audio(path, rate)

    # The pixels of a JPEG, PNG or WebP file.
    def load_image(path) = Native.load_image(path)

    # The weights of a pretrained model, given by its hub id or its folder.
    def model_tensors(model) = Native.model_tensors(model)

    # The text of one of a pretrained model's files, or nil if it has no such file.
    def model_file(model, name) = Native.model_file(model, name)
  end
end
