//! Sends, receives and probes.

use std::sync::Mutex;

use super::prelude::*;
use crate::message::{Claim, Incoming, Mode, Outcome, Outgoing, Pattern};
use crate::request::{Active, Operation, Request, SENT, detached};

/// Exports the blocking, non-blocking and persistent sends of each mode.
macro_rules! sends {
    ($($mode:ident: $blocking:ident, $non_blocking:ident, $persistent:ident;)*) => {$(
        export! {
            fn $blocking(start: Address, count: c_int, datatype: Handle, to: c_int, tag: c_int, comm: Ref<Comm>) -> Result {
                let buffer = Buffer::new(start, count, datatype)?;
                match Mode::$mode {
                    Mode::Buffered => Request::once(send(comm, &buffer, to, tag, Mode::$mode)?).map(drop),
                    mode => Outgoing::new(&comm, &buffer, to, tag, mode)?.run(&comm.context),
                }
            }

            fn $non_blocking(
                start: Address, count: c_int, datatype: Handle, to: c_int, tag: c_int, comm: Ref<Comm>, request: Handles,
            ) -> Result {
                let buffer = Buffer::new(start, count, datatype)?;
                if Mode::$mode == Mode::Buffered {
                    return request.give(Request::once(send(comm, &buffer, to, tag, Mode::$mode)?)?);
                }
                let outgoing = Outgoing::new(&comm, &buffer, to, tag, Mode::$mode)?;
                match Active::send(comm, outgoing) {
                    Some(active) => request.give(Request::Once(active.into())),
                    None => request.set(SENT),
                }
            }

            fn $persistent(
                start: Address, count: c_int, datatype: Handle, to: c_int, tag: c_int, comm: Ref<Comm>, request: Handles,
            ) -> Result {
                request.give(Request::persistent(send(comm, &Buffer::new(start, count, datatype)?, to, tag, Mode::$mode)?))
            }
        }
    )*};
}

sends! {
    Standard: Send, Isend, Send_init;
    Standard: Rsend, Irsend, Rsend_init;
    Synchronous: Ssend, Issend, Ssend_init;
    Buffered: Bsend, Ibsend, Bsend_init;
}

fn send(comm: Ref<Comm>, buffer: &Buffer, to: c_int, tag: c_int, mode: Mode) -> Result<Operation> {
    let outgoing = Outgoing::new(&comm, buffer, to, tag, mode)?;
    Ok(Operation::messages(comm, Vec::new(), vec![outgoing]))
}

fn receive(comm: Ref<Comm>, buffer: &Buffer, source: c_int, tag: c_int) -> Result<Operation> {
    let incoming = Incoming::new(&comm, buffer, source, tag)?;
    Ok(Operation::messages(comm, vec![incoming], Vec::new()))
}

/// A send and a receive, each with its rank and tag.
#[inline(always)]
fn exchange(
    comm: &Comm,
    sent: (&Buffer, c_int, c_int),
    received: (&Buffer, c_int, c_int),
) -> Result<(Outgoing, Incoming)> {
    let incoming = Incoming::new(comm, received.0, received.1, received.2)?;
    Ok((Outgoing::beside(&incoming, comm, sent.0, sent.1, sent.2)?, incoming))
}

/// The receive of a claimed message, and its communicator.
fn receive_claimed(buffer: &Buffer, message: Handles) -> Result<(Incoming, Ref<Comm>)> {
    let claim =
        if message.get_at(0)? == MESSAGE_NO_PROC { None } else { Some(message.find::<Claim>()?) };
    let incoming = Incoming::claimed(buffer, claim.clone())?;
    message.set(MESSAGE_NULL)?;
    let comm = match claim {
        Some(claim) => {
            claim.remove();
            claim.comm.clone()
        }
        None => Ref::find(COMM_SELF)?,
    };
    Ok((incoming, comm))
}

#[inline]
fn report((received, result): Outcome, status: Statuses) -> Result {
    status.set(received);
    result
}

fn report_claim(claim: Option<Claim>, message: Handles, status: Statuses) -> Result {
    status.set(claim.as_ref().map_or(Status::NO_PROC, |claim| claim.message.envelope().into()));
    claim.map_or_else(|| message.set(MESSAGE_NO_PROC), |claim| message.give(claim))
}

/// The buffer for buffered sends, which is only given back: each of them gets memory of its own.
static ATTACHED: Mutex<Option<(Address, usize)>> = Mutex::new(None);

export!(
    fn Recv(
        start: Address,
        count: c_int,
        datatype: Handle,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        status: Statuses,
    ) -> Result {
        let incoming = Incoming::new(&comm, &Buffer::new(start, count, datatype)?, source, tag)?;
        report(incoming.run(&comm.context), status)
    }

    fn Irecv(
        start: Address,
        count: c_int,
        datatype: Handle,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        request: Handles,
    ) -> Result {
        request.give(Request::once(receive(
            comm,
            &Buffer::new(start, count, datatype)?,
            source,
            tag,
        )?)?)
    }

    fn Recv_init(
        start: Address,
        count: c_int,
        datatype: Handle,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        request: Handles,
    ) -> Result {
        request.give(Request::persistent(receive(
            comm,
            &Buffer::new(start, count, datatype)?,
            source,
            tag,
        )?))
    }

    fn Sendrecv(
        input: Address,
        input_count: c_int,
        input_type: Handle,
        to: c_int,
        send_tag: c_int,
        output: Address,
        output_count: c_int,
        output_type: Handle,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        status: Statuses,
    ) -> Result {
        let (input, output) = (
            Buffer::new(input, input_count, input_type)?,
            Buffer::new(output, output_count, output_type)?,
        );
        let (outgoing, incoming) = exchange(&comm, (&input, to, send_tag), (&output, source, tag))?;
        report(outgoing.run_beside(&incoming, &comm.context), status)
    }

    fn Isendrecv(
        input: Address,
        input_count: c_int,
        input_type: Handle,
        to: c_int,
        send_tag: c_int,
        output: Address,
        output_count: c_int,
        output_type: Handle,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        request: Handles,
    ) -> Result {
        let (input, output) = (
            Buffer::new(input, input_count, input_type)?,
            Buffer::new(output, output_count, output_type)?,
        );
        let (outgoing, incoming) = exchange(&comm, (&input, to, send_tag), (&output, source, tag))?;
        request.give(Request::once(Operation::messages(comm, vec![incoming], vec![outgoing]))?)
    }

    fn Sendrecv_replace(
        start: Address,
        count: c_int,
        datatype: Handle,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        status: Statuses,
    ) -> Result {
        Sendrecv(
            start, count, datatype, to, send_tag, start, count, datatype, source, tag, comm, status,
        )
    }

    fn Isendrecv_replace(
        start: Address,
        count: c_int,
        datatype: Handle,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        request: Handles,
    ) -> Result {
        Isendrecv(
            start, count, datatype, to, send_tag, start, count, datatype, source, tag, comm,
            request,
        )
    }

    fn Probe(source: c_int, tag: c_int, comm: Ref<Comm>, status: Statuses) -> Result {
        status.set(match Pattern::new(&comm, source, tag)? {
            Some(pattern) => comm.context.probe(pattern.filter())?.into(),
            None => Status::NO_PROC,
        });
        Ok(())
    }

    fn Iprobe(
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        found: Pointer<c_int>,
        status: Statuses,
    ) -> Result {
        let envelope = match Pattern::new(&comm, source, tag)? {
            Some(pattern) => comm.context.try_probe(pattern.filter())?.map(Status::from),
            None => Some(Status::NO_PROC),
        };
        envelope.inspect(|&envelope| status.set(envelope));
        found.set_flag(envelope.is_some())
    }

    fn Mprobe(
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        message: Handles,
        status: Statuses,
    ) -> Result {
        let claim = match Pattern::new(&comm, source, tag)? {
            Some(pattern) => Some(Claim { message: comm.context.claim(pattern.filter())?, comm }),
            None => None,
        };
        report_claim(claim, message, status)
    }

    fn Improbe(
        source: c_int,
        tag: c_int,
        comm: Ref<Comm>,
        found: Pointer<c_int>,
        message: Handles,
        status: Statuses,
    ) -> Result {
        let claim = match Pattern::new(&comm, source, tag)? {
            Some(pattern) => match comm.context.try_claim(pattern.filter())? {
                Some(message) => Some(Claim { message, comm }),
                None => return found.set_flag(false),
            },
            None => None,
        };
        found.set_flag(true)?;
        report_claim(claim, message, status)
    }

    fn Mrecv(
        start: Address,
        count: c_int,
        datatype: Handle,
        message: Handles,
        status: Statuses,
    ) -> Result {
        let (incoming, comm) = receive_claimed(&Buffer::new(start, count, datatype)?, message)?;
        report(incoming.run(&comm.context), status).map_err(|error| comm.own(error))
    }

    fn Imrecv(
        start: Address,
        count: c_int,
        datatype: Handle,
        message: Handles,
        request: Handles,
    ) -> Result {
        let (incoming, comm) = receive_claimed(&Buffer::new(start, count, datatype)?, message)?;
        request.give(Request::once(Operation::messages(comm, vec![incoming], Vec::new()))?)
    }

    fn Buffer_attach(start: Address, size: usize) -> Result {
        let mut attached = lock(&ATTACHED);
        if attached.is_some() {
            fail!(ERR_BUFFER, "a buffer is attached already");
        }
        *attached = Some((start, size));
        Ok(())
    }

    fn Buffer_detach(start: Pointer<Address>, size: Pointer<c_int>) -> Result {
        let attached = lock(&ATTACHED).take().unwrap_or((Address::NULL, 0));
        start.set(attached.0)?;
        size.set_number(attached.1)?;
        detached::wait_for_buffered()
    }
);
