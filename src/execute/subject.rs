//! What a call is, in a form that is cheap to keep and can be put into words later.

use allfold_transport::engine::Label;

use super::call::Call;
use super::filter::Filter;
use super::request::Received;
use super::signature::Signature;
use super::window::Access;
use crate::algorithm::Algorithm;
use crate::trace::{Describe, Kind, Role};

/// A message, or an access to a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct PointToPoint {
    pub name: &'static str,
    /// The other rank, if there is just one.
    pub peer: Option<u32>,
    /// A message's tag, unless any will do.
    pub tag: Option<u32>,
}

impl PointToPoint {
    #[inline(always)]
    pub fn new(name: &'static str, peers: &[usize], tag: Option<u32>) -> Self {
        Self { name, peer: if let [rank] = *peers { Some(rank as u32) } else { None }, tag }
    }

    #[inline(always)]
    pub fn receive(name: &'static str, Filter { sources, tag, .. }: &Filter) -> Self {
        Self::new(name, sources.as_ref().map_or(&[], |peers| peers.ranks()), *tag)
    }

    #[inline(always)]
    pub fn access(access: &Access<'_>) -> Self {
        let peers = match access {
            Access::Put { to: rank, .. } | Access::Get { from: rank, .. } => {
                std::slice::from_ref(rank)
            }
            Access::Wait { from, .. } => from,
            Access::Flush => &[],
        };
        Self::new(access.name(), peers, None)
    }

    /// As in `send(8 bytes, to rank 1, tag 0)`.
    pub fn words(&self, bytes: Option<usize>) -> String {
        let is_outgoing = matches!(self.name, "send" | "put" | "put_signal" | "signal" | "flush");
        let way = if is_outgoing { "to" } else { "from" };
        let arguments = [
            bytes.map(|bytes| format!("{bytes} bytes")),
            self.peer.map(|rank| format!("{way} rank {rank}")),
            self.tag.map(|tag| format!("tag {tag}")),
        ];
        format!("{}({})", self.name, Vec::from_iter(arguments.into_iter().flatten()).join(", "))
    }
}

/// A call, as a trace records it. `group` is the group's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Collective { group: u64, tag: u32, label: Label, algorithm: Option<Algorithm> },
    PointToPoint { group: u64, call: PointToPoint, bytes: Option<usize> },
}

impl Subject {
    #[inline(always)]
    pub fn of(group: u64, tag: u32, call: &Call<'_>) -> Self {
        let collective = |signature: &Signature| Self::Collective {
            group,
            tag,
            label: signature.label(),
            algorithm: None,
        };
        let (call, bytes) = match call {
            Call::Uniform(call) => return collective(&call.signature),
            Call::Collective(signature, _) => return collective(signature),
            Call::Send(send) => (
                PointToPoint::new("send", &[send.to], Some(send.tag)),
                Some(send.tensor.byte_len()),
            ),
            Call::Receive(filter, target) => (PointToPoint::receive(target.name(), filter), None),
            Call::Access(_, access) => {
                let bytes = match access {
                    Access::Put { data, .. } => data.map(|data| data.byte_len()),
                    Access::Get { data, .. } => Some(data.byte_len()),
                    Access::Wait { .. } | Access::Flush => None,
                };
                (PointToPoint::access(access), bytes)
            }
        };
        Self::PointToPoint { group, call, bytes }
    }

    /// With the algorithm that a collective `used`.
    #[inline(always)]
    pub fn with_algorithm(mut self, used: impl FnOnce() -> Option<Algorithm>) -> Self {
        if let Self::Collective { algorithm, .. } = &mut self {
            *algorithm = used();
        }
        self
    }

    /// With what a receive or a probe has found.
    #[inline]
    pub fn with_received(mut self, received: &Received) -> Self {
        if let Self::PointToPoint { call, bytes, .. } = &mut self {
            (call.peer, call.tag) = (Some(received.source as u32), Some(received.tag));
            *bytes = Some(received.bytes);
        }
        self
    }
}

impl Describe for Subject {
    fn describe(&self) -> Kind {
        match *self {
            Self::Collective { group, tag, label, algorithm } => {
                let signature = Signature::from_label(label).expect("this rank made the label");
                Kind {
                    group,
                    tag,
                    role: Role::Collective { needs_all: signature.method.needs_all() },
                    name: signature.method.name().to_owned(),
                    call: signature.to_string(),
                    algorithm: algorithm.map(|algorithm| algorithm.name().to_owned()),
                }
            }
            Self::PointToPoint { group, call, bytes } => {
                let role = match (call.name, call.peer) {
                    ("send", Some(rank)) => Role::Send { to: rank as usize },
                    ("recv", Some(rank)) => Role::Receive { from: rank as usize },
                    _ => Role::Other,
                };
                let (tag, name) = (call.tag.unwrap_or(0), call.name.to_owned());
                Kind { group, tag, role, name, call: call.words(bytes), algorithm: None }
            }
        }
    }
}
