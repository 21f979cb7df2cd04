//! Hands calls to NCCL, and sees them onto their streams.

use std::ptr;

use super::Communicator;
use super::call::{Call, grouped};
use super::member::{self, Locked, Member};
use super::refusal::refused;
use crate::{Operation, Result};

#[inline]
pub(super) fn one(on: &Communicator, operation: Operation, call: Call<'_>) -> Result<()> {
    let member = &*on.member;
    if call.peer() == Some(member.rank) {
        let reason = "a message to this rank itself must be in a group with its receive";
        return Err(refused(operation.name)(reason.into()));
    }
    let enqueue = || {
        let mut comm = member.lock(operation)?;
        comm.admit(&on.stream, operation, on.timeout)?;
        member.count(call.peer().is_none());
        // SAFETY: it is the member's, and locked. The handle's stream exists.
        member::issue(&mut [comm], operation, on.timeout, |comms| unsafe {
            call.issue(operation, member, comms[0].handle(), on.stream.handle)
        })
    };
    enqueue().map_err(|error| member::fail(&[member], error))
}

pub(super) fn together(calls: &[(Communicator, Call<'_>)]) -> Result<()> {
    let operation = Operation::named("Group::enqueue");
    let Some(limit) = calls.iter().map(|(on, _)| on.timeout).min() else { return Ok(()) };
    // Threads that lock in one order cannot deadlock.
    let address = |member: &Member| ptr::from_ref(member).addr();
    let mut members: Vec<_> = calls.iter().map(|(on, _)| &*on.member).collect();
    members.sort_unstable_by_key(|member| address(member));
    members.dedup_by_key(|member| address(member));
    let gpu = &members[0].gpu;
    if members.iter().any(|member| !member.gpu.nccl().is_same(gpu.nccl())) {
        let reason = "its communicators come from different copies of NCCL";
        return Err(refused(operation.name)(reason.into()));
    }
    let enqueue = || {
        let mut comms: Vec<_> =
            members.iter().map(|it| it.lock(operation)).collect::<Result<_>>()?;
        for (member, comm) in members.iter().zip(&mut comms) {
            let first = calls.iter().find(|(on, _)| ptr::eq(&*on.member, *member));
            first.map_or(Ok(()), |(on, _)| comm.admit(&on.stream, operation, limit))?;
        }
        let issue = |comms: &[Locked<'_>], (on, call): &(Communicator, Call<'_>)| {
            let member = &*on.member;
            let comm = comms[members.partition_point(|it| address(it) < address(member))].handle();
            member.count(call.peer().is_none());
            // SAFETY: as for one call.
            let issue = || unsafe { call.issue(operation, member, comm, on.stream.handle) };
            let is_current = member.gpu.ordinal() == gpu.ordinal();
            if is_current { issue() } else { member.gpu.enter(operation, issue) }.map(drop)
        };
        member::issue(&mut comms, operation, limit, |comms| {
            grouped(gpu.nccl(), operation, || calls.iter().try_for_each(|it| issue(comms, it)))
        })
    };
    enqueue().map_err(|error| member::fail(&members, error))
}
