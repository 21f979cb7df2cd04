//! Notices a dead rank, which NCCL may never do.
//!
//! On a group of their own, ranks await a goodbye from those a power of two away. One that is lost
//! without a goodbye has died, and its neighbour ends that group, which every rank then sees.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll};
use std::thread;
use std::time::Duration;

use super::wait::{self, GRACE};
use crate::context::thread_waker;
use crate::{Context, Error, Operation, Pending, Received, Result};

const GREETING: u32 = 0;
/// Its message is the number of collectives that the rank enqueued.
const GOODBYE: u32 = 1;
/// Other users of the group have the tags from this one on.
pub(super) const FREE_TAG: u32 = 2;
/// Work that is cut short may send wrong data, so a failure is announced this long before that.
pub(super) const NOTICE_TIME: Duration = Duration::from_millis(50);

/// The reason that ends the group is one of these, and then the rank and its fate, or any text.
const LOST: &str = "lost ";
const ABORTED: &str = "aborted ";

pub(super) struct Watch {
    parent: Context,
    group: Context,
    news: Arc<News>,
}

/// What the watch's thread has learnt.
#[derive(Default)]
struct News {
    /// A neighbour has left or been lost, or the group has ended.
    is_any: AtomicBool,
    /// The fewest collectives that a neighbour left after, and its rank.
    earliest: Mutex<Option<(u64, usize)>>,
}

impl Watch {
    /// Every rank of `parent` must call it.
    pub fn start(parent: &Context) -> Result<Self> {
        let group = parent.split(Some(0), 0)?.expect("a rank that gives a colour gets a group");
        let watch = Self { parent: parent.clone(), group, news: Arc::default() };
        watch.listen().inspect_err(|error| report(&watch.group, error))?;
        Ok(watch)
    }

    fn listen(&self) -> Result<()> {
        let neighbours = neighbours(&self.group);
        if neighbours.is_empty() {
            return Ok(());
        }
        // Without a connection, a rank that has left looks like one that has died.
        neighbours.iter().try_for_each(|&rank| self.group.send(&[0u8], rank, GREETING))?;
        neighbours
            .iter()
            .try_for_each(|&rank| self.group.recv(&mut [0u8], rank, GREETING).map(drop))?;
        let (group, news) = (self.group.with_timeout(Duration::MAX), self.news.clone());
        let expect = |rank| group.start([0; 8], |scope, count| scope.recv(count, rank, GOODBYE));
        let goodbyes = neighbours.into_iter().map(expect).collect();
        wait::spawn("allfold-watch", move || await_goodbyes(&group, goodbyes, &news)).map(drop)
    }

    /// Whether any rank is known to have gone or given up. Unlike [`failure`](Self::failure), it takes no lock.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.news.is_any.load(SeqCst)
    }

    /// Why work cannot be trusted to finish, for a rank that has enqueued so many `collectives`.
    pub fn failure(&self, collectives: u64) -> Option<Error> {
        let earliest = *self.news.earliest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((count, rank)) = earliest.filter(|&(count, _)| count < collectives) {
            let cause = format!("left the communicator before collective #{}", count + 1);
            self.group.abort(&format!("{LOST}{rank} {cause}"));
        }
        // Closing a context is no reason to end its communicators.
        let is_failure = |error: &Error| !matches!(error, Error::Closed { .. });
        let own = || self.group.failure().map(|error| self.decode(error));
        self.parent.failure().filter(is_failure).or_else(own)
    }

    fn decode(&self, error: Error) -> Error {
        let Error::Aborted { operation, rank, reason } = error else { return error };
        let lost = reason.strip_prefix(LOST).and_then(|loss| {
            let (rank, cause) = loss.split_once(' ')?;
            let peer = self.group.traffic().into_iter().nth(rank.parse().ok()?)?.peer;
            Some(Error::PeerLost { operation, peer, cause: cause.into() })
        });
        let reason = reason.strip_prefix(ABORTED).unwrap_or(&reason).into();
        lost.unwrap_or(Error::Aborted { operation, rank, reason })
    }

    /// Tells every rank that this one has given up, unless they know of an earlier cause.
    pub fn announce(&self, reason: &str) {
        self.group.abort(&format!("{ABORTED}{reason}"));
    }

    /// Like [`announce`](Self::announce), but a lost rank is passed on as that.
    pub fn report(&self, error: &Error) {
        report(&self.group, error);
    }

    /// The watch's own group, whose calls fail as soon as it knows of a failure.
    pub fn group(&self) -> &Context {
        &self.group
    }

    /// Tells the neighbours that this rank has done its part of so many `collectives`.
    pub fn leave(&self, collectives: u64) {
        let group = self.group.with_timeout(GRACE);
        for rank in neighbours(&group) {
            // It fails if that neighbour has left first.
            let _ = group.send(&collectives.to_le_bytes(), rank, GOODBYE);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // This ends the thread. Whatever it could report, the communicator already has.
        let _ = self.group.clone().close();
    }
}

fn neighbours(group: &Context) -> BTreeSet<usize> {
    let (rank, size) = (group.rank(), group.size());
    let distances = (0..).map(|power| 1 << power).take_while(|&distance| distance < size);
    distances.flat_map(|by| [(rank + by) % size, (rank + size - by) % size]).collect()
}

fn report(group: &Context, error: &Error) {
    group.abort(&match error {
        Error::PeerLost { peer, cause, .. } => format!("{LOST}{} {cause}", peer.rank),
        _ => format!("{ABORTED}{error}"),
    });
}

/// Sleeps until each neighbour has left or been lost, or the group has ended.
fn await_goodbyes(group: &Context, mut goodbyes: Vec<Pending<[u8; 8], Received>>, news: &News) {
    let waker = thread_waker();
    loop {
        goodbyes.retain_mut(|goodbye| {
            match Pin::new(goodbye).poll(&mut task::Context::from_waker(&waker)) {
                Poll::Pending => return true,
                Poll::Ready(Ok((count, received))) => {
                    let left = (u64::from_le_bytes(count), received.source);
                    let mut earliest = news.earliest.lock().unwrap_or_else(PoisonError::into_inner);
                    *earliest = Some(earliest.map_or(left, |other| other.min(left)));
                }
                // This does nothing if the error is that the group has ended.
                Poll::Ready(Err(error)) => report(group, &error),
            }
            news.is_any.store(true, SeqCst);
            false
        });
        if goodbyes.is_empty() {
            return;
        }
        thread::park();
    }
}

/// The same failure, as met by another call.
pub(super) fn during(current: Operation, mut error: Error) -> Error {
    if let Error::PeerLost { operation, .. }
    | Error::Unreachable { operation, .. }
    | Error::Aborted { operation, .. }
    | Error::Closed { operation } = &mut error
    {
        *operation = current;
    }
    error
}
