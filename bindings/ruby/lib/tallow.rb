# frozen_string_literal: true

require "json"

require_relative "tallow/version"
require_relative "tallow/errors"
require "tallow/tallow"
require_relative "tallow/tree"
require_relative "tallow/key"
require_relative "tallow/qtensor"
require_relative "tallow/table"
require_relative "tallow/tensor"
require_relative "tallow/transforms"
require_relative "tallow/files"
require_relative "tallow/nn"
require_relative "tallow/optim"
require_relative "tallow/tasks"

# Lazy tensors, transforms, layers and pretrained models, fast on CPUs.
module Tallow
  Native.check_environment
  private_constant :Native

  # Computes every tensor of a tree in one pass, and returns the tree.
  def self.eval(tree)
    Native.eval(Tree.leaves(tree))
    tree
  end

  singleton_class.alias_method :cuda_available?, :cuda_is_available
end
