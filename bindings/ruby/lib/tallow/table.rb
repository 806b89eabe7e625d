# frozen_string_literal: true

module Tallow
  # Functions, layers and losses.
  module NN; end

  # A row of the extension's tables, as a method with real keywords and defaults.
  class Definition
    Parameter = Struct.new(:name, :kind, :default, :type)

    # As the first keyword of a method, these may also be given without their names.
    UNNAMED = %w[axis dtype diagonal].freeze

    def self.all
      Native.table.each_with_index.flat_map do |(owners, rows), table|
        owners.product(rows.each_with_index.to_a).map { |owner, (row, index)| new(owner, [table, index], *row) }
      end
    end

    attr_reader :name, :parameters, :type

    # +owner+ ends in "#" for an instance method, whose receiver is the row's first parameter.
    def initialize(owner, place, name, parameters, type)
      @owner = owner
      @place = place
      @name = name
      @parameters = parameters.drop(singleton? ? 0 : 1).map { |fields| Parameter.new(*fields) }
      @type = type
    end

    def singleton? = @owner.end_with?(".")
    def owner = @owner == "Tallow." ? Tallow : Tallow.const_get(@owner.chop)
    def keywords = parameters.select { |parameter| parameter.kind == "keyword" }
    def positionals = parameters - keywords

    def unnamed
      first = keywords.first
      first if UNNAMED.include?(first&.name) && parameters.none? { |parameter| parameter.kind == "rest" }
    end

    def source
      arguments = [*@place, *("self" unless singleton?), *parameters.map(&:name)]
      "def #{"self." if singleton?}#{name}(#{declarations.join(", ")}) = Native.call(#{arguments.join(", ")})"
    end

    private

    def declarations
      named = keywords.map { |it| "#{it.name}: #{it == unnamed ? "unnamed" : it.default}" }
      [*positionals.map { |it| positional(it) }, *("unnamed = (#{unnamed.default})" if unnamed), *named]
    end

    def positional(parameter)
      return "*#{parameter.name}" if parameter.kind == "rest"

      parameter.default.empty? ? parameter.name : "#{parameter.name} = #{parameter.default}"
    end

    all.group_by(&:owner).each do |owner, definitions|
      owner.module_eval(definitions.map(&:source).join("; "), __FILE__, __LINE__)
    end
  end
  private_constant :Definition
end
