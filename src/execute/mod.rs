//! Runs schedules over the transport. One executor serves blocking and non-blocking calls, every
//! dtype and every link.

mod access;
mod blame;
mod call;
mod collective;
mod group;
mod lane;
mod memory;
mod message;
mod request;
mod signature;
mod table;
mod timer;
mod workspace;

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Instant;

use allfold_transport::engine::{CallId, Engine, Event, GroupKey};
use allfold_transport::progress::Scheduler;

pub(crate) use self::access::{Access, Direct, WindowMap};
pub(crate) use self::call::{
    Call, Describe, Direction, Operands, Plain, Stage, Stages, Terms, Work,
};
pub(crate) use self::group::Group;
pub use self::message::Received;
pub(crate) use self::signature::{Method, Signature};
pub(crate) use self::table::RequestId;
use self::{group::Groups, table::Requests, workspace::Workspaces};

/// The requests of one device, and the memory that they work in.
#[derive(Default)]
pub(crate) struct Executor {
    groups: Groups,
    requests: Requests,
    /// Collectives that wait for earlier ones of their group and tag.
    queued: BTreeMap<(GroupKey, CallId), RequestId>,
    workspaces: Workspaces,
    /// Those of the requests that have just finished.
    wakers: Vec<Waker>,
}

impl Scheduler for Executor {
    #[inline]
    fn handle_events(&mut self, engine: &mut Engine, wakers: &mut Vec<Waker>) {
        while let Some(event) = engine.poll_event() {
            match event {
                Event::Finished { token, rank, len } => {
                    self.handle_finished(engine, token, rank, len)
                }
                Event::Lost { token, rank } => self.handle_lost(engine, token, rank),
                Event::TooLong { token, rank, len } => self.handle_too_long(token, rank, len),
                Event::Freed { token, rank } => self.handle_freed(token, rank),
                Event::GroupFailed(key) => self.handle_group_failure(engine, key),
                // It only wakes the caller, who reads the outcome from the engine.
                Event::Shrunk(_) => {}
            }
        }
        if !self.wakers.is_empty() {
            wakers.append(&mut self.wakers);
        }
        self.requests.has_news = false;
    }

    fn handle_time(&mut self, engine: &mut Engine, now: Instant) -> Option<Instant> {
        self.run_timers(engine, now)
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.requests.has_news
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.requests.unfinished > 0
    }
}
