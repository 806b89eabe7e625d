# frozen_string_literal: true

require "tallow"

# RBS for the methods that come from the extension's tables.
module Signatures
  PATH = File.expand_path("../sig/tallow/ops.rbs", __dir__)

  # As lib/tallow/tensor.rb says, Enumerable keeps these for calls with a block.
  ENUMERABLE = %w[sum max min sort select partition chunk].freeze

  class << self
    def text
      owners = Tallow.const_get(:Definition).all.group_by(&:owner).reject { |owner, _| owner.name == "Tallow::Native" }
      sections = owners.map { |owner, definitions| section(owner, definitions) }
      "# Written by `rake signatures`.\nmodule Tallow\n#{sections.join("\n")}end\n"
    end

    private

    def section(owner, definitions)
      lines = definitions.map { |definition| "  #{line(definition)}\n" }
      return lines.join if owner == Tallow

      "  #{owner.class.name.downcase} #{owner.name.delete_prefix("Tallow::")}\n#{lines.map { "  #{_1}" }.join}  end\n"
    end

    def line(definition)
      block = " | (*untyped) { (untyped) -> untyped } -> untyped" if ENUMERABLE.include?(definition.name)
      type = definition.type.include?("|") ? "(#{definition.type})" : definition.type
      "def #{"self." if definition.singleton?}#{definition.name}: (#{parameters(definition)}) -> #{type}#{block}"
    end

    def parameters(definition)
      positionals = [*definition.positionals, definition.unnamed].compact.map { "#{mark(_1)}#{_1.type} #{_1.name}" }
      [*positionals, *definition.keywords.map { "#{mark(_1)}#{_1.name}: #{_1.type}" }].join(", ")
    end

    def mark(parameter) = parameter.kind == "rest" ? "*" : ("?" unless parameter.default.empty?)
  end
end
