//! A call, as the executor takes it.

use std::time::Duration;

use allfold_transport::UnboundBuffer;
use allfold_transport::engine::{GroupKey, Label};

use super::filter::Filter;
use super::group::Group;
use super::signature::Signature;
use super::stage::{PlanKey, Stage, Stages};
use super::window::{Access, WindowMap};
use crate::reduce::{Custom, Reducer};
use crate::{DType, Reduction, Tensor, TensorMut};

/// What a call takes from its context.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallOptions {
    pub key: GroupKey,
    /// What a collective is numbered under.
    pub tag: u32,
    pub limit: Duration,
    /// How often it may poll for a small message, in the hope of needing no request at all.
    pub polls: u32,
}

/// A call whose buffers are borrowed for `'a`.
pub(crate) enum Call<'a> {
    Uniform(UniformCall<'a>),
    /// If the work is an error, the call is refused for that reason, but still takes its number.
    Collective(Signature, Box<Result<Work<'a>, String>>),
    Send(Outgoing<'a>),
    Receive(Filter, Target<'a>),
    Access(&'a WindowMap, Access<'a>),
}

impl Call<'_> {
    #[inline]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Uniform(UniformCall { signature, .. }) | Self::Collective(signature, _) => {
                signature.method.name()
            }
            Self::Send(_) => "send",
            Self::Receive(_, target) => target.name(),
            Self::Access(_, access) => access.name(),
        }
    }

    /// The user's reduction function, if the call has one.
    #[inline]
    pub fn function(&self) -> Option<Custom> {
        match self {
            Self::Uniform(call) => call.operands.op.function(),
            Self::Collective(_, work) => match &**work {
                Ok(Work::One(stage)) => stage.reducer.as_ref().and_then(Reducer::function),
                Ok(Work::Several(stages)) => stages.function(),
                Err(_) => None,
            },
            Self::Send(_) | Self::Receive(..) | Self::Access(..) => None,
        }
        .cloned()
    }
}

/// A collective on two tensors with even blocks. Training repeats such calls exactly, so their
/// arguments are checked and planned only when they differ from the last call's.
pub(crate) struct UniformCall<'a> {
    pub signature: Signature,
    pub operands: Operands<'a>,
    pub describe: Describe,
}

pub(crate) struct Operands<'a> {
    pub input: Tensor<'a>,
    pub output: TensorMut<'a>,
    /// Ignored unless the call reduces.
    pub op: Reduction,
    pub root: usize,
    pub placement: Placement,
}

/// Where a call's input lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// In the output.
    InPlace,
    /// In a tensor of its own.
    OutOfPlace,
}

/// Gives a stage over the two tensors as they are, or the reason to refuse the call.
pub(crate) type Describe = for<'a> fn(&Group, Operands<'a>) -> Result<Stage<'a>, String>;

impl<'a> UniformCall<'a> {
    /// `None` if the reduction holds a factor or a function, which the label does not show, and
    /// for `bool`s, which describing a call may have to normalise.
    #[inline(always)]
    pub(super) fn plan_key(&self, label: Label) -> Option<PlanKey> {
        let Operands { input, output, op, .. } = &self.operands;
        let (lengths, dtypes) =
            ((input.byte_len(), output.byte_len()), (input.dtype(), output.dtype()));
        let in_place = self.operands.placement == Placement::InPlace;
        let key = PlanKey { in_place, label, lengths, dtypes };
        (op.is_built_in() && dtypes.1 != DType::Bool).then_some(key)
    }

    pub(super) fn into_work(self, group: &Group) -> Result<Work<'a>, String> {
        let plan_key = self.plan_key(self.signature.label());
        (self.describe)(group, self.operands).map(|stage| Work::One(Stage { plan_key, ..stage }))
    }
}

#[allow(clippy::large_enum_variant, reason = "a small call must not allocate")]
pub(crate) enum Work<'a> {
    One(Stage<'a>),
    Several(Box<dyn Stages + 'a>),
}

pub(crate) struct Outgoing<'a> {
    pub tensor: Tensor<'a>,
    pub to: usize,
    pub tag: u32,
    /// It finishes only once a receive has it.
    pub is_synchronous: bool,
}

/// What a receive does with its message. A claim is known by its number.
pub(crate) enum Target<'a> {
    Tensor(TensorMut<'a>),
    Bytes(&'a mut Vec<u8>),
    Probe,
    Claim(u64),
    Claimed(TensorMut<'a>, u64),
}

impl Target<'_> {
    #[inline]
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Tensor(_) | Self::Bytes(_) | Self::Claimed(..) => "recv",
            Self::Probe => "probe",
            Self::Claim(_) => "claim",
        }
    }
}

/// A tensor's bytes, for the transport to use.
///
/// # Safety
///
/// As for [`UnboundBuffer::new`], and the tensor has passed its check.
#[inline]
pub(super) unsafe fn unbound(tensor: Tensor<'_>) -> UnboundBuffer {
    // SAFETY: the caller's promise.
    unsafe { UnboundBuffer::new(tensor.as_ptr().cast_mut(), tensor.byte_len()) }
}
