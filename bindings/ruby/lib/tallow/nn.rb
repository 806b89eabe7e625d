# frozen_string_literal: true

require_relative "blueprint"
require_relative "nn/context"
require_relative "nn/layer"
require_relative "nn/builtin"
require_relative "nn/layers"
require_relative "nn/sequences"
require_relative "nn/functions"
