# frozen_string_literal: true

module Tallow
  VERSION = "0.1.0"
end
