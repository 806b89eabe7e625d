//! Ops that the ranks of a group compute together.

use crate::error::ensure;
use crate::group::link;
use crate::primitive::{Collective, Combination, Pattern, Rules};
use crate::tensor::op;
use crate::{Axis, Device, Group, Result, Tensor};

impl Group {
    /// Applies a pattern, in the machine's own memory.
    pub(crate) fn collective(&self, pattern: Pattern, x: &Tensor) -> Result<Tensor> {
        let collective = Collective { group: self.clone(), pattern };
        if self.size() == 1 {
            let shape = collective.infer(&[x.spec()?])?.shape;
            return x.reshaped(shape);
        }
        let on_host = if x.device() == Device::Reference { x.clone() } else { x.to_device(Device::Cpu) };
        let result = Tensor::apply(collective.clone(), &[&on_host]);
        Ok(result.inspect_err(|error| link::fail(&collective, error))?.to_device(x.device()))
    }

    /// The sum of every rank's `x`, element by element. All ranks get the same bits, and half types add up in `f32`.
    ///
    /// Like those of the other collectives, its derivative is that of the sum of all ranks' losses.
    #[track_caller]
    pub fn all_sum(&self, x: &Tensor) -> Tensor {
        op("all_sum", || self.collective(Pattern::Reduce(Combination::Sum), x))
    }

    /// The largest of every rank's `x`, element by element.
    #[track_caller]
    pub fn all_max(&self, x: &Tensor) -> Tensor {
        op("all_max", || self.collective(Pattern::Reduce(Combination::Max), x))
    }

    /// The smallest of every rank's `x`, element by element.
    #[track_caller]
    pub fn all_min(&self, x: &Tensor) -> Tensor {
        op("all_min", || self.collective(Pattern::Reduce(Combination::Min), x))
    }

    /// Every rank's `x`, joined along `axis` in the order of the ranks. Scalars become a vector.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let world = Group::world()?;
    /// let all = world.all_gather(&Tensor::ones([2, 3], DType::F32), -1);
    /// assert_eq!(all.shape()?, [2, 3 * world.size()]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn all_gather(&self, x: &Tensor, axis: impl Axis) -> Tensor {
        op("all_gather", || self.gathered(Pattern::Gather, x, axis))
    }

    fn gathered(&self, pattern: Pattern, x: &Tensor, axis: impl Axis) -> Result<Tensor> {
        let x = x.atleast(1);
        let stacked = self.collective(pattern, &x)?;
        let axis = x.axis(axis)?;
        Ok(stacked.moveaxis(0, axis).flatten([axis, axis + 1]))
    }

    /// This rank's part of the sum of every rank's `x`, where `axis` is cut into one equal part for each rank.
    #[track_caller]
    pub fn sum_scatter(&self, x: &Tensor, axis: impl Axis) -> Tensor {
        // A mistake goes into the collective, so that this rank still takes its turn.
        let parts = op("sum_scatter", || {
            let (shape, axis, ranks) = (x.sizes()?, x.axis(axis)?, self.size());
            let part = shape[axis] / ranks;
            ensure!(
                (part * ranks).equals(shape[axis])?,
                Shape,
                "axis {axis} of {shape} doesn't split into {ranks} equal parts"
            );
            Ok(x.unflatten(axis, (ranks, part)).moveaxis(axis, 0))
        });
        op("sum_scatter", || self.collective(Pattern::SumScatter, &parts))
    }

    /// The `x` of the rank `root`. On the other ranks, `x` gives only the shape and the dtype.
    #[track_caller]
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Tensor {
        op("broadcast", || self.collective(Pattern::Broadcast(self.member(root)?), x))
    }

    /// Sends `x` to the rank `to`, and gives it back. Two ranks may send to each other before either receives.
    ///
    /// ```no_run
    /// # use tallow_core::*;
    /// let world = Group::world()?;
    /// let (rank, size, own) = (world.rank(), world.size(), Tensor::new(world.rank() as i64));
    /// world.send(&own, (rank + 1) % size).eval()?;
    /// let from_the_left = world.recv_like(&own, (rank + size - 1) % size);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn send(&self, x: &Tensor, to: usize) -> Tensor {
        op("send", || self.collective(Pattern::Send(self.other(to)?), x))
    }

    /// The next tensor that the rank `from` sends to this one, which must have the shape and dtype of `like`.
    ///
    /// Under `grad`, `jvp` or `vmap`, `like` must depend on the transform's input if the sent tensor does.
    #[track_caller]
    pub fn recv_like(&self, like: &Tensor, from: usize) -> Tensor {
        op("recv", || self.collective(Pattern::Receive(self.other(from)?), like))
    }

    /// Like [`all_sum`](Group::all_sum), for the partial results of a sharded layer.
    ///
    /// All ranks go on to compute the same loss, which counts once. So each partial result gets the sum's gradient.
    #[track_caller]
    pub fn sum_partials(&self, x: &Tensor) -> Tensor {
        op("sum_partials", || self.collective(Pattern::SumPartials, x))
    }

    /// Like [`all_gather`](Group::all_gather), with the derivative that [`sum_partials`](Group::sum_partials) has.
    #[track_caller]
    pub fn gather_partials(&self, x: &Tensor, axis: impl Axis) -> Tensor {
        op("gather_partials", || self.gathered(Pattern::GatherPartials, x, axis))
    }

    /// `x`, which all ranks hold, as the input of a sharded layer: its gradient is the sum of the ranks' parts.
    #[track_caller]
    pub fn sum_gradients(&self, x: &Tensor) -> Tensor {
        if !x.is_differentiated() {
            return x.clone();
        }
        op("sum_gradients", || self.collective(Pattern::SumGradients, x))
    }

    fn member(&self, rank: usize) -> Result<usize> {
        ensure!(rank < self.size(), InvalidInput, "there is no rank {rank} in a group of {}", self.size());
        Ok(rank)
    }

    fn other(&self, rank: usize) -> Result<usize> {
        ensure!(rank != self.rank(), InvalidInput, "rank {rank} can't be its own peer");
        self.member(rank)
    }
}
