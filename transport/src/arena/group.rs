//! One rank's view of one group's arena.
//!
//! A rank that means to sleep raises its flag and looks again. A rank that leaves the barrier looks
//! at the flags of its neighbours in a binomial tree, and has those woken. Both fence in between,
//! so every sleeper is woken, through the O(log p) links of that tree.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::part::{Arrival, Header, Layout, MAX_CAPACITY, least_capacity};
use crate::frame::Label;
use crate::link::Stores;
use crate::sys::{Invitation, SharedMemory, ShmHandle};

/// The most calls in a digest. Every rank remembers at least so many.
const HISTORY: u64 = 32;
/// How many health checks a rank waits for another's history to be explained.
const MAX_CHECKS: u8 = 2;
/// Spreads the bits of a digest.
const DIGEST_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// How a look at the barrier ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Barrier {
    Passed,
    /// This rank has not arrived, or is in another call. A diagnosis will say which.
    WaitsFor(usize),
    /// This rank has arrived with another label for the same call.
    Mismatch(usize, Label),
}

/// Where the ranks' bytes of one round lie. The other ranks' can be read from its barrier until
/// this rank publishes again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Published {
    first: usize,
    stride: isize,
    capacity: usize,
    ranks: usize,
}

impl Published {
    /// The address and length of `rank`'s buffer.
    #[inline]
    pub fn of(&self, rank: usize) -> (*mut u8, usize) {
        assert!(rank < self.ranks);
        (self.first.wrapping_add_signed(rank as isize * self.stride) as *mut u8, self.capacity)
    }
}

/// What passes between this rank and another.
#[derive(Default)]
struct Reader {
    /// The quicker kind depends on how far away that rank's core is.
    stores: Stores,
    published: u64,
    read: u64,
}

pub(crate) struct Arena {
    memory: Arc<SharedMemory>,
    invitation: Option<Invitation>,
    layout: Layout,
    rank: usize,
    /// The last round whose barrier this rank has reached.
    round: u32,
    arrival: Arrival,
    /// How many health checks have found this rank held up by another's history.
    checks_in_doubt: u8,
    /// The ranks below this one are known to have reached it too.
    arrived: usize,
    /// What to finish once all have.
    token: u64,
    /// One for each rank. This rank's own stands for what it publishes for all.
    readers: Vec<Reader>,
}

impl Arena {
    /// Makes the arena as rank 0, or opens it by its `handle`. Each rank allocates its own part.
    pub fn new(
        (rank, size): (usize, usize),
        capacity: usize,
        handle: Option<&ShmHandle>,
    ) -> io::Result<Self> {
        // The capacity has come from peers.
        let least = least_capacity(size);
        if !capacity.is_power_of_two() || !(least..=least.max(MAX_CAPACITY)).contains(&capacity) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "no arena has that capacity"));
        }
        let layout = Layout::new(capacity, size);
        let (len, own) = (size * layout.len(), rank * layout.len()..(rank + 1) * layout.len());
        let (memory, invitation) = match handle {
            Some(handle) => (SharedMemory::open_part(handle, len, own)?, None),
            None => SharedMemory::create_part(len, own).map(|(it, offer)| (it, Some(offer)))?,
        };
        Ok(Self {
            memory: Arc::new(memory),
            invitation,
            layout,
            rank,
            round: 0,
            arrival: Arrival::default(),
            checks_in_doubt: 0,
            arrived: 0,
            token: 0,
            readers: (0..size).map(|_| Reader::default()).collect(),
        })
    }

    pub fn handle(&self) -> Option<ShmHandle> {
        self.invitation.as_ref().map(Invitation::handle)
    }

    pub fn close_invitation(&mut self) {
        self.invitation = None;
    }

    pub fn memory(&self) -> &Arc<SharedMemory> {
        &self.memory
    }

    pub fn part_len(&self) -> usize {
        self.layout.len()
    }

    #[inline]
    fn size(&self) -> usize {
        self.readers.len()
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        debug_assert!(offset < self.size() * self.layout.len());
        self.memory.start().as_ptr().wrapping_add(offset)
    }

    #[inline]
    fn header(&self, rank: usize) -> &Header {
        // SAFETY: a header lies there, aligned, and any bytes are one.
        unsafe { &*self.at(self.layout.header(rank, self.round)).cast() }
    }

    #[inline]
    fn flag(&self, rank: usize) -> &AtomicU32 {
        // SAFETY: as in `header`.
        unsafe { &*self.at(self.layout.flag(rank)).cast() }
    }

    /// Writes `bytes` at `offset` of the next round's buffer, for one `reader` or else for all.
    #[inline]
    pub fn publish(&mut self, offset: usize, bytes: &[u8], reader: Option<usize>) {
        assert!(offset + bytes.len() <= self.layout.capacity());
        let start = self.at(self.layout.buffer(self.rank, self.round.wrapping_add(1)) + offset);
        // SAFETY: the range is within the buffer, whose readers have all finished.
        let room = unsafe { std::slice::from_raw_parts_mut(start, bytes.len()) };
        let reader = &mut self.readers[reader.unwrap_or(self.rank)];
        reader.stores.try_both(room);
        reader.stores.write(room, bytes);
        reader.published += bytes.len() as u64;
    }

    /// Reaches the next round's barrier, in this call. `label_of` gives an earlier call's label.
    #[inline]
    pub fn arrive(
        &mut self,
        (sequence, label): (u64, Label),
        label_of: impl Fn(u64) -> Option<Label>,
        token: u64,
    ) -> Published {
        let since = (self.arrival.sequence + 1).max(sequence.saturating_sub(HISTORY))..sequence;
        let history = since.filter_map(label_of).fold(0, |digest, Label(first, second)| {
            let mixed = (u64::from(digest) ^ first).wrapping_mul(DIGEST_MULTIPLIER).rotate_left(29)
                ^ second;
            (mixed.wrapping_mul(DIGEST_MULTIPLIER) >> 32) as u32
        });
        (self.round, self.arrived, self.checks_in_doubt) = (self.round.wrapping_add(1), 0, 0);
        self.arrival = Arrival { sequence, label, history };
        self.token = token;
        self.header(self.rank).write(self.round, self.arrival);
        let [first, second] = [0, 1].map(|rank| self.layout.buffer(rank, self.round));
        Published {
            first: self.at(first) as usize,
            stride: second as isize - first as isize,
            capacity: self.layout.capacity(),
            ranks: self.size(),
        }
    }

    pub fn call(&self) -> (u64, Label) {
        (self.arrival.sequence, self.arrival.label)
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    #[inline]
    pub fn poll(&mut self) -> Barrier {
        while self.arrived < self.size() {
            // Of two ranks, the other may be writing over this one's header already.
            let (rank, own) = (self.arrived, self.arrival);
            match if rank == self.rank { Some(own) } else { self.header(rank).read(self.round) } {
                Some(theirs) if theirs == own => {}
                Some(theirs) if theirs.sequence != own.sequence => return Barrier::WaitsFor(rank),
                Some(theirs) if theirs.label != own.label => {
                    return Barrier::Mismatch(rank, theirs.label);
                }
                Some(_) if self.checks_in_doubt >= MAX_CHECKS => {}
                _ => return Barrier::WaitsFor(rank),
            }
            self.arrived += 1;
        }
        Barrier::Passed
    }

    /// Histories differ after a mismatch in which no rank waited, such as two roots of a broadcast.
    /// Its stray message then fails the group while all wait here. In case none does, the wait ends at
    /// the second health check.
    pub fn handle_health_check(&mut self) {
        if self.absent().next().is_none() {
            self.checks_in_doubt = self.checks_in_doubt.saturating_add(1);
        }
    }

    pub fn ignore_histories(&mut self) {
        self.checks_in_doubt = MAX_CHECKS;
    }

    /// The ranks that have not reached this rank's barrier.
    pub fn absent(&self) -> impl Iterator<Item = usize> {
        (self.arrived..self.size())
            .filter(|&rank| rank != self.rank && self.header(rank).read(self.round).is_none())
    }

    /// Asks to be woken when the barrier can be passed. False if it need not wait.
    pub fn arm(&mut self) -> bool {
        self.flag(self.rank).store(1, Relaxed);
        fence(SeqCst);
        matches!(self.poll(), Barrier::WaitsFor(_))
    }

    /// Leaves a barrier that is passed. True if this rank's flag or a neighbour's is raised.
    #[inline]
    pub fn leave(&self) -> bool {
        fence(SeqCst);
        let is_raised = |rank| self.flag(rank).load(Relaxed) != 0;
        is_raised(self.rank) || self.neighbours().any(is_raised)
    }

    /// True if it was raised. Whoever lowers a neighbour's flag must wake it.
    pub fn lower_flag(&self, rank: usize) -> bool {
        self.flag(rank).swap(0, Relaxed) != 0
    }

    /// The parent and the children of this rank in the binomial tree.
    #[inline]
    pub fn neighbours(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, size) = (self.rank, self.size());
        let children = (0..rank.trailing_zeros()).map(move |bit| rank + (1 << bit));
        let parent = (rank > 0).then(|| rank & (rank - 1));
        parent.into_iter().chain(children.take_while(move |&child| child < size))
    }

    #[inline]
    pub fn count_read(&mut self, rank: usize, len: usize) {
        self.readers[rank].read += len as u64;
    }

    /// The bytes published for another `rank`, and read from it.
    pub fn traffic(&self, rank: usize) -> (u64, u64) {
        let Reader { published, read, .. } = self.readers[rank];
        (published + self.readers[self.rank].published, read)
    }
}
