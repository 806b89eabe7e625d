# frozen_string_literal: true

require "rbs"
require "tallow/candle"
require "test_helper"
require_relative "../rakelib/signatures"

class SignaturesTest < TallowTest
  # Parsed before any test compacts the heap, which the parser of rbs 2 doesn't survive.
  PARSED = Dir[File.expand_path("../sig/**/*.rbs", __dir__)].flat_map { RBS::Parser.parse_signature(File.read(_1)) }

  def test_those_of_the_tables_are_current
    assert_equal Signatures.text, File.read(Signatures::PATH), "run `rake signatures`"
  end

  def test_every_method_that_has_a_signature_exists
    missing = declarations.flat_map do |owner, members|
      members.reject do |name, kind|
        kind == :singleton ? owner.respond_to?(name) : owner.method_defined?(name) || name == :initialize
      end
    end
    assert_empty missing
  end

  def test_every_public_class_and_every_method_of_a_tensor_has_one
    owners = [Tallow, NN, Tallow::Optim, Candle]
    classes = owners.flat_map { |owner| owner.constants.map { owner.const_get(_1) } }.grep(Module)
    assert_empty classes - declarations.keys
    [Tensor, Candle::Tensor].each do |owner|
      assert_empty owner.public_instance_methods(false) - declarations[owner].map(&:first) - %i[to_s inspect _dump]
    end
  end

  def test_the_gem_has_the_version_of_the_crates
    assert_includes File.read(File.join(CRATES, "../Cargo.toml")), "\nversion = \"#{Tallow::VERSION}\""
  end

  private

  # The name and kind of each method, by its class or module.
  def declarations
    @declarations ||= Hash.new { |all, owner| all[owner] = [] }.tap do |all|
      PARSED.flatten.each { |declaration| collect(declaration, Object, all) }
    end
  end

  def collect(declaration, outer, all)
    return unless declaration in RBS::AST::Declarations::Class | RBS::AST::Declarations::Module

    owner = outer.const_get(declaration.name.name)
    methods, others = declaration.members.partition { |member| member.respond_to?(:kind) }
    all[owner].concat(methods.map { |it| [it.respond_to?(:new_name) ? it.new_name : it.name, it.kind] })
    others.each { |member| collect(member, owner, all) }
  end
end
