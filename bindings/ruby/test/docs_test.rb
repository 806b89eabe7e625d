# frozen_string_literal: true

require "test_helper"

# Runs each page's Ruby as one program. An HTML comment that begins with `ruby` is code that the reader needn't see,
# and a comment that is an array or an object's `inspect` must be the value of its line.
class DocsTest < TallowTest
  ROOT = File.dirname(CRATES)
  CODE = /^```ruby\n(.*?)^```$|^<!-- ruby\n(.*?)^-->$/m
  VALUE = /^(\S.*?) +# (\[.*\]|#<.*>)$/
  PAGES = Dir.glob(["README.md", "docs/*.md"], base: ROOT)
             .to_h { |name| [name, File.read(File.join(ROOT, name), encoding: "UTF-8")] }
             .select { |_, text| text.match?(CODE) }

  PAGES.each do |name, text|
    define_method(:"test_the_code_of_#{name}_runs") do
      program = text.scan(CODE).join.gsub(VALUE, "shows.call(%q(\\2), (\\1))")
      page = Module.new.module_eval("->(shows) { binding }", __FILE__, __LINE__)
                   .call(->(comment, value) { assert_equal comment, value.inspect })
      Dir.mktmpdir do |folder|
        _, warnings = capture_io { Dir.chdir(folder) { page.eval(program, name) } }
        assert_empty warnings
      end
    end
  end

  def test_the_readme_is_among_the_pages
    assert_match VALUE, PAGES.fetch("README.md")
  end
end
