# frozen_string_literal: true

require "rbconfig"

# RubyGems says where to install through RbConfig or on make's command line, which overrides this variable.
File.write("Makefile", <<~MAKE)
  sitearchdir = #{RbConfig::MAKEFILE_CONFIG["sitearchdir"].then { |folder| RbConfig.expand(folder.dup) }}

  all clean:
  install:
  \t"#{RbConfig.ruby}" -r "#{__dir__}/cargo.rb" -e "Cargo.install(ARGV.first)" "$(DESTDIR)$(sitearchdir)/tallow"
MAKE
