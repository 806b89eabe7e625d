//! The collectives. Each member sends straight to the others, so each takes one round or two.

use std::sync::MutexGuard;

use crate::label::Label;
use crate::post::{Kind, MOST_BYTES, Post};
use crate::world::State;
use crate::{Call, Result, World};

/// Up to this many bytes, copying data into a letter costs less than another round would.
const SMALL_BYTES: usize = 64 << 10;

/// Scratch memory up to this size is kept, so that a training loop takes no page faults.
const KEPT_BYTES: usize = 64 << 20;

/// Fills its second argument from one equally long slice of each member, in the order of their ranks.
pub type Combine<'a> = &'a dyn Fn(&[&[u8]], &mut [u8]);

/// One collective in the making. Roots and peers are given by their places among the members.
///
/// If the members disagree, or one has failed or ended, all of them get an error and stay in step.
pub struct Exchange<'a> {
    world: &'a World,
    state: MutexGuard<'a, Option<State>>,
    members: &'a [usize],
    /// This rank's place among the members.
    place: usize,
    label: Label,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(world: &'a World, state: MutexGuard<'a, Option<State>>, call: Call<'a>) -> Self {
        let place = call.members.partition_point(|&member| member < world.rank());
        Exchange { world, state, members: call.members, place, label: Label::new(call, world.size()) }
    }

    /// Combines everyone's `data`, whose elements take `unit` bytes. All members get the same bytes.
    pub fn all_reduce(mut self, data: &[u8], unit: usize, combine: Combine, out: &mut [u8]) -> Result<()> {
        let count = self.members.len();
        if data.len() * (count - 1) <= SMALL_BYTES {
            return self.reduce(&vec![data; count], combine, out);
        }
        // Each member combines one piece, and hands it to the others.
        let bound =
            |place: usize| (data.len() / unit).div_ceil(count).saturating_mul(place * unit).min(data.len());
        let pieces: Vec<_> = (0..count).map(|place| &data[bound(place)..bound(place + 1)]).collect();
        let mut rest = out;
        let mut places: Vec<_> =
            pieces.iter().filter_map(|piece| rest.split_off_mut(..piece.len())).collect();
        let own = std::mem::take(&mut places[self.place]);
        self.reduce(&pieces, combine, own)?;
        self.trade(&vec![&*own; count], places);
        Ok(())
    }

    /// Gives each member the combination of its equal piece of everyone's `data`.
    pub fn reduce_scatter(mut self, data: &[u8], combine: Combine, out: &mut [u8]) -> Result<()> {
        let pieces = (0..self.members.len()).map(|place| &data[place * out.len()..][..out.len()]);
        self.reduce(&pieces.collect::<Vec<_>>(), combine, out)
    }

    /// Lays everyone's `data` end to end.
    pub fn all_gather(mut self, data: &[u8], out: &mut [u8]) -> Result<()> {
        let mut places = equal_pieces(out, self.members.len());
        places[self.place].copy_from_slice(data);
        self.all_to_all(&vec![data; places.len()], places, data.len())
    }

    /// Gives everyone the `data` of `root`. That of the others is ignored.
    pub fn broadcast(mut self, root: usize, data: &[u8], out: &mut [u8]) -> Result<()> {
        let (count, length, is_root) = (self.members.len(), out.len(), self.place == root);
        if is_root {
            out.copy_from_slice(data);
        }
        if length > SMALL_BYTES && count == self.world.size() {
            self.all_to_all(&vec![&[][..]; count], equal_pieces(&mut [], count), 0)?;
            self.world.count_sent(if is_root { length * (count - 1) } else { 0 });
            self.post().broadcast(root, out);
            return Ok(());
        }
        let mut places = equal_pieces(&mut [], count);
        places[root] = out;
        self.all_to_all(&vec![if is_root { data } else { &[] }; count], places, length)
    }

    /// Sends `data` to `peer`. It may return before that has asked for it.
    pub fn send(mut self, peer: usize, data: &[u8]) {
        self.world.count_sent(data.len());
        for start in (0..data.len().max(1)).step_by(MOST_BYTES) {
            let letter =
                (self.members[peer], self.label.seal(&data[start..data.len().min(start + MOST_BYTES)]));
            self.post().send(Kind::Parcel, &[letter]);
        }
    }

    /// Fills `out` with the earliest data from `peer` that hasn't been received.
    pub fn receive(mut self, peer: usize, out: &mut [u8]) -> Result<()> {
        let peer = self.members[peer];
        for start in (0..out.len().max(1)).step_by(MOST_BYTES) {
            // A peer that has greeted us waits for an answer, and will send nothing.
            let letter = self
                .post()
                .next_letter(peer, |inbox| inbox.parcels.pop_front().or(inbox.greetings.front().cloned()))?;
            let data = self.checked(&letter, peer)?;
            out[start..][..data.len()].copy_from_slice(data);
        }
        Ok(())
    }

    /// Takes part with no data, to tell the others why. With a `peer`, it stands for a [`send`](Self::send).
    pub fn fail(mut self, cause: &str, peer: Option<usize>) {
        self.label = self.label.with_failure(cause);
        match peer {
            Some(peer) => self.send(peer, &[]),
            None => drop(self.greet(|_| &[])),
        }
    }

    /// Waits until all members have come here, and gives the first `failure` among the others.
    ///
    /// Those that are still in other collectives get errors there, so afterwards all are in step.
    pub fn agree(mut self, failure: Option<&str>) -> Result<()> {
        if let Some(cause) = failure {
            self.label = self.label.with_failure(cause);
        }
        loop {
            let letters = self.greet(|_| &[]);
            let is_here = |letter: &Vec<u8>| Label::open(letter).0.is_step_of(&self.label);
            if letters.iter().all(|(_, letter)| letter.as_ref().map_or(true, is_here)) {
                return letters
                    .into_iter()
                    .try_for_each(|(place, letter)| self.checked(&letter?, self.members[place]).map(drop));
            }
        }
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("an exchange starts only while MPI runs")
    }

    fn post(&mut self) -> &mut Post {
        &mut self.state().post
    }

    /// The places of the other members, from the next one round, so that they don't all send to one at once.
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.place + 1..self.members.len()).chain(0..self.place)
    }

    /// Sends each member its piece, and combines those that come for this one.
    fn reduce(&mut self, pieces: &[&[u8]], combine: Combine, out: &mut [u8]) -> Result<()> {
        let (mut scratch, length) = (std::mem::take(&mut self.state().scratch), out.len() * pieces.len());
        scratch.resize(scratch.len().max(length), 0);
        self.all_to_all(pieces, equal_pieces(&mut scratch[..length], pieces.len()), pieces[0].len())?;
        let mut terms: Vec<_> =
            equal_pieces(&mut scratch[..length], pieces.len()).into_iter().map(|term| &*term).collect();
        terms[self.place] = pieces[self.place];
        combine(&terms, out);
        if scratch.len() <= KEPT_BYTES {
            self.state().scratch = scratch;
        }
        Ok(())
    }

    /// Checks the labels, and trades a piece with each other member. `longest` must follow from the label.
    fn all_to_all(&mut self, outgoing: &[&[u8]], mut incoming: Vec<&mut [u8]>, longest: usize) -> Result<()> {
        let is_small = longest <= SMALL_BYTES;
        for (place, letter) in self.greet(|place| if is_small { outgoing[place] } else { &[] }) {
            let letter = letter?;
            let data = self.checked(&letter, self.members[place])?;
            incoming[place][..data.len()].copy_from_slice(data);
        }
        if !is_small {
            self.trade(outgoing, incoming);
        }
        Ok(())
    }

    /// Sends each other member a letter, and gives theirs in the order of their places.
    fn greet<'d>(&mut self, data: impl Fn(usize) -> &'d [u8]) -> Vec<(usize, Result<Vec<u8>>)> {
        let letters: Vec<_> =
            self.others().map(|place| (self.members[place], self.label.seal(data(place)))).collect();
        self.world.count_sent(self.others().map(|place| data(place).len()).sum());
        self.post().send(Kind::Greeting, &letters);
        let (members, own) = (self.members, self.place);
        let others = members.iter().enumerate().filter(|(place, _)| *place != own);
        others
            .map(|(place, &peer)| (place, self.post().next_letter(peer, |inbox| inbox.greetings.pop_front())))
            .collect()
    }

    fn trade(&mut self, outgoing: &[&[u8]], mut incoming: Vec<&mut [u8]>) {
        let outgoing: Vec<_> = self.others().map(|place| (self.members[place], outgoing[place])).collect();
        let incoming =
            self.others().map(|place| (self.members[place], std::mem::take(&mut incoming[place]))).collect();
        self.world.count_sent(outgoing.iter().map(|(_, data)| data.len()).sum());
        self.post().trade(outgoing, incoming);
    }

    /// The data of a letter from `peer`, if its label says what ours does.
    fn checked<'l>(&self, letter: &'l [u8], peer: usize) -> Result<&'l [u8]> {
        let (label, data) = Label::open(letter);
        self.label.check(self.world.rank(), &label, peer).map(|()| data)
    }
}

/// Unlike `chunks_mut`, this also cuts nothing into `count` pieces.
fn equal_pieces(mut data: &mut [u8], count: usize) -> Vec<&mut [u8]> {
    let length = data.len() / count;
    (0..count).filter_map(|_| data.split_off_mut(..length)).collect()
}
