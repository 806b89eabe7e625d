//! A list with an item for each axis.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

/// Few tensors have more axes, and more room in place would slow the moves of all the others.
const IN_PLACE: usize = 4;

/// The most vectors of one type that a thread keeps.
const MOST_SPARES: usize = 4096;

/// A longer list borrows a vector from its thread's spares, so that a steady loop allocates none.
#[derive(PartialEq, Eq, Hash)]
pub struct PerAxis<T: Copy + 'static>(ManuallyDrop<SmallVec<[T; IN_PLACE]>>);

thread_local! {
    /// A `Vec<Vec<T>>` for each type of item.
    static SPARES: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Does nothing on a thread that is exiting.
fn with_spares<T: 'static, R>(work: impl FnOnce(&mut Vec<Vec<T>>) -> R) -> Option<R> {
    let find = |all: &RefCell<Vec<Box<dyn Any>>>| {
        let mut all = all.borrow_mut();
        if !all.iter().any(|spares| spares.is::<Vec<Vec<T>>>()) {
            all.push(Box::new(Vec::<Vec<T>>::new()));
        }
        all.iter_mut().find_map(|spares| spares.downcast_mut()).map(work)
    };
    SPARES.try_with(find).ok().flatten()
}

impl<T: Copy> PerAxis<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(ManuallyDrop::new(SmallVec::new()))
    }

    /// `SmallVec`'s own calls `memcpy`, which takes longer than the rest of a small op.
    #[inline(always)]
    pub fn from_slice(items: &[T]) -> Self {
        Self(ManuallyDrop::new(match *items {
            [] => SmallVec::new(),
            [a] => SmallVec::from_buf_and_len([a; 4], 1),
            [a, b] => SmallVec::from_buf_and_len([a, b, b, b], 2),
            [a, b, c] => SmallVec::from_buf_and_len([a, b, c, c], 3),
            [a, b, c, d] => SmallVec::from_buf([a, b, c, d]),
            _ => Self::in_a_spare(items),
        }))
    }

    #[inline]
    pub fn from_elem(item: T, length: usize) -> Self {
        match length {
            ..=IN_PLACE => Self(ManuallyDrop::new(SmallVec::from_buf_and_len([item; _], length))),
            _ => std::iter::repeat_n(item, length).collect(),
        }
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        if self.0.len() == IN_PLACE && !self.0.spilled() {
            *self.0 = Self::in_a_spare(&self.0);
        }
        self.0.push(item);
    }

    pub fn extend_from_slice(&mut self, items: &[T]) {
        self.extend(items.iter().copied());
    }

    pub fn insert(&mut self, index: usize, item: T) {
        self.push(item);
        self[index..].rotate_right(1);
    }

    pub fn remove(&mut self, index: usize) -> T {
        self.0.remove(index)
    }

    #[cold]
    fn in_a_spare(items: &[T]) -> SmallVec<[T; IN_PLACE]> {
        let mut spare = with_spares(Vec::pop).flatten().unwrap_or_else(|| Vec::with_capacity(4 * IN_PLACE));
        spare.extend_from_slice(items);
        SmallVec::from_vec(spare)
    }

    #[cold]
    fn give_back(&mut self) {
        let mut spare = std::mem::take(&mut *self.0).into_vec();
        spare.clear();
        with_spares(|spares| spares.extend((spares.len() < MOST_SPARES).then_some(spare)));
    }
}

impl<T: Copy> Drop for PerAxis<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.spilled() {
            self.give_back();
        }
    }
}

impl<T: Copy> Default for PerAxis<T> {
    #[inline(always)]
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Copy> Clone for PerAxis<T> {
    #[inline(always)]
    #[allow(unsafe_code)]
    fn clone(&self) -> Self {
        if self.0.spilled() {
            return Self(ManuallyDrop::new(Self::in_a_spare(self)));
        }
        // SAFETY: a list that lies in place owns nothing but its items, which are `Copy`.
        unsafe { std::ptr::read(self) }
    }
}

impl<T: Copy> Deref for PerAxis<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy> DerefMut for PerAxis<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Copy> Extend<T> for PerAxis<T> {
    #[inline]
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<T: Copy> FromIterator<T> for PerAxis<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::new();
        list.extend(items);
        list
    }
}

impl<'a, T: Copy> IntoIterator for &'a PerAxis<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Copy + fmt::Debug> fmt::Debug for PerAxis<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
