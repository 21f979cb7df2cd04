//! Hands calls to NCCL, and sees them onto their streams.

use std::ptr;

use super::Communicator;
use super::call::{Call, grouped};
use super::ffi::nccl::Progress;
use super::member::{self, Member};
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
        let comm = member.lock(operation)?;
        member.count(call.peer().is_none());
        // SAFETY: it is the member's, and locked. The handle's stream exists.
        let issue = || unsafe { call.issue(operation, member, comm.handle, on.stream.handle) };
        match member.gpu.enter(operation, issue)? {
            Progress::Done => Ok(()),
            Progress::Ongoing => member::wait_for_host(&[comm], operation, on.timeout),
        }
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
        let comms: Vec<_> = members.iter().map(|it| it.lock(operation)).collect::<Result<_>>()?;
        let issue = |(on, call): &(Communicator, Call<'_>)| {
            let member = &*on.member;
            let comm = comms[members.partition_point(|it| address(it) < address(member))].handle;
            member.count(call.peer().is_none());
            // SAFETY: as for one call.
            let issue = || unsafe { call.issue(operation, member, comm, on.stream.handle) };
            let is_current = member.gpu.ordinal() == gpu.ordinal();
            if is_current { issue() } else { member.gpu.enter(operation, issue) }.map(drop)
        };
        let issue_all = || grouped(gpu.nccl(), operation, || calls.iter().try_for_each(issue));
        match gpu.enter(operation, issue_all)? {
            Progress::Done => Ok(()),
            Progress::Ongoing => member::wait_for_host(&comms, operation, limit),
        }
    };
    enqueue().map_err(|error| member::fail(&members, error))
}
