# frozen_string_literal: true

require "objspace"
require "open3"
require "test_helper"

# What a long-lived process with threads and forks relies on. Nothing here is timed: where work must not block,
# it is more than could ever finish.
class ServerTest < TallowTest
  TRANSFORMS = %i[grad value_and_grad vjp vmap jacobian checkpoint compile export].freeze
  ENDLESS = /( \d+,){2000}/
  LIB = File.expand_path("../lib", __dir__)

  def test_a_block_may_raise_throw_or_return_and_then_works
    # Large tensors are transformed on another thread.
    TRANSFORMS.product([counting(2), counting(2, 20_000)]) do |name, input|
      leaving = nil
      function = Tallow.send(name) { |x| leaving ? leaving.call : (x * x).sum }
      leaving = -> { raise KeyError, "mine" }
      assert_fails(KeyError, "mine") { function.call(input) }
      leaving = -> { throw :out, 7 }
      assert_equal 7, catch(:out) { function.call(input) }
      assert_equal :left, returning_from(name, input)
      assert_raises(LocalJumpError) { Tallow.send(name) { break }.call(input) }
      leaving = nil
      refute_nil function.call(input)
    end
    assert_equal [0, 2], Tallow.compile(Tallow.grad { |x| (x * x).sum }).call(counting(2)).to_a
  end

  def test_a_streaming_block_may_leave_in_any_way
    expected = small_llm.generate("The quick", max_tokens: 5)
    assert_equal "aaa", small_llm.generate("The quick") { |piece| break piece }
    assert_equal 1, catch(:out) { small_llm.generate("The quick") { throw :out, 1 } }
    assert_raises(KeyError) { small_llm.generate("The quick") { raise KeyError } }
    assert_equal "aaa", small_llm.to_enum(:generate, "The quick").next
    small_llm.generate("The quick", max_tokens: 1) do
      assert_equal expected, small_llm.generate("The quick", max_tokens: 5)
    end
  end

  def test_a_panic_can_be_rescued
    native = Tallow.const_get(:Native)
    layer, = native.bilinear([nil, 0, nil, nil], 1, 1, 1, true)
    capture_subprocess_io { assert_raises(Tallow::InternalError) { native.forward(layer, [], [], [], nil) } }
  end

  def test_other_threads_run_during_embedding_and_generation
    embedder = pretrained(Tallow::Embedder)
    llm = pretrained(Tallow::LLM)
    [-> { embedder.embed(["a cat " * 20] * 50_000) }, -> { llm.generate("1,", regex: ENDLESS) }].each do |work|
      worker = Thread.new(&work)
      counter = 0
      sleep(0.01) && (counter += 1) while counter < 20 && worker.alive?
      assert_equal [20, true], [counter, worker.alive?]
      assert worker.kill.join
    end
    assert_equal 384, embedder.embed("a cat").length
  end

  # Calls that a model has shown to be brief run on the caller's own stack, of which a fiber has little.
  def test_brief_embeddings_run_in_a_fiber_and_end_at_a_timeout
    embedder = pretrained(Tallow::Embedder)
    expected = embedder.embed("a cat")
    assert_raises(Timeout::Error) { Timeout.timeout(0.2) { loop { embedder.embed("a cat") } } }
    assert_equal [expected] * 3, Fiber.new { Array.new(3) { embedder.embed("a cat") } }.resume
    assert_raises(Timeout::Error) { Timeout.timeout(0.1) { embedder.embed(["a cat"] * 500_000) } }
  end

  def test_large_tensors_may_have_huge_pages_and_rubys_heap_may_not
    setting = "/sys/kernel/mm/transparent_hugepage/enabled"
    skip "the system doesn't give huge pages on request" unless File.exist?(setting) && File.read(setting)["[madvise]"]

    assert_equal "0 1", in_new_ruby(<<~'RUBY')
      eligible = -> { File.read("/proc/self/smaps").scan(/THPeligible: +1\n.*?VmFlags:.*?$/m).grep(/ ac /).length }
      print eligible.call, " "
      Tallow::Tensor.ones(2**22).cumsum(axis: 0).eval
      print eligible.call.clamp(0, 1)
    RUBY
  end

  def test_timeout_ends_a_generation
    llm = pretrained(Tallow::LLM)
    assert_raises(Timeout::Error) { Timeout.timeout(0.1) { llm.generate("1,", regex: ENDLESS) } }
    refute_empty llm.generate("1, 2,", max_tokens: 1)
  end

  def test_timeout_and_ctrl_c_end_the_wait_for_an_evaluation
    assert_equal "timeout interrupt 3.0", in_new_ruby(<<~RUBY)
      endless = -> { Tallow::Tensor.rand(1, 2**22).broadcast_to(2**22, 2**22).sum.item }
      begin; Timeout.timeout(0.1) { endless.call }; rescue Timeout::Error; print "timeout "; end
      trap("INT", "DEFAULT") # A job that a shell runs in the background starts with it ignored.
      spawn("sleep 0.1; kill -INT \#{Process.pid}")
      begin; endless.call; rescue Interrupt; print "interrupt "; end
      print Tallow::Tensor.ones(3).sum.item
    RUBY
  end

  def test_timeout_ends_the_wait_for_a_graph_so_large_that_it_computes_itself
    assert_equal "3", in_new_ruby(<<~RUBY, "TALLOW_THREADS" => "1")
      endless = Tallow::Tensor.rand(1, 2**22).broadcast_to(2**22, 2**22).sum
      works = [-> { Tallow::NN::LSTM.new(1, 1).call(endless.broadcast_to(1, 900, 1)) },
               -> { Tallow::Tensor.stack(Array.new(5000) { endless + _1 }) },
               -> { Tallow.grad { |x| 3000.times.inject(x) { |y, _| y.sin } }.call(endless) }]
      print(works.count { |work| Timeout.timeout(0.5, IOError) { work.call.eval } rescue IOError === $! })
    RUBY
  end

  def test_the_work_of_an_enumerator_that_is_dropped_ends
    assert_equal "true", in_new_ruby(<<~RUBY)
      llm = Tallow::LLM.from_pretrained(#{seeded("chat").inspect})
      10.times do
        llm.to_enum(:generate, "The quick").next
        Enumerator.new { |out| Tallow.compile { out << _1 }.call(Tallow::Tensor.ones(1)) }.next
      end
      # The collector may take a stale pointer for a live one, so a few can stay.
      helpers = -> { Dir["/proc/self/task/*/comm"].count { (File.read(_1) rescue "") == "tallow-ruby\\n" } }
      print Timeout.timeout(60) { (GC.start || sleep(0.01) while helpers.call > 4).nil? }
    RUBY
  end

  def test_a_child_that_is_forked_inside_a_block_leaves_the_call_to_its_parent
    assert_equal "refused aaa", in_new_ruby(<<~RUBY)
      llm = Tallow::LLM.from_pretrained(#{seeded("chat").inspect})
      begin
        print llm.generate("The quick", max_tokens: 1) { (child = fork) && Process.wait(child) }
      rescue Tallow::UnsupportedError
        print "refused "
      end
    RUBY
  end

  def test_an_interrupted_tensor_can_still_be_read
    ones = Tensor.ones(512, 512)
    product = 20.times.inject(ones) { |x, _| x.matmul(ones) / 512 }
    reader = Thread.new { product.eval }
    Thread.pass while reader.status == "run"
    reader.kill.join
    assert_equal ones, product
  end

  def test_one_model_serves_eight_threads
    embedder = pretrained(Tallow::Embedder)
    square = Tallow.compile { |x| x * x }
    work = lambda do |index|
      [*embedder.embed("cat " * index), *square.call(counting(index + 1)),
       *small_llm.generate("cat " * (index + 1), max_tokens: 9, details: true)[:tokens]]
    end
    small_llm
    Array.new(8) { |index| Thread.new { work.call(index) } }.each_with_index do |thread, index|
      assert_close work.call(index), thread.value
    end
  end

  def test_a_forked_child_computes_on_threads_of_its_own
    assert_equal "[512.0] true 2", in_new_ruby(<<~RUBY, "TALLOW_THREADS" => "3")
      product = -> { Tallow::Tensor.ones(512, 512).then { _1.contiguous.matmul(_1.contiguous) }.values.uniq }
      embedder = Tallow::Embedder.from_pretrained(#{seeded("bert").inspect})
      vector = 3.times.map { embedder.embed("a cat") }.last
      product.call
      Process.wait(fork do
        print Timeout.timeout(120) { "\#{product.call} \#{embedder.embed("a cat") == vector} " }
        names = -> { Dir["/proc/self/task/*/comm"].map { File.read(_1) }.grep(/tallow-\\d/) }
        Timeout.timeout(120) { sleep 0.01 while names.call.length < 2 } if File.exist?("/proc/self")
        print Tallow.threads - 1
      end)
    RUBY
  end

  def test_ten_thousand_dropped_tensors_of_four_megabytes_keep_memory_flat
    assert_operator in_new_ruby(<<~RUBY, "TALLOW_THREADS" => "1").to_i, :<, 400
      row = Tallow::Tensor.rand(1000)
      column = row.unsqueeze(1)
      10_000.times { |index| (column + (row + index)).eval }
      waiting = Array.new(300) { |index| column + (row + index) }
      3.times { GC.start }
      waiting.pop.sum.item until waiting.empty?
      print File.read("/proc/self/status")[/VmHWM:\\s*(\\d+)/, 1].to_i / 1024
    RUBY
    assert_operator ObjectSpace.memsize_of(Tensor.rand(1000, 1000)), :>=, 4_000_000
  end

  def test_everything_survives_a_collection_at_each_allocation_and_compaction
    assert_equal "true", in_new_ruby(<<~RUBY)
      model = Tallow::NN::Linear.new(2, 1)
      step = Tallow.compile { |it, x| Tallow.grad { |layer| GC.compact && layer.call(x).sum }.call(it) }
      embedder = Tallow::Embedder.from_pretrained(#{seeded("roberta").inspect})
      llm = Tallow::LLM.from_pretrained(#{seeded("chat").inspect})
      work = lambda do
        x = Tallow::Tensor.new([[1e300, -1e-300]] * 70, :f64)
        [x.to_a, Tallow.vmap { |row| GC.compact && row.sum }.call(x).to_a, step.call(model, x.sign).weight.to_a,
         Tallow.grad { |it| GC.compact && it.sum }.call(Tallow::Tensor.ones(40_000))[0].item,
         embedder.embed(%w[a cat]).map(&:length), embedder.tokenizer.tokenize("a cat"),
         llm.generate("The quick", max_tokens: 2) { GC.compact }]
      end
      GC.verify_compaction_references(toward: :empty)
      GC.stress = 1
      stressed = work.call
      GC.stress = false
      print stressed == work.call
    RUBY
  end

  private

  def small_llm = pretrained(Tallow::LLM, seeded("chat"))
  def returning_from(transform, input) = Tallow.send(transform) { return :left }.call(input)

  def in_new_ruby(source, environment = {})
    output, status = Open3.capture2e(environment, RbConfig.ruby, "-I", LIB, "-rtallow", "-rtimeout", "-e", source)
    assert_predicate status, :success?, output
    output
  end
end
