//! What all optimizers share: the step count, the schedule, each weight's moments and its master copy.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Index;

use tallow_core::__macros::{Key, Leaf, Visitor};
use tallow_core::{DType, Device, Dim, Group, Tensor, Tree};

use super::sharded::{Home, share_out, spread_weights};
use super::{Schedule, invalid, is_trainable, settled, zip_tensors};
use crate::precision::widened;

/// An optimizer's settings, and the formula that they are part of.
pub(super) trait Rule: Clone + PartialEq + Debug + Default + Send + Sync + 'static {
    /// The names and first values of what is kept for a weight, from zeros of that weight's shape.
    fn moments(&self, zeros: &Tensor) -> Vec<(&'static str, Tensor)>;

    /// The formula of one step, which counts from 1: the new weight, from the weight and its gradient.
    /// What is the same for every weight is computed before it is returned.
    fn formula(&self, rate: &Tensor, step: &Tensor) -> impl Formula;
}

pub(super) trait Formula: Fn(&Tensor, &Tensor, &mut Moments) -> Tensor {}

impl<F: Fn(&Tensor, &Tensor, &mut Moments) -> Tensor> Formula for F {}

const DECLARED: &str = "a rule declares the moments that it uses";

/// The running statistics of one weight, in the order of their names. Every step clones them, so it isn't a map.
#[derive(Clone, Debug, Default)]
pub(super) struct Moments(Vec<(&'static str, Tensor)>);

impl Tree for Moments {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        self.0.iter().for_each(|(name, moment)| visitor.child(Key::Name(name), moment));
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        self.0.iter_mut().for_each(|(_, moment)| moment.walk_mut(visit));
    }
}

impl Moments {
    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|moment| moment.0 == name)
    }

    /// Replaces a moment with what `next` makes of it, and returns that.
    pub fn advance(&mut self, name: &str, next: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        let position = self.position(name).expect(DECLARED);
        let moment = &mut self.0[position].1;
        *moment = next(moment);
        moment.clone()
    }

    /// Moves an exponential average toward `value`, and returns it.
    pub fn average(&mut self, name: &str, decay: f64, value: &Tensor) -> Tensor {
        self.advance(name, |average| average * decay + value * (1.0 - decay))
    }
}

impl Index<&str> for Moments {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        &self.0[self.position(name).expect(DECLARED)].1
    }
}

/// What is kept for one weight.
#[derive(Tree, Clone, Debug)]
struct Kept {
    #[tree(static)]
    home: Option<Home>,
    /// The weight in `f32`, if it has a half type.
    master: Option<Tensor>,
    #[tree(flatten)]
    moments: Moments,
    #[tree(static)]
    layout: (Vec<Dim>, DType, Device),
}

impl Kept {
    fn new(weight: &Tensor) -> Kept {
        let wide = widened(weight);
        let layout = (wide.all_dims(), wide.dtype(), wide.device());
        Kept {
            home: None,
            master: (wide.dtype() != weight.dtype()).then_some(wide),
            moments: Moments::default(),
            layout,
        }
    }

    /// Starts the moments that `rule` needs and that aren't there yet, and drops those that it doesn't.
    fn prepare(&mut self, rule: &impl Rule) {
        let (shape, dtype, device) = &self.layout;
        let mut old = BTreeMap::from_iter(std::mem::take(&mut self.moments.0));
        let firsts = BTreeMap::from_iter(rule.moments(&Tensor::zeros(&shape[..], *dtype).to_device(*device)));
        if let Some(home) = &mut self.home {
            home.shapes = self
                .master
                .iter()
                .map(|_| shape.clone())
                .chain(firsts.values().map(Tensor::all_dims))
                .collect();
        }
        for (name, first) in firsts {
            self.moments.0.push((name, old.remove(name).unwrap_or(first)));
        }
        if self.is_elsewhere() {
            self.for_each_tensor_mut(&mut |tensor| *tensor = Tensor::zeros([0], tensor.dtype()));
        }
    }

    fn is_elsewhere(&self) -> bool {
        self.home.as_ref().is_some_and(|home| !home.is_here())
    }

    fn step(&mut self, name: &str, weight: &Tensor, gradient: &Tensor, formula: &impl Formula) -> Tensor {
        if let Err(error) = weight.check().and(gradient.check()) {
            return error.into();
        }
        let (shape, dtype, _) = &self.layout;
        if let Some(found) = [weight.all_dims(), gradient.all_dims()].iter().find(|found| *found != shape) {
            return invalid(format!(
                "the optimizer knows `{name}` with shape {shape:?}, but is given {found:?}"
            ));
        }
        if self.is_elsewhere() {
            return weight.clone();
        }
        let mut wide = weight.cast(*dtype);
        if let Some(master) = &self.master {
            // Where the master no longer rounds to the weight, the user has set the weight since.
            wide = master.cast(weight.dtype()).eq(weight).select(master, wide);
        }
        let next = formula(&wide, &gradient.cast(*dtype), &mut self.moments);
        self.master.iter_mut().for_each(|master| *master = next.clone());
        next.cast(weight.dtype())
    }
}

#[derive(Tree, Clone, Debug)]
pub(super) struct State<R> {
    pub steps: Tensor,
    pub learning_rate: Schedule,
    #[tree(rename = "state")]
    kept: BTreeMap<String, Kept>,
    #[tree(static)]
    rule: R,
}

impl<R: Rule> State<R> {
    pub fn new(learning_rate: Schedule, model: &(impl Tree + ?Sized)) -> Self {
        let (mut steps, mut kept) = (Tensor::new(0i64), BTreeMap::new());
        for (name, weight) in model.named_tensors().into_iter().filter(|(_, weight)| is_trainable(weight)) {
            if kept.insert(name.clone(), Kept::new(weight)).is_some() {
                steps = invalid(format!("the model has two weights called `{name}`"));
            }
        }
        State { steps, learning_rate, kept, rule: R::default() }.with(|_| ())
    }

    /// Changes a setting.
    pub fn with(mut self, change: impl FnOnce(&mut R)) -> Self {
        change(&mut self.rule);
        self.kept.values_mut().for_each(|kept| kept.prepare(&self.rule));
        self
    }

    pub fn sharded(mut self, group: &Group) -> Self {
        if self.group().is_some() {
            self.steps = invalid("the optimizer is already sharded");
        } else if group.size() > 1 {
            let count = |kept: &Kept| kept.layout.0.iter().copied().product::<Dim>().size().unwrap_or(0);
            let owners = share_out(&self.kept.values().map(count).collect::<Vec<_>>(), group.size());
            for (kept, rank) in self.kept.values_mut().zip(owners) {
                kept.home = Some(Home { group: group.clone(), rank, shapes: Vec::new() });
            }
        }
        self.with(|_| ())
    }

    fn group(&self) -> Option<&Group> {
        Some(&self.kept.values().next()?.home.as_ref()?.group)
    }

    pub fn update<M: Tree>(mut self, mut model: M, gradients: &M) -> (M, Self) {
        self.step(&mut model, gradients);
        if let Some(group) = self.group() {
            let owner = |((name, weight), gradient): ((String, &Tensor), &Tensor)| {
                let kept = self.kept.get(&name).filter(|_| !gradient.is_absent() && !weight.is_frozen())?;
                Some(kept.home.as_ref()?.rank)
            };
            let owners: Vec<_> =
                model.named_tensors().into_iter().zip(gradients.tensors()).map(owner).collect();
            spread_weights(&mut model, &owners, group);
        }
        settled((model, self))
    }

    fn step<M: Tree>(&mut self, model: &mut M, gradients: &M) {
        let rate = self.learning_rate.at(&self.steps);
        self.steps += 1;
        if let Err(error) = self.steps.check() {
            return model.for_each_tensor_mut(&mut |weight| *weight = error.clone().into());
        }
        let step = self.steps.cast(DType::F32);
        let formula = self.rule.formula(&rate, &step);
        let mut names = gradients.named_tensors().into_iter().map(|(name, _)| name);
        zip_tensors(model, gradients, |weight, gradient| {
            let name = names.next().unwrap_or_default();
            if gradient.is_absent() || weight.is_frozen() {
                return;
            }
            *weight = match self.kept.get_mut(&name) {
                Some(kept) => kept.step(&name, weight, gradient, &formula),
                None if !weight.dtype().is_float() => {
                    invalid(format!("only float weights can be trained, and `{name}` is {}", weight.dtype()))
                }
                None => invalid(format!(
                    "`{name}` was frozen or missing when the optimizer was made; make a new one"
                )),
            };
        });
    }
}

/// `1 - decay^step`: how much of an average that started at zero is made of real values.
pub(super) fn bias_correction(decay: f64, step: &Tensor) -> Tensor {
    // Subtracting the power from 1 would lose half the digits of an f32.
    -(step * decay.ln()).expm1()
}

/// Adds the gradient of an L2 penalty.
pub(super) fn penalized(gradient: &Tensor, weight: &Tensor, weight_decay: f64) -> Tensor {
    if weight_decay == 0.0 { gradient.clone() } else { gradient + weight * weight_decay }
}

/// Decoupled weight decay, as a function of the weight.
pub(super) fn shrinking(rate: &Tensor, weight_decay: f64) -> impl Fn(&Tensor) -> Tensor + use<> {
    let factor = (weight_decay != 0.0).then(|| 1 - rate * weight_decay);
    move |weight| factor.as_ref().map_or_else(|| weight.clone(), |factor| weight * factor)
}
