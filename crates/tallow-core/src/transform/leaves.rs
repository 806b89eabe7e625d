//! Moving between trees and lists of their tensors.

use crate::error::ensure;
use crate::tree::{SAME_LEAVES, Visitor};
use crate::{Error, Result, Tensor, Tree};

pub(crate) fn leaves(tree: &impl Tree) -> Vec<Tensor> {
    tree.tensors().into_iter().cloned().collect()
}

/// `tree` with its tensors replaced, in order.
pub(crate) fn refilled<T: Tree>(mut tree: T, tensors: impl IntoIterator<Item = Tensor>) -> T {
    let mut tensors = tensors.into_iter();
    tree.for_each_tensor_mut(&mut |tensor| *tensor = tensors.next().expect(SAME_LEAVES));
    tree
}

/// `tree` with its tensors replaced, or else with all of them carrying the error.
pub(super) fn refilled_or_failed<T: Tree>(tree: T, tensors: Result<Vec<Tensor>>) -> T {
    match tensors {
        Ok(tensors) => refilled(tree, tensors),
        Err(error) => refilled(tree, std::iter::repeat(error.into())),
    }
}

/// The error of a function that returned `Err`.
pub(crate) fn returned_error(tree: &(impl Tree + ?Sized)) -> Result<()> {
    struct Finder(Result<()>);

    impl Visitor<'_> for Finder {
        fn tensor(&mut self, _: &Tensor) {}

        fn failure(&mut self, error: &Error) {
            self.0 = self.0.clone().and(Err(error.clone()));
        }
    }

    let mut finder = Finder(Ok(()));
    tree.walk(&mut finder);
    finder.0
}

/// The tangents or cotangents that a user gave for `primals`.
pub(super) fn derivatives_for(primals: &[Tensor], given: &impl Tree) -> Result<Vec<Option<Tensor>>> {
    returned_error(given)?;
    let given = given.tensors();
    ensure!(
        given.len() == primals.len(),
        Shape,
        "{} tensors are given {} derivatives",
        primals.len(),
        given.len()
    );
    primals.iter().zip(given).map(|(primal, given)| super::flat::derivative_for(primal, given)).collect()
}
