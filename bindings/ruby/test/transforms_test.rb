# frozen_string_literal: true

require "test_helper"

class TransformsTest < TallowTest
  Pair = Struct.new(:weight, :power)

  def test_grad_nests_and_takes_a_plain_number
    assert_equal [2, 4], Tallow.grad { |x| (x * x).sum }.call(tensor([1, 2])).to_a
    assert_equal 12, Tallow.grad(Tallow.grad { |x| x**3 }).call(2).item
  end

  def test_a_gradient_has_the_form_of_its_tree_with_nil_for_what_has_none
    tree = { pair: Pair.new(tensor(3), 2), "list" => [tensor(5), tensor(1, :i64), tensor(2).frozen] }
    gradient = Tallow.grad { |it| (it[:pair].weight**it[:pair].power) * it["list"].inject(:*) }.call(tree)
    assert_equal({ pair: Pair.new(tensor(60), 2), "list" => [tensor(18), nil, nil] }, gradient)
  end

  def test_a_record_of_any_kind_that_this_ruby_has_is_a_tree
    [Struct.new(:weight, keyword_init: true), *([Data.define(:weight)] if RUBY_VERSION >= "3.2")].each do |record|
      assert_equal record.new(weight: tensor(6)), Tallow.grad { _1.weight.square }.call(record.new(weight: tensor(3)))
    end
  end

  def test_value_and_grad_passes_the_rest_through_and_picks_arguments
    function = Tallow.value_and_grad(argnums: [0, 2]) { |a, b, c| [a * b * c, { note: "kept", seen: a.item }] }
    (loss, extra), gradients = function.call(tensor(2), tensor(3), tensor(5))
    assert_equal [30, { note: "kept", seen: 2 }, [15, 6]], [loss.item, extra, gradients.map(&:item)]
  end

  def test_jvp_and_vjp
    value, tangent = Tallow.jvp { |a, b| a**b }.call(3, 2, 1, 2)
    assert_close [9, 25.775021], [value.item, tangent.item]
    value, pullback = Tallow.vjp { |x| { double: x * 2, total: x.sum } }.call(tensor([1, 2]))
    assert_equal [[2, 4], [3, 21]],
                 [value[:double].to_a, pullback.call({ total: tensor(1), double: tensor([1, 10]) }).to_a]
    assert_equal [1, 1], pullback.call({ total: tensor(1) }).to_a
  end

  def test_vmap_follows_its_axes
    x = counting(2, 3)
    assert_equal [5, 14], Tallow.vmap(in_axes: [0, nil]) { |row, w| (row * w).sum }.call(x, counting(3)).to_a
    assert_equal x, Tallow.vmap(in_axes: 1, out_axes: 1) { |column| column }.call(x)
    both = Tallow.vmap(in_axes: [{ x: 0 }], out_axes: [-1, nil]) { |it| [it[:x] + it[:y], it[:y]] }
    assert_equal [(x + 1).t, tensor(1)], both.call({ y: tensor(1), x: x })
    assert_equal x * 2, Tallow.vmap(&Tallow.grad { |row| row.square.sum }).call(x)
  end

  def test_jacobian_hessian_and_checkpoint
    assert_equal [[4, 1], [2, 5]], Tallow.jacobian { |x| x * x.sum }.call(tensor([1, 2])).to_a
    assert_equal [[0, 1], [1, 0]], Tallow.hessian(&:prod).call(tensor([3, 4])).to_a
    assert_equal 1, Tallow.grad(Tallow.checkpoint { |x| x.sin.exp }).call(0).item
  end

  def test_compile_traces_once_for_each_shape_and_setting
    function = Tallow.compile { |it, scale| { sum: it[:x].sum * scale, rank: it[:x].rank } }
    calls = [[counting(3), 2], [counting(3) + 1, 2], [counting(2, 2), 2], [counting(3), 3], [counting(3), 2]]
    results = calls.map { |x, scale| function.call({ x: x }, scale).then { [_1[:sum].item, _1[:rank]] } }
    assert_equal [[[6, 1], [12, 1], [12, 2], [9, 1], [6, 1]], 3], [results, function.trace_count]
    assert_includes function.plan({ x: counting(3) }, 2), "peak memory"
  end

  def test_keywords_reach_the_block_as_keywords
    x = counting(2)
    scaled = ->(it, by:) { (it * by).sum }
    assert_equal [3, 3], Tallow.grad(scaled).call(x, by: 3).to_a
    assert_equal [0, 1], Tallow.vmap(scaled).call(x, by: x).to_a
    %i[checkpoint compile].each { |name| assert_equal 3, Tallow.send(name, scaled).freeze.call(x, by: 3).item }
    assert_equal 4, Tallow.export(scaled).call(x, by: tensor(3)).call(x, by: tensor(4)).item
    assert_equal({ w: tensor([1, 1]) }, Tallow.grad { |it| it[:w].sum }.call(w: x))
    either = Tallow.compile { |*all, **keywords| [all.length, keywords.length] }
    assert_equal [[1, 0], [0, 1]], [either.call({ w: x }), either.call(w: x)]
  end

  def test_large_tensors_give_the_same_derivatives
    x = counting(2, 20_000) / 40_000
    assert_close x.cos, Tallow.vmap(Tallow.grad(Tallow.checkpoint { |row| row.sin.sum })).call(x)
    assert_close x.cos * x, Tallow.jvp(&:sin).call(x, x).last
    assert_close x.cos * x, Tallow.vjp(&:sin).call(x).last.call(x)
  end

  def test_compile_leaves_its_arguments_as_they_were
    x = counting(100_000).eval
    Tallow.compile { |it| it + 1 }.call(x)
    assert_equal counting(100_000), x
  end

  def test_one_trace_serves_every_size_of_a_dynamic_axis
    mean = Tallow.compile(dynamic_axes: [{ batch: 0 }, nil]) { |x, w| (x * w).mean }
    assert_equal [[0, 4], 1], [[1, 5].map { |size| mean.call(counting(size), tensor(2)).item }, mean.trace_count]
  end

  def test_compiled_functions_nest_with_the_other_transforms
    cube = Tallow.compile { |x| x**3 }
    assert_equal [3, 12], Tallow.compile(Tallow.vmap(Tallow.grad(cube))).call(tensor([1, 2])).to_a
  end

  def test_an_exported_graph_runs_from_its_file_and_can_be_differentiated
    layer = NN::Linear.new(3, 2)
    exporter = Tallow.export(dynamic_axes: { batch: 0 }) { |it| { scores: layer.call(it[:x]), sums: [it[:x].sum] } }
    Dir.mktmpdir do |folder|
      exporter.call({ x: counting(2, 3) }).save("#{folder}/graph.tallow")
      graph = Tallow.import("#{folder}/graph.tallow")
      assert_equal [{ name: "x", dtype: :f32, shape: ["batch", 3] }], graph.inputs
      assert_close layer.call(counting(5, 3)), graph.call({ x: counting(5, 3) })[:scores]
      assert_equal Tensor.ones(4, 3), Tallow.grad { |x| graph.call(x)[:sums].first }.call(counting(4, 3))
      assert_raises(Tallow::ShapeError) { graph.call(counting(3)) }
    end
  end

  def test_a_graph_that_rust_exported_is_imported
    expected = Tallow.load(io_fixture("version_1_expected.safetensors"))
    assert_close expected["scores"], Tallow.import(io_fixture("version_1.tallow")).call(expected["input"])[:scores]
  end

  def test_mistakes
    x = counting(2)
    assert_raises(ArgumentError) { Tallow.grad }
    assert_fails(Tallow::ShapeError, "one element") { Tallow.grad { |it| it }.call(x) }
    assert_fails(Tallow::TransformError, "no tensor") { Tallow.grad { |it| it.sum.item }.call(x) }
    assert_fails(ArgumentError, "holds no tensor") { Tallow.grad { |it| it }.call([1, 2]) }
    assert_fails(ArgumentError, "hold no tensor") { Tallow.jvp { |it| it }.call(x, [1, 1]) }
    assert_fails(ArgumentError, "an item for each") { Tallow.vmap(in_axes: [0]) { |a, _| a }.call(x, x) }
    assert_fails(Tallow::ShapeError, "2 and 3") { Tallow.vmap { |a, _| a }.call(x, counting(3)) }
    %i[vmap compile].each { |name| assert_raises(Tallow::TransformError) { Tallow.send(name, &:to_a).call(x) } }
  end

  def test_a_tracer_that_escapes_is_an_error
    escaped = nil
    Tallow.compile { |x| escaped = x }.call(counting(2))
    assert_includes escaped.inspect, "traced"
    assert_raises(Tallow::TransformError) { (escaped + 1).to_a }
  end
end
