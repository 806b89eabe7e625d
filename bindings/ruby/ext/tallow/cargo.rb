# frozen_string_literal: true

require "fileutils"
require "json"
require "rbconfig"

# Builds the extension, for `rake compile` and for `gem install`.
#
# TALLOW_PROFILE is Cargo's profile, TALLOW_FEATURES adds "wgpu" or "cuda", and TALLOW_LIBRARY names a library that
# Cargo has already built.
module Cargo
  GEM = File.expand_path("../..", __dir__)

  # Where a source gem has its copy of the Rust workspace.
  PACKED = File.join(GEM, "workspace")

  LIBRARY = "tallow.#{RbConfig::CONFIG["DLEXT"]}".freeze

  class << self
    def workspace
      checkout = File.expand_path("../..", GEM)
      File.exist?(File.join(__dir__, "Cargo.toml")) ? checkout : PACKED
    end

    # Puts the library into +folder+ as a new file, since a running Ruby may have the old one mapped.
    def install(folder)
      library = ENV.fetch("TALLOW_LIBRARY") { build }
      FileUtils.mkdir_p(folder)
      FileUtils.rm_f(File.join(folder, LIBRARY))
      FileUtils.install(library, File.join(folder, LIBRARY), mode: 0o755)
      FileUtils.rm_rf(File.join(PACKED, "target"))
    end

    private

    def build
      messages = IO.popen({ "RUBY" => RbConfig.ruby }, command, chdir: workspace, &:readlines)
      unless Process.last_status.success?
        abort "Building needs Rust 1.95 or later, a C compiler, libclang and Ruby's headers."
      end

      artifacts = messages.map { |line| JSON.parse(line) }.select { _1.dig("target", "name") == "tallow_ruby" }
      artifacts.last.fetch("filenames").grep(/\.(so|dylib|dll)\z/).first
    rescue Errno::ENOENT
      abort "Building needs cargo on the PATH; see https://rustup.rs. A precompiled gem needs no Rust."
    end

    def command
      [ENV.fetch("CARGO", "cargo"), "build", "--locked", "--package", "tallow-ruby",
       "--profile", ENV.fetch("TALLOW_PROFILE", "release"), "--features", ENV.fetch("TALLOW_FEATURES", ""),
       "--message-format", "json-render-diagnostics"]
    end
  end
end
