//! Scaled dot-product attention.
//!
//! A group takes a tile of queries through the keys a tile at a time, rescaling its totals whenever a row's largest
//! score grows, so the scores are never stored. One query, as in decoding, is two thin products instead.

use super::fold::Line;
use super::matmul::Lines;
use super::sort::partition_point;
use super::tile::{Operand, SIDE, Tile, TileShape};
use crate::language::{Place, Type, Value, Variable, barrier, for_range, shared, when};
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Math, Result};

/// What attention takes beside queries, keys and values.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// Multiplies the scores.
    pub scale: f32,
    /// Whether a query sees no key after its own place, counted from the end.
    pub is_causal: bool,
    /// Added to the scores, whose shape it has.
    pub bias: Option<&'a Array>,
    /// Where packed sequences start, and where the last ends. A query sees only its own.
    pub segments: Option<&'a Array>,
}

#[derive(Hash)]
struct Tiled {
    shape: TileShape,
    /// The queries, the keys, and the values' columns.
    inputs: [Lines; 3],
    bias: Option<Lines>,
    /// With their number and their stride.
    segments: Option<(Port, Value, Value)>,
    /// The queries, the keys, the depth, and the values' depth.
    sizes: [Value; 4],
    /// The tiles of one head's result, down and across.
    tiles: [Value; 2],
    scale: Value,
    /// How many keys past its own place a query sees, plus the number of queries.
    lookahead: Value,
    heads: Walk,
    query_stride: Value,
    out: Port,
}

impl Tiled {
    /// The keys that a query sees.
    fn visible(&self, query: Value) -> [Value; 2] {
        let [queries, keys, ..] = self.sizes;
        let end = ((query + 1 + self.lookahead).max(queries) - queries).min(keys);
        let Some((segments, count, stride)) = self.segments else { return [0.into(), end] };
        let boundary = |index: Value| segments.load(index * stride).to(Type::U32);
        let next = partition_point(1.into(), count - 1, |index| boundary(index).le(query));
        [boundary(next - 1).min(keys), boundary(next.min(count - 1)).min(end)]
    }

    /// For each of a lane's rows, all of that row's lanes' values folded together.
    fn across_lanes(&self, scratch: Place, own: &[Value], combine: fn(Value, Value) -> Value) -> Vec<Value> {
        let (rows, near) = (self.shape.own_rows(), Value::LANE & (SIDE - 1));
        rows.iter().zip(own).for_each(|(&row, &own)| scratch.store(row * SIDE + near, own));
        barrier();
        let totals: Vec<_> = rows.iter().map(|&row| Variable::new(scratch.load(row * SIDE))).collect();
        for_range(1, SIDE, 1, |lane| {
            for (total, &row) in totals.iter().zip(&rows) {
                total.set(combine(total.get(), scratch.load(row * SIDE + lane)));
            }
        });
        totals.into_iter().map(Variable::get).collect()
    }

    fn body(&self) {
        let (shape, [q, k, v], [queries, keys, depth, value_depth]) = (self.shape, &self.inputs, self.sizes);
        let (rest, across) = Value::GROUP.div_rem(self.tiles[1]);
        let (head, down) = rest.div_rem(self.tiles[0]);
        let (top, first_column) = (down * shape.rows(), across * shape.columns());
        let query = |row: Value| (top + row).min(queries - 1);
        let starts = [q, k, v].map(|input| input.matrix(head));
        let bias = self.bias.as_ref().map(|bias| (bias, bias.matrix(head)));

        let (tile, pitch, nothing) =
            (Tile::new(shape, Type::F32), shape.columns() + 1, Type::F32.float(f64::NEG_INFINITY));
        let (weights, scratch) =
            (shared(Type::F32, shape.rows() * pitch), shared(Type::F32, shape.rows() * SIDE));
        let (rows, columns, totals) = (shape.own_rows(), shape.own_columns(), tile.zeros());
        let visible: Vec<_> = rows.iter().map(|&row| self.visible(query(row))).collect();
        let [peaks, sums] = [nothing, Type::F32.zero()]
            .map(|start| Vec::from_iter(rows.iter().map(|_| Variable::new(start))));

        let (start, end) =
            (self.visible(query(0.into()))[0], self.visible(query((shape.rows() - 1).into()))[1]);
        for_range(start, end, shape.columns(), |first_key| {
            let (products, key) = (tile.zeros(), |column: Value| (first_key + column).min(keys - 1));
            let of_queries = |row| q.line(starts[0], query(row), DType::F32);
            let of_keys = |column| k.line(starts[1], key(column), DType::F32);
            tile.accumulate(
                &products,
                [0.into(), depth],
                [Operand::along(&of_queries), Operand::along(&of_keys)],
            );
            let score = |row: usize, column: usize| {
                let (place, [from, to]) = (first_key + columns[column], visible[row]);
                let biases = bias.map(|(bias, start)| {
                    bias.line(start, query(rows[row]), DType::F32)(key(columns[column]))
                });
                let score = biases
                    .into_iter()
                    .fold(products[row][column].get() * self.scale, |score, bias| score + bias);
                (from.le(place) & place.lt(to)).select(score, nothing)
            };
            let scores: Vec<Vec<_>> = (0..rows.len())
                .map(|row| (0..columns.len()).map(|column| score(row, column)).collect())
                .collect();

            let own_peak = |(scores, peak): (&Vec<Value>, &Variable)| {
                scores.iter().copied().fold(peak.get(), Value::max)
            };
            let own_peaks: Vec<_> = scores.iter().zip(&peaks).map(own_peak).collect();
            for (row, peak) in self.across_lanes(scratch, &own_peaks, Value::max).into_iter().enumerate() {
                let shift = peak.is(nothing).select(Type::F32.zero(), peak);
                let decay = (peaks[row].get() - shift).math(Math::Exp);
                peaks[row].set(peak);
                totals[row].iter().chain([&sums[row]]).for_each(|total| total.set(total.get() * decay));
                for (&score, &column) in scores[row].iter().zip(&columns) {
                    let weight = (score - shift).math(Math::Exp);
                    sums[row].set(sums[row].get() + weight);
                    weights.store(rows[row] * pitch + column, weight);
                }
            }
            barrier();

            let of_weights =
                |row: Value| -> Line { Box::new(move |key| weights.load(row * pitch + (key - first_key))) };
            let of_values =
                |column| v.line(starts[2], (first_column + column).min(value_depth - 1), DType::F32);
            let operands =
                [Operand::along(&of_weights), Operand { line: &of_values, runs_along_lines: 0.into() }];
            tile.accumulate(&totals, [first_key, (first_key + shape.columns()).min(end)], operands);
        });

        let sums =
            self.across_lanes(scratch, &sums.iter().map(|sum| sum.get()).collect::<Vec<_>>(), |a, b| a + b);
        let [start] = self.heads.split(head);
        for ((totals, sum), row) in totals.iter().zip(sums).zip(rows) {
            // A query that sees no key gets zeros.
            let (query, sum) = (top + row, sum.is(0).select(Type::F32.float(1.0), sum));
            for (total, column) in totals.iter().zip(columns.iter().map(|&column| first_column + column)) {
                let store = || self.out.store(start + query * self.query_stride + column, total.get() / sum);
                when(query.lt(queries) & column.lt(value_depth), store);
            }
        }
    }
}

impl Gpu {
    /// Inputs are `[.., heads, positions, depth]`, and neighbouring heads of queries may share one of keys and values.
    ///
    /// The result has the heads of a position next to each other, so that joining them is a view.
    pub fn attention(&'static self, [q, k, v]: [&Array; 3], options: Attention) -> Result<Array> {
        let (heads, [queries, depth], [keys, value_depth]) = (q.rank() - 3, last_two(q), last_two(v));
        let shape = [&q.shape[..heads + 2], &[value_depth]].concat();
        let by_shared_head = |x: &Array| x.split(heads, k.shape[heads]);
        let (q, bias) = (by_shared_head(q), options.bias.map(by_shared_head));
        let [k, v] = [k, v].map(|x| {
            x.split(heads, x.shape[heads]).broadcast(&[&q.outer(2).shape[..], &last_two(x)].concat())
        });
        if queries == 1 && keys > 0 && options.segments.is_none() {
            let scores = self.matmul(&q, &k.transposed(), DType::F32, &[])?;
            let weights = self.attention_weights(&scores, options.scale, bias.as_ref())?;
            return Ok(Array::row_major(self.matmul(&weights, &v, q.dtype, &[])?.source, q.dtype, &shape));
        }

        let mut stored = shape.clone();
        stored.swap(heads, heads + 1);
        let (mut launch, result) =
            (Launch::new(self), self.array(q.dtype, &stored)?.swapped(heads, heads + 1));
        let (tile_shape, all_heads) = (TileShape(if queries <= 32 { 1 } else { 4 }, 4), result.outer(2));
        let tiles = tile_shape.covering(queries, value_depth);
        let tiled = Tiled {
            shape: tile_shape,
            inputs: [&q, &k, &v.transposed()].map(|x| Lines::new(&mut launch, x)),
            bias: bias.map(|bias| Lines::new(&mut launch, &bias)),
            segments: options
                .segments
                .map(|x| (launch.input(x), launch.size(x.count()), launch.stride(x.strides[0]))),
            sizes: [queries, keys, depth, value_depth].map(|size| launch.size(size)),
            tiles: tiles.map(|count| launch.size(count)),
            scale: launch.float(options.scale),
            lookahead: launch.size(if options.is_causal { keys } else { keys + queries }),
            heads: launch.walk(&all_heads.shape, &[&all_heads.strides]),
            query_stride: launch.stride(result.axis_from_end(1).1),
            out: launch.output(&result),
        };
        launch.run("attention", all_heads.count() * tiles[0] * tiles[1], tiled, Tiled::body).map(|()| result)
    }
}

fn last_two(x: &Array) -> [usize; 2] {
    [1, 0].map(|after| x.axis_from_end(after).0)
}
