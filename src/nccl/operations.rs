//! Every collective and message, each declared once for a [`Communicator`], which enqueues it, and
//! for a [`Group`], which holds it back.

use super::call::{Call, Sides};
use super::refusal::refused;
use super::{Communicator, DeviceTensor, enqueue};
use crate::{Operation, ReduceOp, Result};

/// Calls that are enqueued as one, on one communicator or several.
///
/// They advance together, so sends and receives that would wait for each other in turn do not.
/// NCCL sees none of them before [`enqueue`](Self::enqueue), which opens and closes its group: an
/// early return or a panic leaves nothing open, and nothing sent.
///
/// ```no_run
/// # use allfold::nccl::{Communicator, DeviceBuffer, Group};
/// # fn shift(ring: &Communicator, ours: &DeviceBuffer, theirs: &DeviceBuffer) -> allfold::Result<()> {
/// let (rank, size) = (ring.rank(), ring.size());
/// let mut group = Group::new();
/// group.send(ring, ours, (rank + 1) % size)?;
/// group.recv(ring, theirs, (rank + size - 1) % size)?;
/// group.enqueue()
/// # }
/// ```
#[derive(Debug, Default)]
#[must_use = "its calls are not made until it is enqueued"]
pub struct Group<'a>(Vec<(Communicator, Call<'a>)>);

impl Group<'_> {
    /// A group with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Enqueues the calls, each on its communicator's stream, within the least of their time limits.
    ///
    /// # Errors
    ///
    /// Those of [any call](Communicator#errors). A failure ends every communicator in the group.
    pub fn enqueue(self) -> Result<()> {
        enqueue::together(&self.0)
    }
}

macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident($input:ident $(-> $output:ident)? $(, $argument:ident: $type:ty)*) = $check:ident;)*) => {
        /// # Collectives and messages
        ///
        /// Each returns once it is on the handle's stream. All ranks must make the same collective
        /// calls in the same order. An input and an output are apart, or else in place: one is the
        /// other, or this rank's block of it. For the errors that they share, see
        /// [the type's description](Communicator#errors).
        impl Communicator {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<'a>(
                &self, $input: impl Into<DeviceTensor<'a>> $(, $output: impl Into<DeviceTensor<'a>>)? $(, $argument: $type)*
            ) -> Result<()> {
                let call = sides!(self, $input.into() $(, $output.into())?).and_then(|it| it.$check($($argument),*));
                enqueue::one(self, Operation::named(stringify!($name)), call.map_err(refused(stringify!($name)))?)
            }
        )*}

        impl<'a> Group<'a> {$(
            #[doc = concat!("Adds [`Communicator::", stringify!($name), "`].")]
            ///
            /// # Errors
            ///
            /// [`Error::Refused`](crate::Error::Refused), which leaves the group as it was.
            pub fn $name(
                &mut self, on: &Communicator,
                $input: impl Into<DeviceTensor<'a>> $(, $output: impl Into<DeviceTensor<'a>>)? $(, $argument: $type)*
            ) -> Result<()> {
                let call = sides!(on, $input.into() $(, $output.into())?).and_then(|it| it.$check($($argument),*));
                self.0.push((on.clone(), call.map_err(refused(stringify!($name)))?));
                Ok(())
            }
        )*}
    };
}

/// Checks the stream. An in-place call's one tensor is both its input and its output.
macro_rules! sides {
    ($on:expr, $data:expr) => {{
        let data = $data;
        sides!($on, data, data)
    }};
    ($on:expr, $input:expr, $output:expr) => {
        $on.stream.check_on(&$on.member.gpu).map(|()| Sides {
            member: &$on.member,
            input: $input,
            output: $output,
        })
    };
}

operations! {
    /// Copies the root's `data` into every other rank's.
    fn broadcast(data, root: usize) = broadcast;

    /// Replaces `data` by the element-wise reduction of every rank's.
    fn all_reduce(data, op: ReduceOp) = all_reduce;

    /// Like [`all_reduce`](Self::all_reduce), but leaves `input` as it is.
    fn all_reduce_into(input -> output, op: ReduceOp) = all_reduce;

    /// Replaces the root's `data` by the reduction of every rank's. The other ranks' stay as they are.
    fn reduce(data, op: ReduceOp, root: usize) = reduce;

    /// Like [`reduce`](Self::reduce), into the root's `output`. The other ranks' `output` is ignored.
    fn reduce_into(input -> output, op: ReduceOp, root: usize) = reduce;

    /// Reduces every rank's `input`, and gives rank `r` the `r`th equal block of the result.
    fn reduce_scatter(input -> output, op: ReduceOp) = reduce_scatter;

    /// Fills `output` with every rank's `input`, in the order of their ranks.
    fn all_gather(input -> output) = all_gather;

    /// Like [`all_gather`](Self::all_gather), where this rank's input is already in its block of `data`.
    fn all_gather_in_place(data) = all_gather_in_place;

    /// Fills the root's `output` with every rank's `input`. The other ranks' `output` is ignored.
    fn gather(input -> output, root: usize) = gather;

    /// Gives rank `r` the `r`th equal block of the root's `input`. The other ranks' `input` is ignored.
    fn scatter(input -> output, root: usize) = scatter;

    /// Sends the `r`th equal block of `input` to rank `r`, and fills the `r`th block of `output`
    /// from it. It cannot be in place.
    fn all_to_all(input -> output) = all_to_all;

    /// Sends `data` to rank `to`. It may hold up the stream until that rank receives, so two ranks
    /// that send to each other need a [`Group`], as does a rank that sends to itself.
    fn send(data, to: usize) = send;

    /// Fills `data` with the next message from rank `from`, which must have as many bytes.
    fn recv(data, from: usize) = recv;
}
