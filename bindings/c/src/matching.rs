//! Receives that choose among messages, and probes.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use allfold::{Error, Received};

use crate::arguments::{Checked, Out, borrow, borrow_optional, naturals, to_int};
use crate::bytes::{Bytes, PendingList};
use crate::call::{Call, submit};
use crate::context::Context;
use crate::dtype::Dtype;
use crate::handle::free;
use crate::request::Request;
use crate::status::{Result, Status, guard};

/// A filter's flag: it takes every tag.
pub const ALLFOLD_ANY_TAG: u32 = 1;
/// A filter's flag: the call fails once one of its sources has died, and not only once all are lost.
pub const ALLFOLD_FAIL_ON_LOSS: u32 = 2;
/// A filter's flag: allfold_recv_matching uses up a message that is too long, and keeps its front.
/// The call still gives ALLFOLD_TOO_LONG.
pub const ALLFOLD_TRUNCATE: u32 = 4;

/// Which messages a call takes. It gets the oldest that passes. A null filter passes every message.
#[repr(C)]
pub struct Filter {
    /// The ranks to take a message from. If `source_count` is 0, that is every rank.
    sources: *const c_int,
    source_count: usize,
    tag: u32,
    /// Any of ALLFOLD_ANY_TAG, ALLFOLD_FAIL_ON_LOSS and ALLFOLD_TRUNCATE, or 0.
    flags: u32,
}

/// Describes a message. Wherever a call takes one, it may be null. It will never gain a field.
#[repr(C)]
pub struct Envelope {
    source: c_int,
    tag: u32,
    /// In bytes.
    length: usize,
}

/// A message that a claim has set aside.
pub struct Message(allfold::Message);

unsafe fn read_filter(filter: *const Filter) -> Checked<allfold::Filter> {
    let mut read = allfold::Filter::any();
    // SAFETY: the header's rules.
    let Some(filter) = unsafe { borrow_optional(filter, "filter") }? else { return Ok(read) };
    if filter.flags & !(ALLFOLD_ANY_TAG | ALLFOLD_FAIL_ON_LOSS | ALLFOLD_TRUNCATE) != 0 {
        return Err(format!("`flags` is {:#x}, which has a bit that is no flag", filter.flags));
    }
    if filter.source_count > 0 {
        // SAFETY: the header's rules.
        read = read.sources(&unsafe { naturals(filter.sources, filter.source_count, "sources") }?);
    }
    if filter.flags & ALLFOLD_ANY_TAG == 0 {
        read = read.tag(filter.tag);
    }
    if filter.flags & ALLFOLD_TRUNCATE != 0 {
        read = read.truncate();
    }
    Ok(if filter.flags & ALLFOLD_FAIL_ON_LOSS == 0 { read } else { read.fail_on_loss() })
}

fn report(envelope: Out<Envelope>) -> impl Fn(&allfold::Result<Received>) {
    move |outcome| {
        if let &(Ok(Received { source: rank, tag, bytes: length, .. })
        | Err(Error::TooLong { rank, tag, length, .. })) = outcome
        {
            envelope.set(Envelope { source: to_int(rank), tag, length });
        }
    }
}

/// Like allfold_recv, for the oldest message that passes `filter`. Messages from one rank come in
/// the order that they were sent, whatever their tags. `envelope` is set on ALLFOLD_TOO_LONG too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_recv_matching(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    filter: *const Filter,
    envelope: *mut Envelope,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let call = Call::typed(context, dtype, request)?;
        let (filter, envelope) = (read_filter(filter)?, Out::optional(envelope, "envelope")?);
        let data = call.output(data, count);
        submit!(call.recv_matching(data, filter), report(envelope))
    })
}

/// Gives a list of one string: the oldest message that passes `filter`, whatever its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_recv_bytes(
    context: *const Context,
    filter: *const Filter,
    out: *mut *mut Bytes,
    envelope: *mut Envelope,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (out, call) = (Out::handle(out, "out"), Call::new(context, request));
        let (out, call) = (out?, call?.unless_refused()?);
        let (filter, envelope) = (read_filter(filter)?, Out::optional(envelope, "envelope")?);
        let (list, strings) = PendingList::new(vec![Vec::new()], out);
        let string = &mut strings[0];
        submit!(call.recv_bytes(string, filter), |outcome| {
            report(envelope)(outcome);
            list.deliver(outcome)
        })
    })
}

/// Waits for a message that passes `filter`, and describes it. The message stays for a receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_probe(
    context: *const Context,
    filter: *const Filter,
    envelope: *mut Envelope,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let call = Call::new(context, request)?.unless_refused()?;
        let (filter, envelope) = (read_filter(filter)?, Out::optional(envelope, "envelope")?);
        submit!(call.probe(filter), report(envelope))
    })
}

/// Like allfold_probe, but never blocks. It sets `*found` to whether such a message has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_try_probe(
    context: *const Context,
    filter: *const Filter,
    found: *mut bool,
    envelope: *mut Envelope,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let found = Out::required(found, "found")?;
        found.set(false);
        let (filter, envelope) = (read_filter(filter)?, Out::optional(envelope, "envelope")?);
        if let Some(received) = Context::read(context)?.try_probe(filter)? {
            found.set(true);
            report(envelope)(&Ok(received));
        }
        Ok(())
    })
}

unsafe fn claim(
    (context, filter): (*const Context, *const Filter),
    (out, envelope): (*mut *mut Message, *mut Envelope),
    call: fn(&allfold::Context, allfold::Filter) -> allfold::Result<Option<allfold::Message>>,
) -> Result {
    // SAFETY: the header's rules.
    unsafe {
        let out = Out::handle(out, "out")?;
        let (filter, envelope) = (read_filter(filter)?, Out::optional(envelope, "envelope")?);
        if let Some(message) = call(Context::read(context)?, filter)? {
            report(envelope)(&Ok(message.envelope()));
            out.give(Message(message));
        }
    }
    Ok(())
}

/// Waits for a message that passes `filter`, and sets it aside for allfold_recv_claimed. No other
/// thread's receive can take it meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_claim(
    context: *const Context,
    filter: *const Filter,
    out: *mut *mut Message,
    envelope: *mut Envelope,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        claim((context, filter), (out, envelope), |it, filter| it.claim(filter).map(Some))
    })
}

/// Like allfold_claim, but never blocks. `*out` is null if no such message has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_try_claim(
    context: *const Context,
    filter: *const Filter,
    out: *mut *mut Message,
    envelope: *mut Envelope,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { claim((context, filter), (out, envelope), allfold::Context::try_claim) })
}

/// Receives a claimed message into the front of `data`. It is refused if the message has been
/// received already, or if its send was cancelled meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_recv_claimed(
    context: *const Context,
    data: *mut c_void,
    count: usize,
    dtype: MaybeUninit<Dtype>,
    message: *const Message,
    request: *mut *mut Request,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let call = Call::typed(context, dtype, request)?;
        let (message, data) = (&borrow(message, "message")?.0, call.output(data, count));
        submit!(call.recv_claimed(data, message))
    })
}

/// Ends the claim. If the message has not been received, other receives can have it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_message_free(message: *mut Message) {
    // SAFETY: the header's rules.
    unsafe { free(message) }
}
