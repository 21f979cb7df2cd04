//! One-sided accesses that need the engine.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use allfold_transport::engine::{Engine, Owner, Place, Transfer};
use allfold_transport::{SignalAdd, UnboundBuffer};

use super::Executor;
use crate::execute::call::{CallOptions, unbound};
use crate::execute::id::RequestId;
use crate::execute::memory::copying_sink;
use crate::execute::reporter::Note;
use crate::execute::request::{Kind, Peers, Request, State, Waiting};
use crate::execute::subject::PointToPoint;
use crate::execute::window::{Access, Direct, WindowMap};
use crate::{Error, Operation};

impl Executor {
    #[inline(never)]
    pub(super) fn begin_access(
        &mut self,
        engine: &mut Engine,
        options: CallOptions,
        map: &WindowMap,
        access: Access<'static>,
    ) -> Option<RequestId> {
        let (key, operation) = (options.key, Operation::named(access.name()));
        self.reporter.note(key, Note::PointToPoint(PointToPoint::access(&access)));
        if let Err(reason) = map.check(&access) {
            return Some(self.refuse(options, operation, Error::Refused { operation, reason }));
        }
        let (owner, window) =
            (Owner { token: self.requests.next_id().token(0), group: key }, map.id);
        let place = |rank, offset| Place { window, rank, offset: offset * map.dtype.size() };
        let (peers, transfer) = match access {
            Access::Put { to: rank, .. } | Access::Get { from: rank, .. }
                if map.regions.mapped(rank).is_some() =>
            {
                if let Some(region) = map.regions.ready(rank).or_else(|| {
                    map.regions.mapped(rank).filter(|_| engine.validate(owner, window, rank))
                }) {
                    if let Direct::Notify(rank) = map.copy(region, &access) {
                        engine.notify_signal(key, rank);
                    }
                    return None;
                }
                (Peers::One([rank]), Transfer::ENDED)
            }
            Access::Put { data, to, offset, add } => {
                // SAFETY: the promise of `begin_call`.
                let source = data.map_or(UnboundBuffer::EMPTY, |data| unsafe { unbound(data) });
                let add = add.unwrap_or(SignalAdd::NONE);
                (Peers::One([to]), engine.put(owner, place(to, offset), source, add)?)
            }
            Access::Get { data, from, offset } => {
                // SAFETY: the promise of `begin_call`, and the tensor came from an exclusive borrow.
                let sink = copying_sink(unsafe { unbound(data.into()) }, map.dtype);
                (Peers::One([from]), engine.get(owner, place(from, offset), sink))
            }
            Access::Wait { signal, threshold, from } => {
                let peers =
                    if let [rank] = *from { Peers::One([rank]) } else { Peers::Any(from.into()) };
                (peers, engine.await_signal(owner, window, (signal, threshold), from))
            }
            Access::Flush => {
                fence(SeqCst);
                let (transfer, ranks) = engine.await_puts(owner, window);
                (Peers::Any(ranks), transfer)
            }
        };
        Some(self.track(
            options,
            operation,
            State::Transfer(Waiting { kind: Kind::Access, peers, tag: None, transfer }),
        ))
    }

    pub(super) fn handle_freed(&mut self, token: u64, rank: usize) {
        if let Some((id, &mut Request { group, operation, .. })) = self.transfer(token) {
            let (peer, cause) = (self.groups[group].peer(rank), "has freed the window".into());
            self.finish(id, Err(Box::new(Error::PeerLost { operation, peer, cause })));
        }
    }
}
