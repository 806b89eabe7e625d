//! Finding the tensors of a tree that play a special part, whatever they are named.

use std::any::Any;
use std::collections::VecDeque;

use tallow_core::__macros::{Setting, Visitor};
use tallow_core::{Tensor, Tree};

/// A label or `None` for each tensor of `tree`.
///
/// A static field of type `Mark` speaks for the tensors that follow it: `labels_of` gives their labels, in order.
pub(crate) fn labels<'a, Mark: Any, Labels: IntoIterator>(
    tree: &'a (impl Tree + ?Sized),
    labels_of: impl Fn(&'a Mark) -> Labels,
) -> Vec<Option<Labels::Item>> {
    let read = |setting: &'a dyn Any| Some(labels_of(setting.downcast_ref()?).into_iter().collect());
    let mut finder = Finder { read, awaited: VecDeque::new(), found: Vec::new() };
    tree.walk(&mut finder);
    finder.found
}

struct Finder<Read, Label> {
    read: Read,
    awaited: VecDeque<Label>,
    found: Vec<Option<Label>>,
}

impl<'a, Read: Fn(&'a dyn Any) -> Option<VecDeque<Label>>, Label> Visitor<'a> for Finder<Read, Label> {
    fn setting(&mut self, setting: &'a dyn Setting) {
        if let Some(labels) = (self.read)(setting) {
            self.awaited = labels;
        }
    }

    fn tensor(&mut self, _: &'a Tensor) {
        self.found.push(self.awaited.pop_front());
    }
}
