//! Looks at a message before it is received.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use super::member::Member;
use crate::execute::{Call, Target};
use crate::{Filter, Operation, Received, Result, TensorMut};

/// No claim has the number 0.
static NEXT_CLAIM: AtomicU64 = AtomicU64::new(1);

/// A message that [`Context::claim`] has set aside. Only [`Context::recv_claimed`] can receive it.
///
/// If it is dropped before that, other receives can have the message again.
#[must_use = "dropping it puts the message back"]
pub struct Message {
    member: Arc<Member>,
    claim: u64,
    envelope: Received,
}

impl Message {
    /// It exists before its claim does, so that nothing can leave a claim behind.
    fn new(context: &Context) -> Self {
        let claim = NEXT_CLAIM.fetch_add(1, Relaxed);
        Self { member: context.member.clone(), claim, envelope: Received::NOTHING }
    }

    fn found(mut self, envelope: Received) -> Self {
        self.envelope = envelope;
        self
    }

    /// Its source, tag and length in bytes.
    pub fn envelope(&self) -> Received {
        self.envelope
    }

    pub(super) fn receive<'a>(&self, context: &Context, data: TensorMut<'a>) -> Call<'a> {
        let claim = if Arc::ptr_eq(&self.member, &context.member) { self.claim } else { 0 };
        Call::Receive(Filter::any().source(self.envelope.source), Target::Claimed(data, claim))
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Ok(mut locked) = self.member.endpoint.lock(Operation::named("claim")) {
            locked.unclaim(self.claim);
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.envelope).finish()
    }
}

/// # Probes
impl Context {
    /// Like [`probe`](Self::probe), but gives `None` at once if no such message has arrived.
    ///
    /// # Errors
    ///
    /// Those of a receive.
    pub fn try_probe(&self, filter: Filter) -> Result<Option<Received>> {
        self.attempt(Call::Receive(filter, Target::Probe))
    }

    /// Waits for a message that passes `filter`, and sets it aside. Unlike after a
    /// [`probe`](Self::probe), no other thread's receive can take it while you make room for it.
    ///
    /// ```
    /// use allfold::{Context, Filter};
    ///
    /// let context = Context::from_env()?;
    /// context.send(&[1.5f32, 2.5], context.rank(), 7)?;
    /// let message = context.claim(Filter::any())?;
    /// let mut values = vec![0f32; message.envelope().bytes / size_of::<f32>()];
    /// context.recv_claimed(&mut values, &message)?;
    /// assert_eq!(values, [1.5, 2.5]);
    /// # Ok::<(), allfold::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of a receive.
    pub fn claim(&self, filter: Filter) -> Result<Message> {
        let message = Message::new(self);
        let envelope = self.run(Call::Receive(filter, Target::Claim(message.claim)))?;
        Ok(message.found(envelope))
    }

    /// Like [`claim`](Self::claim), but gives `None` at once if no such message has arrived.
    ///
    /// # Errors
    ///
    /// Those of a receive.
    pub fn try_claim(&self, filter: Filter) -> Result<Option<Message>> {
        let message = Message::new(self);
        let envelope = self.attempt(Call::Receive(filter, Target::Claim(message.claim)))?;
        Ok(envelope.map(|envelope| message.found(envelope)))
    }

    /// Makes a call, and takes it back unless it finishes at once.
    fn attempt(&self, call: Call<'static>) -> Result<Option<Received>> {
        let mut locked = self.member.lock(Operation::named(call.name()))?;
        // SAFETY: the call borrows nothing, and has no function.
        let id = unsafe { locked.begin_blocking(self.options(), call) };
        id.and_then(|id| self.member.test_once(locked, id)).transpose()
    }
}
