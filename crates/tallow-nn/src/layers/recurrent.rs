//! Recurrent layers over `[batch, time, features]`. A pass is unrolled, so it is built for one length of time.

use std::collections::BTreeMap;

use tallow_core::internal::op;
use tallow_core::{Dim, LayerPath, Result, Tensor, Tree, layer_span};

use super::linear::project;
use crate::checks::{are_equal, ensure, sizes};
use crate::module::stateless_modules;
use crate::{Activation, Init, Weights};

/// The sizes and choices of an [`Rnn`], a [`Gru`] or an [`Lstm`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RecurrentOptions {
    inputs: usize,
    hidden: usize,
    layers: usize,
    directions: usize,
    has_bias: bool,
}

impl RecurrentOptions {
    /// One layer that runs forwards, with biases.
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self { inputs, hidden, layers: 1, directions: 1, has_bias: true }
    }

    /// Stacks this many layers.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Also runs each layer backwards, and puts the two outputs side by side.
    pub fn bidirectional(self, is_bidirectional: bool) -> Self {
        Self { directions: 1 + usize::from(is_bidirectional), ..self }
    }

    /// Whether there are biases.
    pub fn bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }
}

/// The weights of every layer and direction, and the loop over them.
#[derive(Tree, Clone, Debug)]
struct Cells {
    #[tree(flatten)]
    tensors: BTreeMap<String, Tensor>,
    #[tree(static)]
    options: RecurrentOptions,
    path: LayerPath,
}

/// The next state from the input's projection, the hidden state's projection, and the state.
type Step<'a, const PARTS: usize> = &'a dyn Fn(&Tensor, &Tensor, &[Tensor; PARTS]) -> [Tensor; PARTS];

impl Cells {
    fn new(gates: usize, options: &RecurrentOptions, weights: &Weights) -> Result<Cells> {
        let RecurrentOptions { inputs, hidden, layers, directions, has_bias } = *options;
        ensure!(layers > 0, InvalidInput, "a recurrent net needs at least one layer");
        let (rows, mut tensors) = (hidden.saturating_mul(gates), BTreeMap::new());
        for cell in 0..layers.saturating_mul(directions) {
            let inputs = if cell < directions { inputs } else { directions * hidden };
            let shapes = [
                ("weight_ih", vec![rows, inputs]),
                ("weight_hh", vec![rows, hidden]),
                ("bias_ih", vec![rows]),
                ("bias_hh", vec![rows]),
            ];
            for (kind, shape) in shapes.into_iter().take(if has_bias { 4 } else { 2 }) {
                let name = tensor_name(kind, cell, directions);
                let tensor = weights.get_or_init(&name, shape, Init::for_fan_in(hidden))?;
                tensors.insert(name, tensor);
            }
        }
        Ok(Cells { tensors, options: *options, path: weights.path() })
    }

    /// The outputs and the last state, all of which carry any error.
    #[track_caller]
    fn run<const PARTS: usize>(
        &self,
        name: &'static str,
        x: &Tensor,
        first: Option<[&Tensor; PARTS]>,
        step: Step<PARTS>,
    ) -> (Tensor, [Tensor; PARTS]) {
        let mut last = None;
        let outputs = op(name, || {
            let (outputs, state) = self.run_layers(x, first, step)?;
            last = Some(state);
            Ok(outputs)
        });
        let last = last.unwrap_or_else(|| std::array::from_fn(|_| outputs.clone()));
        (outputs, last)
    }

    fn run_layers<const PARTS: usize>(
        &self,
        x: &Tensor,
        first: Option<[&Tensor; PARTS]>,
        step: Step<PARTS>,
    ) -> Result<(Tensor, [Tensor; PARTS])> {
        let RecurrentOptions { hidden, layers, directions, .. } = self.options;
        let shape = sizes(x)?;
        ensure!(shape.len() == 3, Shape, "the input {shape:?} isn't [batch, time, features]");
        ensure!(shape[1].get()? > 0, Shape, "the input {shape:?} has no time steps");
        let state_shape: [Dim; 3] = [(layers * directions).into(), shape[0], hidden.into()];
        let zeros = Tensor::zeros(state_shape, x.dtype()).to_device(x.device());
        let first = first.unwrap_or([&zeros; PARTS]);
        for part in first {
            ensure!(
                are_equal(&sizes(part)?, &state_shape)?,
                Shape,
                "the state is {:?}, not {state_shape:?}",
                part.all_dims()
            );
        }
        let (mut x, mut last) = (x.transpose(0, 1), Vec::new());
        for layer in 0..layers {
            let mut outputs = Vec::new();
            for cell in layer * directions..(layer + 1) * directions {
                let (output, state) = self.run_cell(cell, &x, first.map(|part| part.get(0, cell)), step)?;
                outputs.push(output);
                last.push(state);
            }
            x = Tensor::concat(&outputs, -1);
        }
        let stacked =
            |part: usize| Tensor::stack(&last.iter().map(|state| &state[part]).collect::<Vec<_>>(), 0);
        Ok((x.transpose(0, 1), std::array::from_fn(stacked)))
    }

    /// One layer in one direction, over `[time, batch, features]`.
    fn run_cell<const PARTS: usize>(
        &self,
        cell: usize,
        x: &Tensor,
        mut state: [Tensor; PARTS],
        step: Step<PARTS>,
    ) -> Result<(Tensor, [Tensor; PARTS])> {
        let name = |kind| tensor_name(kind, cell, self.options.directions);
        let [from_input, from_hidden] = [("weight_ih", "bias_ih"), ("weight_hh", "bias_hh")]
            .map(|(weight, bias)| (&self.tensors[&name(weight)], self.tensors.get(&name(bias))));
        let mut steps = time_steps(&project(x, from_input.0, from_input.1))?;
        let mut advance = |slot: &mut Tensor| {
            state = step(slot, &project(&state[0], from_hidden.0, from_hidden.1), &state);
            *slot = state[0].clone();
        };
        if cell.is_multiple_of(self.options.directions) {
            steps.iter_mut().for_each(&mut advance);
        } else {
            steps.iter_mut().rev().for_each(&mut advance);
        }
        Ok((Tensor::stack(&steps, 0), state))
    }
}

fn tensor_name(kind: &str, cell: usize, directions: usize) -> String {
    format!("{kind}_l{}{}", cell / directions, if cell.is_multiple_of(directions) { "" } else { "_reverse" })
}

/// Splits the first axis by halves. A slice's gradient is as large as what it was cut from, so cutting every
/// step from the whole would make the backward pass quadratic.
fn time_steps(x: &Tensor) -> Result<Vec<Tensor>> {
    let length = x.dim(0).size()?;
    if length == 1 {
        return Ok(vec![x.squeeze(0)]);
    }
    let half = length / 2;
    Ok([time_steps(&x.narrow(0, 0, half))?, time_steps(&x.narrow(0, half, length - half))?].concat())
}

fn gates<const COUNT: usize>(x: &Tensor) -> [Tensor; COUNT] {
    let width = x.dim(1) / COUNT;
    std::array::from_fn(|gate| x.narrow(1, width * gate, width))
}

/// The plain recurrent layer: `h = tanh(x · weight_ihᵀ + bias_ih + h · weight_hhᵀ + bias_hh)`.
#[derive(Tree, Clone, Debug)]
pub struct Rnn {
    #[tree(flatten)]
    cells: Cells,
    activation: Activation,
}

impl Rnn {
    /// Takes `weight_ih_l0`, `weight_hh_l0` and so on from `weights`.
    pub fn new(options: &RecurrentOptions, weights: &Weights) -> Result<Rnn> {
        Ok(Rnn { cells: Cells::new(1, options, weights)?, activation: Activation::Tanh })
    }

    /// Uses `activation` in place of tanh.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Rnn {
        Rnn { activation, ..self }
    }

    /// The outputs, `[batch, time, directions * hidden]`, from a state of zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_from(x, None).0
    }

    /// The outputs and the last state. A state is `[layers * directions, batch, hidden]`.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let _span = layer_span!("rnn", &self.cells.path);
        let step =
            |input: &Tensor, hidden: &Tensor, _: &[Tensor; 1]| [self.activation.forward(&(hidden + input))];
        let (outputs, [state]) = self.cells.run("rnn", x, state.map(|state| [state]), &step);
        (outputs, state)
    }
}

/// The gated recurrent unit, with its gates in PyTorch's order: reset, update, new.
#[derive(Tree, Clone, Debug)]
pub struct Gru(Cells);

impl Gru {
    /// Takes `weight_ih_l0`, `weight_hh_l0` and so on from `weights`.
    pub fn new(options: &RecurrentOptions, weights: &Weights) -> Result<Gru> {
        Cells::new(3, options, weights).map(Gru)
    }

    /// The outputs, `[batch, time, directions * hidden]`, from a state of zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_from(x, None).0
    }

    /// The outputs and the last state. A state is `[layers * directions, batch, hidden]`.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let _span = layer_span!("gru", &self.0.path);
        let step = |input: &Tensor, hidden: &Tensor, [old]: &[Tensor; 1]| {
            let (input, hidden) = (gates::<3>(input), gates::<3>(hidden));
            let [reset, update] = [0, 1].map(|gate| (&input[gate] + &hidden[gate]).sigmoid());
            let new = (reset * &hidden[2] + &input[2]).tanh();
            [update * (old - &new) + new]
        };
        let (outputs, [state]) = self.0.run("gru", x, state.map(|state| [state]), &step);
        (outputs, state)
    }
}

/// Long short-term memory, with its gates in PyTorch's order: input, forget, cell, output.
#[derive(Tree, Clone, Debug)]
pub struct Lstm(Cells);

impl Lstm {
    /// Takes `weight_ih_l0`, `weight_hh_l0` and so on from `weights`.
    pub fn new(options: &RecurrentOptions, weights: &Weights) -> Result<Lstm> {
        Cells::new(4, options, weights).map(Lstm)
    }

    /// The outputs, `[batch, time, directions * hidden]`, from a state of zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_from(x, None).0
    }

    /// The outputs and the last state: the hidden and cell values, each `[layers * directions, batch, hidden]`.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: Option<&(Tensor, Tensor)>) -> (Tensor, (Tensor, Tensor)) {
        let _span = layer_span!("lstm", &self.0.path);
        let step = |input: &Tensor, hidden: &Tensor, [_, cell]: &[Tensor; 2]| {
            let [admit, forget, new, emit] = gates(&(hidden + input));
            let cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh();
            [emit.sigmoid() * cell.tanh(), cell]
        };
        let (outputs, state) = self.0.run("lstm", x, state.map(|(hidden, cell)| [hidden, cell]), &step);
        (outputs, state.into())
    }
}

stateless_modules!(Rnn, Gru, Lstm);
