use half::{bf16, f16};

use super::{Random, assert_close, assert_identical, check_kernel, index, on_each_isa, on_one_thread};
use crate::attention::{Attention, Gradients, Strided, attention, attention_backward};
use crate::gemm::Elements;

/// A view with a random layout, after `edit` has seen each element. Its storage is leaked.
fn random_view(random: &mut Random, shape: [usize; 4], edit: impl Fn(f32) -> f32) -> Strided<&'static [f32]> {
    let (data, offset, strides) = random.view(shape);
    Strided { data: Vec::leak(data.into_iter().map(edit).collect()), offset, strides }
}

fn random_problem(random: &mut Random, queries: usize, keys: usize) -> Attention<'static> {
    let (batch, kv_heads) = (random.pick(&[1, 2]), random.pick(&[1, 2]));
    let heads = kv_heads * random.pick(if queries <= 2 { &[1, 2, 3, 4, 5, 9] } else { &[1, 1, 3] });
    let [depth, value_depth] = [(); 2].map(|()| random.pick(&[0, 1, 5, 16, 32, 32, 41, 72]));
    let masked_below = random.pick(&[-2.0, -0.5, 0.9]);
    let mask = |x: f32| if x < masked_below { f32::NEG_INFINITY } else { 3.0 * x };
    Attention {
        batch,
        heads,
        kv_heads,
        queries,
        keys,
        depth,
        value_depth,
        q: random_view(random, [batch, heads, queries, depth], |x| x),
        k: random_view(random, [batch, kv_heads, keys, depth], |x| x).narrowed(random),
        v: random_view(random, [batch, kv_heads, keys, value_depth], |x| x).narrowed(random),
        bias: (random.below(2) == 0).then(|| random_view(random, [batch, heads, queries, keys], mask)),
        scale: random.pick(&[0.2, 1.0, -0.5]),
        causal: random.below(2) == 0,
        segments: None,
    }
}

impl Strided<&'static [f32]> {
    /// Sometimes rounded to a half type.
    fn narrowed(self, random: &mut Random) -> Strided<Elements<'static>> {
        let data = match random.below(4) {
            0 => Elements::F16(Vec::leak(self.data.iter().copied().map(f16::from_f32).collect())),
            1 => Elements::BF16(Vec::leak(self.data.iter().copied().map(bf16::from_f32).collect())),
            _ => Elements::F32(self.data),
        };
        Strided { data, ..self.to_elements() }
    }
}

impl<Data> Strided<Data> {
    fn starting_at(self, head: usize) -> Self {
        Strided { offset: self.offset.wrapping_add_signed(head as isize * self.strides[1]), ..self }
    }
}

fn element(view: Strided<Elements>, position: [usize; 4]) -> f64 {
    let index = index(view.offset, view.strides, position);
    match view.data {
        Elements::F32(data) => data[index].into(),
        Elements::F16(data) => data[index].into(),
        Elements::BF16(data) => data[index].into(),
    }
}

/// The keys that a query sees, with their weights.
fn plain_weights(p: &Attention, batch: usize, head: usize, query: usize) -> Vec<(usize, f64)> {
    let at = |view, head, row, col| element(view, [batch, head, row, col]);
    let kv_head = head / (p.heads / p.kv_heads);
    let segment = |position| p.segments.map(|bounds| bounds.partition_point(|&bound| bound <= position));
    let visible =
        |&key: &usize| segment(key) == segment(query) && !(p.causal && key + p.queries > query + p.keys);
    let score = |key| {
        let dot: f64 =
            (0..p.depth).map(|d| at(p.q.to_elements(), head, query, d) * at(p.k, kv_head, key, d)).sum();
        dot * f64::from(p.scale) + p.bias.map_or(0.0, |bias| at(bias.to_elements(), head, query, key))
    };
    let scores: Vec<(usize, f64)> = (0..p.keys).filter(visible).map(|key| (key, score(key))).collect();
    if scores.iter().all(|&(_, score)| score == f64::NEG_INFINITY) {
        return Vec::new();
    }
    let peak = scores.iter().map(|&(_, score)| score).fold(f64::NEG_INFINITY, f64::max);
    let weights: Vec<(usize, f64)> = scores.iter().map(|&(key, score)| (key, (score - peak).exp())).collect();
    let total: f64 = weights.iter().map(|&(_, weight)| weight).sum();
    weights.into_iter().map(|(key, weight)| (key, weight / total)).collect()
}

fn plain_row(p: &Attention, batch: usize, head: usize, query: usize) -> Vec<f64> {
    let (weights, kv_head) = (plain_weights(p, batch, head, query), head / (p.heads / p.kv_heads));
    let value =
        |d| weights.iter().map(|&(key, weight)| weight * element(p.v, [batch, kv_head, key, d])).sum();
    (0..p.value_depth).map(value).collect()
}

fn check_gradients(random: &mut Random, p: &Attention) {
    let gradient = random_view(random, [p.batch, p.heads, p.queries, p.value_depth], |x| x);
    let (rows, kv_rows) = (p.batch * p.queries * p.heads, p.batch * p.keys * p.kv_heads);
    let lens = [rows * p.depth, kv_rows * p.depth, kv_rows * p.value_depth, rows * p.keys];
    let [mut q, mut k, mut v, mut bias] = lens.map(|len| vec![0.0; len]);
    for row in 0..rows {
        let (batch, query, head) = (row / p.heads / p.queries, row / p.heads % p.queries, row % p.heads);
        let (weights, kv_head) = (plain_weights(p, batch, head, query), head / (p.heads / p.kv_heads));
        let of_query = |view: Strided<&[f32]>, d| element(view.to_elements(), [batch, head, query, d]);
        let of_key = |view, key, d| element(view, [batch, kv_head, key, d]);
        let slope =
            |key| (0..p.value_depth).map(|d| of_query(gradient, d) * of_key(p.v, key, d)).sum::<f64>();
        let mean: f64 = weights.iter().map(|&(key, weight)| weight * slope(key)).sum();
        for (key, weight) in weights {
            let (of_score, kv_row) =
                (weight * (slope(key) - mean), (batch * p.keys + key) * p.kv_heads + kv_head);
            bias[((batch * p.heads + head) * p.queries + query) * p.keys + key] = of_score;
            for d in 0..p.depth {
                q[row * p.depth + d] += of_score * f64::from(p.scale) * of_key(p.k, key, d);
                k[kv_row * p.depth + d] += of_score * f64::from(p.scale) * of_query(p.q, d);
            }
            (0..p.value_depth).for_each(|d| v[kv_row * p.value_depth + d] += weight * of_query(gradient, d));
        }
    }
    let case = format!("{} queries, {} keys, depths {} and {}", p.queries, p.keys, p.depth, p.value_depth);
    check_kernel(&[q, k, v, bias].concat(), &case, |mut out| {
        let [q, k, v, bias] = lens.map(|len| out.split_off_mut(..len).unwrap());
        attention_backward(p, gradient, Gradients { q, k, v, bias: Some(bias) });
    });
}

/// Ranks that split a model's heads among them rely on this.
#[test]
fn a_head_gives_the_same_bits_alone_as_beside_others() {
    let mut random = Random(11);
    for (queries, keys) in
        [1, 2, 20].into_iter().flat_map(|queries| [21, 47, 130, 600].map(|keys| (queries, keys)))
    {
        let mut all = Attention {
            batch: 1,
            heads: 10,
            kv_heads: 2,
            depth: 41,
            value_depth: 16,
            ..random_problem(&mut random, queries, keys)
        };
        let dense = |random: &mut Random, depth: usize| {
            let strides = [0, keys * depth, depth, 1].map(|stride| stride as isize);
            Strided { data: &*Vec::leak(random.floats(2 * keys * depth)), offset: 0, strides }
                .narrowed(random)
        };
        (all.k, all.v) = (dense(&mut random, 41), dense(&mut random, 16));
        all.q = random_view(&mut random, [1, 10, queries, 41], |x| x);
        all.bias = all.bias.map(|_| random_view(&mut random, [1, 10, queries, keys], |x| x));
        on_each_isa(|| {
            let mut together = vec![0.0; queries * all.heads * all.value_depth];
            attention(&all, &mut together);
            for head in 0..all.heads {
                let kv_head = head / (all.heads / all.kv_heads);
                let (q, bias) = (all.q.starting_at(head), all.bias.map(|bias| bias.starting_at(head)));
                let (k, v) = (all.k.starting_at(kv_head), all.v.starting_at(kv_head));
                let mut alone = vec![0.0; queries * all.value_depth];
                attention(&Attention { heads: 1, kv_heads: 1, q, k, v, bias, ..all }, &mut alone);
                let row =
                    |query| &together[(query * all.heads + head) * all.value_depth..][..all.value_depth];
                let expected: Vec<_> = (0..queries).flat_map(row).copied().collect();
                assert_identical(&alone, &expected, &format!("head {head} of {}, {keys} keys", all.heads));
            }
        });
    }
}

#[test]
fn gradients_match_their_definition_for_every_layout_and_mask() {
    let mut random = Random(6);
    for _ in 0..200 {
        let [queries, keys] = [(); 2].map(|()| random.pick(&[0, 1, 2, 3, 9, 16, 17, 35, 70]));
        let problem = random_problem(&mut random, queries, keys);
        check_gradients(&mut random, &problem);
    }
    for _ in 0..6 {
        let problem =
            Attention { segments: Some(&[0, 0, 1, 40, 140]), ..random_problem(&mut random, 140, 140) };
        check_gradients(&mut random, &problem);
    }
}

fn check(p: &Attention) {
    let rows = 0..p.batch * p.queries * p.heads;
    let row = |i: usize| plain_row(p, i / p.heads / p.queries, i % p.heads, i / p.heads % p.queries);
    let expected: Vec<f64> = rows.flat_map(row).collect();
    let case = format!("{} queries, {} keys, depths {} and {}", p.queries, p.keys, p.depth, p.value_depth);
    on_each_isa(|| {
        let (mut out, mut serial) = (vec![7.0; expected.len()], vec![f32::NAN; expected.len()]);
        attention(p, &mut out);
        assert_close(&out, &expected, 1e-5, &case);
        on_one_thread(|| attention(p, &mut serial));
        assert_identical(&serial, &out, &case);
    });
}

#[test]
fn attention_matches_its_definition_for_every_layout_and_mask() {
    let mut random = Random(1);
    for _ in 0..400 {
        let [queries, keys] = [(); 2].map(|()| random.pick(&[0, 1, 1, 2, 3, 8, 9, 16, 17, 26, 35]));
        check(&random_problem(&mut random, queries, keys));
    }
}

#[test]
fn long_sequences_match_across_blocks_and_tasks() {
    let mut random = Random(2);
    for [queries, keys] in [[1, 700], [2, 130], [20, 300], [150, 150], [270, 131], [131, 270]].repeat(5) {
        check(&random_problem(&mut random, queries, keys));
    }
}

#[test]
fn a_position_sees_only_its_segment() {
    let mut random = Random(3);
    let cases: [&[usize]; 5] =
        [&[0], &[0, 9], &[0, 0, 1, 3, 3, 20, 20], &[0, 127, 129, 256], &[0, 5, 270, 300]];
    for bounds in cases.repeat(5) {
        let len = bounds[bounds.len() - 1];
        check(&Attention { segments: Some(bounds), ..random_problem(&mut random, len, len) });
    }
}

#[test]
fn extreme_biases_and_nan_queries_affect_only_their_own_rows() {
    let mut random = Random(4);
    let (keys, inf) = (300, f32::INFINITY);
    // The lowest finite bias swallows the scores, so unlike -∞ it leaves equal weights.
    let rows =
        [[f32::MIN; 2], [-inf; 2], [-inf, 0.0], [0.0, -inf], [f32::MIN, 0.0], [0.0, inf], [f32::NAN, 0.0]];
    let bias: Vec<f32> = rows.iter().flat_map(|row| (0..keys).map(|key| row[key / 200])).collect();
    let (mut q, kv) = (random.floats(7 * 8), random.floats(keys * 8));
    q[3 * 8] = f32::NAN;
    let view =
        |data, offset, width: usize| Strided::<&[f32]> { data, offset, strides: [0, 0, width as isize, 1] };
    for (first, queries) in (0..7).map(|first| (first, 1)).chain([(0, 7)]) {
        let (q, bias) = (view(&q, first * 8, 8), Some(view(&bias, first * keys, keys)));
        let (k, v) = (view(&kv, 0, 8).to_elements(), view(&kv, 0, 8).to_elements());
        let base = random_problem(&mut random, queries, keys);
        check(&Attention { depth: 8, value_depth: 8, q, k, v, bias, causal: false, ..base });
    }
}

#[test]
fn inconsistent_problems_are_refused() {
    let view = Strided { data: &[0.0; 8][..], offset: 0, strides: [0, 0, 2, 1] };
    let sizes =
        Attention { batch: 1, heads: 1, kv_heads: 1, bias: None, ..random_problem(&mut Random(5), 4, 4) };
    let good = Attention {
        depth: 2,
        value_depth: 2,
        q: view,
        k: view.to_elements(),
        v: view.to_elements(),
        ..sizes
    };
    attention(&good, &mut [0.0; 8]);
    for bad in [
        Attention { keys: 5, ..good },
        Attention { queries: 3, ..good },
        Attention { kv_heads: 0, ..good },
        Attention { bias: Some(view), ..good },
        Attention { segments: Some(&[0, 3]), ..good },
        Attention { segments: Some(&[0, 3, 2, 4]), ..good },
    ] {
        assert!(std::panic::catch_unwind(|| attention(&bad, &mut [0.0; 8])).is_err(), "{bad:?}");
    }
}
