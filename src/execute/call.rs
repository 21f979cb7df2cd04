//! A call, as the executor takes it.

use std::time::Duration;

use allfold_transport::UnboundBuffer;
use allfold_transport::protocol::GroupKey;

use super::Signature;
use crate::algorithm::Shape;
use crate::reduce::Reducer;
use crate::{DType, Tensor, TensorMut};

/// What a call takes from its context.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms {
    pub key: GroupKey,
    /// What a collective is numbered under.
    pub tag: u32,
    pub limit: Duration,
    /// How often it may poll for a small message, in the hope of needing no request at all.
    pub polls: u32,
}

/// A call whose buffers are borrowed for `'a`.
pub(crate) enum Call<'a> {
    /// If the work is an error, the call is refused for that reason, but still takes its number.
    Collective(Signature, Result<Work<'a>, String>),
    Message {
        tag: u32,
        direction: Direction<'a>,
    },
}

impl Call<'_> {
    #[inline]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Collective(signature, _) => signature.method.name(),
            Self::Message { direction: Direction::Send { .. }, .. } => "send",
            Self::Message { .. } => "recv",
        }
    }
}

pub(crate) enum Work<'a> {
    One(Stage<'a>),
    Several(Box<dyn Stages + 'a>),
}

pub(crate) enum Direction<'a> {
    Send { tensor: Tensor<'a>, to: usize },
    Recv { tensor: TensorMut<'a>, from: usize },
    RecvAny { tensor: TensorMut<'a>, from: Vec<usize> },
}

/// One schedule's run over a pair of tensors.
pub(crate) struct Stage<'a> {
    pub shape: Shape,
    pub dtype: DType,
    pub reducer: Option<Reducer>,
    /// Empty where the shape has none.
    pub input: Tensor<'a>,
    pub output: TensorMut<'a>,
}

/// A call in which one stage depends on the last: lengths before bytes, or one bucket at a time.
pub(crate) trait Stages: Send {
    /// The next stage, now that the last has finished. An error ends the group.
    fn next(&mut self) -> Result<Option<Stage<'_>>, String>;
}

impl Stage<'_> {
    /// Forgets the borrow.
    ///
    /// # Safety
    ///
    /// The stage is not used once the borrow has ended.
    #[inline]
    pub(super) unsafe fn unbound(self) -> Stage<'static> {
        // SAFETY: only a lifetime changes.
        unsafe { std::mem::transmute::<Stage<'_>, Stage<'static>>(self) }
    }
}

/// Lends a tensor's bytes to the transport.
///
/// # Safety
///
/// As for [`UnboundBuffer::new`], and the tensor has passed its check.
#[inline]
pub(super) unsafe fn lend(tensor: Tensor<'_>) -> UnboundBuffer {
    // SAFETY: the caller's promise.
    unsafe { UnboundBuffer::new(tensor.as_ptr().cast_mut(), tensor.byte_len()) }
}
