//! Puts the transport's failures into words.

use allfold_transport::Loss;
use allfold_transport::engine::{Failure, Label};

use super::group::Group;
use super::signature::Signature;
use crate::{Error, Operation};

/// The error for a call in a group that has failed.
pub(super) fn failure(group: &Group, operation: Operation, failure: &Failure) -> Error {
    match *failure {
        Failure::Lost { rank, witness, ref loss } => lost(group, operation, rank, witness, loss),
        Failure::Differs { sequence, first, second } => Error::Mismatch {
            sequence,
            ranks: [first.rank, second.rank],
            calls: [words(first.label), words(second.label)],
        },
        Failure::Length { sequence, label, from, to, sent, expected } => {
            let sending = format!("{} to send {sent} bytes to rank {to}", words(label));
            let expecting =
                format!("{} to receive {expected} bytes from rank {from}", words(label));
            Error::Mismatch { sequence, ranks: [from, to], calls: [sending, expecting] }
        }
        Failure::TimedOut { sequence, label, after, ref missing } => {
            let name = Signature::from_label(label)
                .map_or(operation.name, |signature| signature.method.name());
            Error::TimedOut {
                operation: Operation { name, sequence: Some(sequence) },
                after,
                ranks: missing.ranks(),
            }
        }
        Failure::Aborted { rank, ref reason } => {
            Error::Aborted { operation, rank, reason: reason.clone() }
        }
    }
}

/// The error for a call that needs `rank`, which `witness` has lost.
pub(super) fn lost(
    group: &Group,
    operation: Operation,
    rank: usize,
    witness: usize,
    loss: &Loss,
) -> Error {
    let peer = group.peer(rank);
    let cause = match loss {
        Loss::Left => "has left the group".to_owned(),
        Loss::Quit { reason } => format!("has left the group: {reason}"),
        Loss::Closed => "closed its connection".to_owned(),
        Loss::Vanished { error } => format!("stopped answering: {error}"),
        Loss::Garbled { error } => return Error::garbled(operation, peer, error),
        Loss::Refused { address, error } => format!(
            "is gone: rank {witness} dialled {address}: {error}. \
             If it is still running, set ALLFOLD_INTERFACE or ALLFOLD_ADVERTISE on its host"
        ),
        Loss::Unreachable { address, error } => {
            let (address, cause) = (Box::new(*address), error.clone());
            return Error::Unreachable { operation, peer, from: witness, address, cause };
        }
    };
    Error::PeerLost { operation, peer, cause }
}

fn words(label: Label) -> String {
    Signature::from_label(label)
        .map_or_else(|| format!("an unknown call {label:x?}"), |signature| signature.to_string())
}
