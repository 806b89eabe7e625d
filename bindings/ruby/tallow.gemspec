# frozen_string_literal: true

require_relative "lib/tallow/version"
require_relative "rakelib/packing"

Gem::Specification.new do |spec|
  spec.name = "tallow"
  spec.version = Tallow::VERSION
  spec.summary = "Lazy tensors, transforms, layers and pretrained models, fast on CPUs"
  spec.description = "Tallow from Ruby: tensors with grad, vmap and compile; embeddings, reranking, text generation, " \
                     "speech and images; and red-candle's interface."
  spec.authors = ["The Tallow project"]
  spec.licenses = %w[MIT Apache-2.0]
  spec.required_ruby_version = ">= 3.1"
  spec.metadata["rubygems_mfa_required"] = "true"

  spec.extensions = ["ext/tallow/extconf.rb"]
  spec.files = Dir.glob(["{ext/tallow,lib/**}/*.rb", "sig/**/*.rbs"], base: __dir__)
  # Bundler reads this file at every start, and builds from the checkout itself.
  spec.files += Packing.licenses + Packing.workspace if defined?(Gem::Commands::BuildCommand)
end
