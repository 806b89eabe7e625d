//! Optimizers across ranks: gradients that all share, and state that only one keeps.

use tallow_core::{Dim, Group, Tensor, Tree};

use crate::buckets::in_buckets;

/// The mean of every rank's gradients, for a data-parallel step. They travel in buckets of 32 MiB.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::optim::average_gradients;
/// let world = Group::world()?;
/// let gradient = grad(|x| x.square(), &Tensor::new(3.0f32));
/// assert_eq!(average_gradients(&gradient, &world).item::<f32>()?, 6.0);
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub fn average_gradients<G: Tree + Clone>(gradients: &G, group: &Group) -> G {
    let mut means = gradients.clone();
    if group.size() > 1 {
        // Dividing first keeps a half type's sum in range.
        in_buckets(&mut means, |_, _| true, |bucket| group.all_sum(&(bucket / group.size())));
    }
    means
}

/// The rank that keeps some tensors, which the others hold as empty ones. It comes just before them in a walk.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Home {
    pub group: Group,
    pub rank: usize,
    /// Those that the tensors have there.
    pub shapes: Vec<Vec<Dim>>,
}

/// A tensor's home, and its shape there.
#[cfg(feature = "io")]
pub(crate) type Lodged<'a> = (&'a Home, &'a [Dim]);

impl Home {
    pub fn is_here(&self) -> bool {
        self.rank == self.group.rank()
    }

    /// For each tensor of `tree`, where it is kept, unless every rank has it.
    #[cfg(feature = "io")]
    pub fn of_each(tree: &impl Tree) -> Vec<Option<Lodged<'_>>> {
        crate::labels::labels(tree, |home: &Option<Home>| {
            home.iter().flat_map(|home| home.shapes.iter().map(move |shape| (home, &shape[..])))
        })
    }
}

/// A rank for each of these sizes. The largest go first, each to the rank that has least so far.
pub(super) fn share_out(sizes: &[usize], ranks: usize) -> Vec<usize> {
    let (mut order, mut loads, mut owners) =
        (Vec::from_iter(0..sizes.len()), vec![0; ranks], vec![0; sizes.len()]);
    order.sort_by_key(|&index| std::cmp::Reverse(sizes[index]));
    for index in order {
        owners[index] = (0..ranks).min_by_key(|&rank| loads[rank]).unwrap_or(0);
        loads[owners[index]] += sizes[index];
    }
    owners
}

/// Gives all ranks each weight that has an owner, as that one has it.
pub(super) fn spread_weights(model: &mut impl Tree, owners: &[Option<usize>], group: &Group) {
    for root in 0..group.size() {
        // The other ranks' old weights needn't be laid out.
        let given = |bucket: &Tensor| if root == group.rank() { bucket.clone() } else { bucket.zeros_like() };
        in_buckets(
            model,
            |place, _| owners.get(place) == Some(&Some(root)),
            |bucket| group.broadcast(&given(bucket), root),
        );
    }
}
