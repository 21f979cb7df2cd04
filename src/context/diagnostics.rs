//! What a context can tell about itself, before or after a failure.

use std::fmt;
use std::time::Duration;

use allfold_transport::link;

use super::Context;
use crate::execute::Signature;
use crate::{Operation, Peer, Transport};

/// What has passed between this process and one peer, in all the groups of their devices.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The peer.
    pub peer: Peer,
    /// What connects the two, if anything has needed to.
    pub link: Option<LinkKind>,
    /// Bytes of messages sent to it, without their headers.
    pub sent: u64,
    /// Bytes of messages received from it.
    pub received: u64,
    /// Time that callers spent idle, waiting on it. Waits of a few microseconds go uncounted.
    ///
    /// It does not show which rank is slow: `allfold trace` does. Over links, a collective waits on the
    /// rank that passes the data on, which is often just a neighbour of the slow one. On one host, it
    /// counts the same time against every rank that has yet to arrive.
    pub waited: Duration,
    /// How often a connection to it has been made again after a reset.
    pub reconnections: u64,
}

/// What connects two ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// A rank's queue to itself.
    Local,
    /// Memory that both map.
    SharedMemory,
    /// TCP.
    Tcp,
    /// TLS over TCP.
    Tls,
    /// InfiniBand or RoCE.
    Rdma,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::SharedMemory => "shm",
            Self::Tcp => "tcp",
            Self::Tls => "tls",
            Self::Rdma => "rdma",
        })
    }
}

/// One of a rank's last few collective calls.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallRecord {
    /// Its name and number.
    pub operation: Operation,
    /// The tag that it was numbered under.
    pub tag: u32,
    /// Its name and arguments, as in `all_reduce(1024 x f32, sum)`.
    pub call: String,
    /// Whether this rank did all its part, or refused the call.
    pub finished: bool,
}

impl Context {
    /// The traffic with each rank, this one included. Empty once the context is closed.
    pub fn traffic(&self) -> Vec<Traffic> {
        let Ok(locked) = self.member.lock(Operation::named("traffic")) else { return Vec::new() };
        let with = |rank| {
            let allfold_transport::engine::Traffic { link, sent, received, waited } =
                locked.traffic(self.member.key, rank);
            let link = link.map(|link| match link {
                link::LinkKind::Local => LinkKind::Local,
                link::LinkKind::SharedMemory => LinkKind::SharedMemory,
                link::LinkKind::Tcp => LinkKind::Tcp,
                link::LinkKind::Tls => LinkKind::Tls,
                link::LinkKind::Rdma => LinkKind::Rdma,
            });
            let reconnections =
                locked.link_report(self.member.key, rank).reconnections.unwrap_or(0);
            Traffic {
                peer: self.member.group.peer(rank),
                link,
                sent,
                received,
                waited,
                reconnections,
            }
        };
        (0..self.size()).map(with).collect()
    }

    /// This rank's unfinished collectives and the 64 or so before them, under each of the 64 or so
    /// tags that were used last, oldest first. They can be read after a failure, until the context is
    /// closed.
    pub fn recent_calls(&self) -> Vec<CallRecord> {
        let Ok(locked) = self.member.lock(Operation::named("recent_calls")) else {
            return Vec::new();
        };
        let records = locked.recent_calls(self.member.key).filter_map(|(id, label, finished)| {
            let signature = Signature::from_label(label)?;
            let operation =
                Operation { name: signature.method.name(), sequence: Some(id.sequence) };
            Some(CallRecord { operation, tag: id.tag, call: signature.to_string(), finished })
        });
        records.collect()
    }

    /// What was detected and chosen when this rank started, and by each of its links since,
    /// and why: topics and sentences for people to read, which may change between versions.
    pub fn explain(&self) -> Vec<(&'static str, String)> {
        let mut notes = self.member.notes.clone();
        notes.push(("kernels", crate::reduce::instruction_set().to_owned()));
        let hosts = &self.member.group.hosts;
        let links = match self.member.endpoint.options.transport {
            Transport::Auto => "shared memory within a host, else TCP",
            Transport::Tcp => "TCP only, as set",
            Transport::Rdma => "shared memory within a host, else RDMA",
        };
        notes.push(("links", links.to_owned()));
        if let Some(capacity) = self.member.group.arena(0).capacity() {
            let kib = capacity >> 10;
            notes.push((
                "arena",
                format!("all ranks share one memory, and each publishes up to {kib} KiB at once"),
            ));
        }
        if hosts.crowded {
            notes.push((
                "cores",
                "some host has more ranks than cores, so ranks yield rather than spin".to_owned(),
            ));
        }
        if let Ok(locked) = self.member.lock(Operation::named("explain")) {
            let reports =
                (0..self.size()).map(|rank| (rank, locked.link_report(self.member.key, rank)));
            let linked = reports.filter(|(_, report)| *report != Default::default());
            notes
                .extend(linked.map(|(rank, report)| ("link", format!("to rank {rank}: {report}"))));
        }
        notes
    }
}
