# frozen_string_literal: true

module Tallow
  # Messages, schemas and a template's variables, which the extension takes as JSON.
  module AsJSON
    class << self
      def generate(name, value)
        JSON.generate(value)
      rescue JSON::JSONError, EncodingError => e
        raise ArgumentError, "#{name}: #{e.message}"
      end

      # A string stands for one message from the user.
      def messages(messages)
        messages = [{ role: "user", content: messages }] if messages.is_a?(String)
        raise TypeError, "messages are an array of hashes" unless messages.is_a?(Array) && messages.all?(Hash)

        generate(:messages, messages)
      end
    end
  end
  private_constant :AsJSON
end
