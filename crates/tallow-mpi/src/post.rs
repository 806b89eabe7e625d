//! Messages between two ranks, and waiting for them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Root, Source};

use crate::Result;
use crate::patience::Patience;
use crate::probe::Probe;

/// MPI counts in 32 bits, so longer data goes in parts.
pub(crate) const MOST_BYTES: usize = 1 << 30;

/// How long a rank waits before its first probe. The gaps then double, so that a long wait sends few.
const FIRST_PROBE: Duration = Duration::from_millis(250);

/// What a letter is for, as its tag.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Opens a collective, in which its sender now waits.
    Greeting,
    /// The data of a `send`.
    Parcel,
    /// Says that its sender is waiting.
    Probe,
    /// The sender's last, as its process ends.
    Goodbye,
}

/// What has come from one rank and is still unread.
#[derive(Default)]
pub(crate) struct Inbox {
    pub greetings: VecDeque<Vec<u8>>,
    pub parcels: VecDeque<Vec<u8>>,
    pub has_ended: bool,
    /// How many letters have come in all, apart from probes.
    taken: usize,
}

pub(crate) struct Post {
    /// Letters are taken in as they come, whatever their length.
    letters: SimpleCommunicator,
    /// Data whose length both sides have agreed on goes straight to its place.
    bulk: SimpleCommunicator,
    inboxes: Vec<Inbox>,
    /// How many letters have gone to each rank, apart from probes.
    sent: Vec<usize>,
    probes: Vec<Probe>,
    patience: Patience,
}

impl Post {
    pub fn new(world: &SimpleCommunicator) -> Post {
        Post {
            letters: world.duplicate(),
            bulk: world.duplicate(),
            inboxes: (0..world.size()).map(|_| Inbox::default()).collect(),
            sent: vec![0; world.size() as usize],
            probes: Vec::new(),
            patience: Patience::default(),
        }
    }

    /// Sends each letter to its rank. Taking in others' meanwhile lets two ranks send to each other at once.
    pub fn send(&mut self, kind: Kind, letters: &[(usize, Vec<u8>)]) {
        request::scope(|scope| {
            let mut pending = Vec::with_capacity(letters.len());
            for (peer, letter) in letters {
                self.sent[*peer] += usize::from(!matches!(kind, Kind::Probe));
                let peer = self.letters.process_at_rank(*peer as i32);
                pending.push(peer.immediate_send_with_tag(scope, &letter[..], kind as i32));
            }
            self.wait_for(|_| are_done(&mut pending).then_some(()));
        });
    }

    /// Waits until `take` finds a letter from `peer`, unless none can ever come.
    pub fn next_letter(
        &mut self,
        peer: usize,
        take: impl Fn(&mut Inbox) -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (start, mut next_probe) = (Instant::now(), FIRST_PROBE);
        loop {
            if let Some(letter) = take(&mut self.inboxes[peer]) {
                return Ok(letter);
            } else if self.inboxes[peer].has_ended {
                return Err(format!("rank {peer} has ended"));
            } else if self.take_in() {
                continue;
            }
            if let Some(probe) = self.probes.pop() {
                self.follow(probe, peer)?;
            } else if start.elapsed() > next_probe {
                next_probe = start.elapsed() * 2;
                self.pass_on(Probe::default(), peer);
            } else {
                self.patience.pause(start.elapsed());
            }
        }
    }

    /// Deals with a probe that finds this rank waiting for `peer`.
    fn follow(&mut self, probe: Probe, peer: usize) -> Result<()> {
        let rank = self.letters.rank() as usize;
        if probe.letters_taken != self.sent[probe.sender()] {
            return Ok(());
        }
        if probe.is_back(rank, peer) {
            return Err(probe.describe());
        }
        if probe.goes_on_from(rank) {
            self.pass_on(probe, peer);
        }
        Ok(())
    }

    fn pass_on(&mut self, mut probe: Probe, peer: usize) {
        probe.ranks.push(self.letters.rank() as usize);
        probe.letters_taken = self.inboxes[peer].taken;
        self.send(Kind::Probe, &[(peer, probe.to_bytes())]);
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
        inbox.taken += usize::from(status.tag() != Kind::Probe as i32);
        match status.tag() {
            tag if tag == Kind::Probe as i32 => self.probes.push(Probe::from_bytes(&letter)),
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
