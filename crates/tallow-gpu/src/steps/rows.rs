//! Softmax, the norms and the rotary step, which work along the last axis in `f32`.

use super::formula::Formula;
use super::reduce::Reduction;
use super::scalar::{Binary, binary, identity};
use super::team::{Neighbours, Team, team_for};
use crate::language::{Type, Value, Variable, for_range, when};
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Math, Result};

/// A function of whole rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Rowwise {
    Softmax,
    LogSoftmax,
    /// Takes the input, a weight and a bias.
    LayerNorm,
    /// Takes the input and a weight.
    RmsNorm,
}

/// Arrays of one shape, with a team on each row. The outputs are row-major.
#[derive(Hash)]
struct Rows {
    team: Team,
    width: Value,
    starts: Walk,
    /// Each with its stride along a row.
    inputs: Vec<(Port, Value)>,
    outputs: Vec<Port>,
    /// A norm's epsilon, or the scale of attention's scores.
    number: Value,
}

/// One team's row.
struct Row<'a> {
    rows: &'a Rows,
    starts: Vec<Value>,
    item: (Value, Value),
}

impl Rows {
    fn row(&self) -> Row<'_> {
        let item = self.team.item();
        Row { rows: self, starts: self.starts.indices(item.0), item }
    }
}

impl Row<'_> {
    fn get(&self, input: usize, column: Value) -> Value {
        let (port, stride) = self.rows.inputs[input];
        port.load(column * stride + self.starts[input]).to(Type::F32)
    }

    fn total(&self, operator: Binary, term: impl Fn(Value) -> Value) -> Value {
        let (Rows { team, width, .. }, combine) = (self.rows, |a, b| binary(operator, a, b, DType::F32));
        let total = Variable::new(identity(operator, DType::F32));
        for_range(team.member(), *width, team.size, |column| total.set(combine(total.get(), term(column))));
        team.total(total.get(), combine)
    }

    fn mean(&self, term: impl Fn(Value) -> Value) -> Value {
        self.total(Binary::Add, term) / self.rows.width.to(Type::F32)
    }

    fn fill(&self, output: usize, element: impl Fn(Value) -> Value) {
        let Rows { team, width, outputs, .. } = self.rows;
        let store = |column| outputs[output].store(self.item.0 * *width + column, element(column));
        when(self.item.1, || for_range(team.member(), *width, team.size, store));
    }

    /// The first input less its mean, if the norm takes that out, and what then scales it to unit size.
    fn centred(&self, norm: Rowwise) -> (impl Fn(Value) -> Value, Value) {
        let mean =
            if norm == Rowwise::LayerNorm { self.mean(|at| self.get(0, at)) } else { Type::F32.zero() };
        let centred = move |at| self.get(0, at) - mean;
        let variance = self.mean(|at| centred(at) * centred(at));
        (centred, Type::F32.float(1.0) / (variance + self.rows.number).math(Math::Sqrt))
    }
}

fn forward(&(function, ref rows): &(Rowwise, Rows)) {
    let row = rows.row();
    if let Rowwise::LayerNorm | Rowwise::RmsNorm = function {
        let (centred, scale) = row.centred(function);
        return row.fill(0, |at| {
            let weighted = centred(at) * scale * row.get(1, at);
            if function == Rowwise::LayerNorm { weighted + row.get(2, at) } else { weighted }
        });
    }
    let peak = row.total(Binary::Max, |at| row.get(0, at));
    let shifted = |at| row.get(0, at) - peak;
    let total = row.total(Binary::Add, |at| shifted(at).math(Math::Exp));
    if function == Rowwise::Softmax {
        return row.fill(0, |at| shifted(at).math(Math::Exp) / total);
    }
    let log_total = total.math(Math::Log);
    row.fill(0, |at| shifted(at) - log_total);
}

/// The inputs are a softmax's output or a norm's input, then the cotangent, and then a norm's weight.
fn backward(&(function, ref rows): &(Rowwise, Rows)) {
    let row = rows.row();
    let cotangent = |at| row.get(1, at);
    match function {
        Rowwise::Softmax => {
            let shared = row.total(Binary::Add, |at| row.get(0, at) * cotangent(at));
            row.fill(0, |at| row.get(0, at) * (cotangent(at) - shared));
        }
        Rowwise::LogSoftmax => {
            let total = row.total(Binary::Add, cotangent);
            row.fill(0, |at| cotangent(at) - row.get(0, at).math(Math::Exp) * total);
        }
        Rowwise::LayerNorm | Rowwise::RmsNorm => {
            let ((centred, scale), weighted) = (row.centred(function), |at| cotangent(at) * row.get(2, at));
            let along = row.mean(|at| weighted(at) * centred(at) * scale);
            let mean = if function == Rowwise::LayerNorm { row.mean(weighted) } else { Type::F32.zero() };
            row.fill(0, |at| (weighted(at) - mean - centred(at) * scale * along) * scale);
            row.fill(1, |at| cotangent(at) * centred(at) * scale);
        }
    }
}

impl Gpu {
    /// Runs `body` on the rows of `inputs`, which broadcast to the first, and gives its outputs.
    fn on_rows<A: std::hash::Hash>(
        &'static self,
        (name, setting, number): (&'static str, A, f32),
        inputs: &[&Array],
        dtypes: &[DType],
        body: fn(&(A, Rows)),
    ) -> Result<Vec<Array>> {
        let (mut launch, first) = (Launch::new(self), inputs[0]);
        let results =
            dtypes.iter().map(|&dtype| self.array(dtype, &first.shape)).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.broadcast(&first.shape)).collect();
        let (outer, width) = (first.outer(1), first.axis_from_end(0).0);
        let (team, groups) = Team::new(&mut launch, outer.count(), team_for(width / 4), Neighbours::Members);
        let rows = Rows {
            team,
            width: launch.size(width),
            starts: launch.walk(&outer.shape, &inputs.iter().map(|x| &x.strides[..]).collect::<Vec<_>>()),
            inputs: inputs.iter().map(|x| (launch.input(x), launch.stride(x.axis_from_end(0).1))).collect(),
            outputs: results.iter().map(|result| launch.output(result)).collect(),
            number: launch.float(number),
        };
        launch.run(name, groups, (setting, rows), body).map(|()| results)
    }

    /// `eps` is a norm's.
    pub fn rowwise(&'static self, function: Rowwise, eps: f32, inputs: &[Array]) -> Result<Array> {
        let inputs: Vec<_> = inputs.iter().collect();
        Ok(self.on_rows(("rowwise", function, eps), &inputs, &[inputs[0].dtype], forward)?.remove(0))
    }

    /// The cotangents of all the inputs of [`rowwise`](Gpu::rowwise), from its output and that output's cotangent.
    pub fn rowwise_backward(
        &'static self,
        function: Rowwise,
        eps: f32,
        inputs: &[Array],
        [output, cotangent]: [&Array; 2],
    ) -> Result<Vec<Array>> {
        let (kernel, x) = (("rowwise_backward", function, eps), &inputs[0]);
        let Some(weight) = inputs.get(1) else {
            return self.on_rows(kernel, &[output, cotangent], &[x.dtype], backward);
        };
        let mut results = self.on_rows(kernel, &[x, cotangent, weight], &[x.dtype, DType::F32], backward)?;
        let (terms, rows) = (results.remove(1), Vec::from_iter(0..x.rank() - 1));
        for (parameter, terms) in inputs[1..].iter().zip([terms, cotangent.clone()]) {
            let terms = [self.cast(terms, DType::F32)?];
            let sums = self.reduce(Reduction::Total(Binary::Add), &rows, &Formula::identity(), &terms)?;
            results.push(self.cast(sums.select([rows.len()]), parameter.dtype)?);
        }
        Ok(results)
    }

    /// The softmax of scores that are scaled and then biased, with zeros for a row that sees nothing.
    pub(super) fn attention_weights(
        &'static self,
        scores: &Array,
        scale: f32,
        bias: Option<&Array>,
    ) -> Result<Array> {
        let inputs: Vec<_> = [scores].into_iter().chain(bias).collect();
        let mut results =
            self.on_rows(("attention_weights", (), scale), &inputs, &[DType::F32], |(_, rows)| {
                let row = rows.row();
                let score = |at| {
                    (1..rows.inputs.len())
                        .fold(row.get(0, at) * rows.number, |sum, bias| sum + row.get(bias, at))
                };
                let peak = row.total(Binary::Max, score);
                let sees_nothing = peak.is(f64::NEG_INFINITY);
                let weight = |at| sees_nothing.select(Type::F32.zero(), (score(at) - peak).math(Math::Exp));
                let total = sees_nothing.select(Type::F32.float(1.0), row.total(Binary::Add, weight));
                row.fill(0, |at| weight(at) / total);
            })?;
        Ok(results.remove(0))
    }

    /// Turns each pair of `x`'s features by its angle. A pair is two neighbours, or else is half a row apart.
    pub fn rotate(&'static self, [x, cos, sin]: [&Array; 3], is_interleaved: bool) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(x.dtype, &x.shape)?);
        let (last, pairs) = (x.rank() - 1, cos.axis_from_end(0).0);
        let (step, apart) = if is_interleaved { (2, 1) } else { (1, pairs) };
        let firsts = [x, &result].map(|whole| whole.slice(last, 0, pairs, step));
        let walk =
            launch.walk(&cos.shape, &[&firsts[0].strides, &cos.strides, &sin.strides, &firsts[1].strides]);
        let to_second = [x, &result].map(|whole| launch.stride(whole.strides[last] * apart as isize));
        let arguments =
            ([x, cos, sin].map(|input| launch.input(input)), launch.output(&result), walk, to_second);
        launch.run_each(
            "rotate",
            cos.count(),
            arguments,
            |&([x, cos, sin], out, ref walk, to_second), pair| {
                let [first, at_cos, at_sin, place] = walk.split(pair);
                let [a, b, cos, sin] = [(x, first), (x, first + to_second[0]), (cos, at_cos), (sin, at_sin)]
                    .map(|(input, index)| input.load(index).to(Type::F32));
                out.store(place, a * cos - b * sin);
                out.store(place + to_second[1], a * sin + b * cos);
            },
        )?;
        Ok(result)
    }
}
