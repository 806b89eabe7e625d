//! Messages between two ranks, and waiting for them.

use std::collections::VecDeque;
use std::time::Instant;

use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Root, Source};

use crate::patience::Patience;

/// MPI counts in 32 bits, so longer data goes in parts.
pub(crate) const MOST_BYTES: usize = 1 << 30;

/// What a letter is for, as its tag.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Opens a collective, in which its sender now waits.
    Greeting,
    /// The data of a `send`.
    Parcel,
    /// The sender's last, as its process ends.
    Goodbye,
}

/// What has come from one rank and is still unread.
#[derive(Default)]
pub(crate) struct Inbox {
    pub greetings: VecDeque<Vec<u8>>,
    pub parcels: VecDeque<Vec<u8>>,
    pub has_ended: bool,
}

pub(crate) struct Post {
    /// Letters are taken in as they come, whatever their length.
    letters: SimpleCommunicator,
    /// Data whose length both sides have agreed on goes straight to its place.
    bulk: SimpleCommunicator,
    inboxes: Vec<Inbox>,
    patience: Patience,
}

impl Post {
    pub fn new(world: &SimpleCommunicator) -> Post {
        let inboxes = (0..world.size()).map(|_| Inbox::default()).collect();
        Post { letters: world.duplicate(), bulk: world.duplicate(), inboxes, patience: Patience::default() }
    }

    /// Sends each letter to its rank. Taking in others' meanwhile lets two ranks send to each other at once.
    pub fn send(&mut self, kind: Kind, letters: &[(usize, Vec<u8>)]) {
        request::scope(|scope| {
            let mut pending = Vec::with_capacity(letters.len());
            for (peer, letter) in letters {
                let peer = self.letters.process_at_rank(*peer as i32);
                pending.push(peer.immediate_send_with_tag(scope, &letter[..], kind as i32));
            }
            self.wait_for(|_| are_done(&mut pending).then_some(()));
        });
    }

    /// Takes in letters until `found` gives something.
    pub fn wait_for<T>(&mut self, mut found: impl FnMut(&mut [Inbox]) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = found(&mut self.inboxes) {
                return found;
            }
            if !self.take_in() {
                self.patience.pause(start.elapsed());
            }
        }
    }

    /// Puts a letter in its sender's inbox, if one has come.
    fn take_in(&mut self) -> bool {
        let Some((message, status)) = self.letters.any_process().immediate_matched_probe() else {
            return false;
        };
        let mut letter = vec![0u8; status.count(u8::equivalent_datatype()) as usize];
        message.matched_receive_into(&mut letter[..]);
        let inbox = &mut self.inboxes[status.source_rank() as usize];
        match status.tag() {
            tag if tag == Kind::Greeting as i32 => inbox.greetings.push_back(letter),
            tag if tag == Kind::Parcel as i32 => inbox.parcels.push_back(letter),
            _ => inbox.has_ended = true,
        }
        true
    }

    /// Sends and receives all at once, with ranks that are known to be doing the same.
    pub fn trade(&mut self, outgoing: Vec<(usize, &[u8])>, incoming: Vec<(usize, &mut [u8])>) {
        let at = |peer: usize| self.bulk.process_at_rank(peer as i32);
        request::scope(|scope| {
            let mut pending = Vec::new();
            for (peer, data) in incoming {
                pending.extend(
                    data.chunks_mut(MOST_BYTES).map(|part| at(peer).immediate_receive_into(scope, part)),
                );
            }
            for (peer, data) in outgoing {
                pending.extend(data.chunks(MOST_BYTES).map(|part| at(peer).immediate_send(scope, part)));
            }
            // Data moves only while MPI is asked about it, so this wait never slows down.
            while !are_done(&mut pending) {
                self.patience.give_way();
            }
        });
    }

    /// Gives the whole world the `data` of `root`, down whichever tree MPI finds best.
    pub fn broadcast(&self, root: usize, data: &mut [u8]) {
        data.chunks_mut(MOST_BYTES)
            .for_each(|part| self.bulk.process_at_rank(root as i32).broadcast_into(part));
    }
}

/// Removes requests as they complete, and says whether none is left.
fn are_done<'a, S: Scope<'a>>(pending: &mut Vec<Request<'a, [u8], S>>) -> bool {
    while let Some(request) = pending.pop() {
        if let Err(request) = request.test() {
            pending.push(request);
            return false;
        }
    }
    true
}
