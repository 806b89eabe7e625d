# frozen_string_literal: true

require "fileutils"
require_relative "../ext/tallow/cargo"

# What a gem carries from the rest of the repository. A gem's files must lie under its own folder, so they are copied
# there for as long as the process that builds it runs.
module Packing
  LICENSES = %w[LICENSE-APACHE LICENSE-MIT].freeze

  # Every member of the workspace, so that its lock file holds as it is. Of the tests there are only the root files,
  # without which Cargo refuses the manifests that name them.
  MEMBERS = "{bench,bindings/ruby/ext/tallow,crates/*}"
  SOURCES = ["Cargo.{toml,lock}", "#{MEMBERS}/{Cargo.toml,build.rs}", "#{MEMBERS}/{benches,examples,src}/**/*",
             "#{MEMBERS}/tests/{*.rs,*/main.rs}"].freeze

  class << self
    # The copies' paths in the gem.
    def licenses = copy(LICENSES, Cargo::GEM)

    def workspace
      at_exit { FileUtils.rm_rf(Cargo::PACKED) }
      copy(Dir.glob(SOURCES, base: Cargo.workspace), Cargo::PACKED)
    end

    private

    def copy(names, folder)
      names.select { |name| File.file?(File.join(Cargo.workspace, name)) }.map do |name|
        target = File.join(folder, name)
        FileUtils.mkdir_p(File.dirname(target))
        FileUtils.cp(File.join(Cargo.workspace, name), target)
        at_exit { FileUtils.rm_f(target) }
        target.delete_prefix("#{Cargo::GEM}/")
      end
    end
  end
end
