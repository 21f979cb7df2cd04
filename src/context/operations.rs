//! Every collective and message, each declared once for a [`Context`], where it blocks, and for a
//! [`Scope`], where it only starts.

use super::describe;
use super::request::Request;
use super::request::sealed::FromReceived;
use super::{Context, Message, Scope};
use crate::execute::{Call, Method, Outgoing, Target};
use crate::{Filter, Received, Reduction, Result, Tensor, TensorMut};

macro_rules! operations {
    ($context:ident, $group:ident, $precision:ident; $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = $call:expr;)*) => {
        /// # Collectives and messages
        ///
        /// Each blocks until it has finished, and has let go of its buffers when it returns. All
        /// ranks must make the same collective calls in the same order. For the errors that they
        /// share, see [the type's description](Context#errors).
        #[allow(clippy::extra_unused_lifetimes, clippy::needless_lifetimes, reason = "shared with Scope")]
        impl Context {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<'a>(&self, $($argument: $type),*) -> Result<$output> {
                let ($context, $group, $precision) = (self, &self.member.group, self.precision);
                let _ = ($context, $group, $precision);
                self.run($call).map(FromReceived::from_received)
            }
        )*}

        impl<'scope, 'a> Scope<'scope, 'a> {$(
            #[doc = concat!("Starts [`Context::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> Request<'scope, $output> {
                let $context = self.context();
                let ($group, $precision) = (&$context.member.group, $context.precision);
                let _ = ($group, $precision);
                self.start($call)
            }
        )*}
    };
}

operations! {
    context, group, precision;

    /// Returns once every rank has entered it.
    fn barrier() -> () = describe::barrier(group);

    /// Copies the root's `data` into every other rank's.
    fn broadcast(data: impl Into<TensorMut<'a>>, root: usize) -> () = describe::broadcast(group, data.into(), root);

    /// Replaces every other rank's `bytes` by the root's, whatever their length.
    fn broadcast_bytes(bytes: &'a mut Vec<u8>, root: usize) -> ()
        = describe::broadcast_bytes(group, Method::BroadcastBytes, bytes, root);

    /// Replaces `data` by the element-wise reduction of every rank's. All ranks get the same bits.
    ///
    /// ```
    /// use allfold::{Context, ReduceOp};
    ///
    /// let context = Context::from_env()?;
    /// let mut loss = [0.25f32];
    /// context.all_reduce(&mut loss, ReduceOp::Sum)?;
    /// assert_eq!(loss[0], 0.25 * context.size() as f32);
    /// # Ok::<(), allfold::Error>(())
    /// ```
    fn all_reduce(data: impl Into<TensorMut<'a>>, op: impl Into<Reduction>) -> ()
        = describe::all_reduce(group, data.into(), op.into().with(precision));

    /// Like [`all_reduce`](Self::all_reduce), but leaves `input` as it is. Ranks may mix the two.
    fn all_reduce_into(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, op: impl Into<Reduction>) -> ()
        = describe::all_reduce_into(group, input.into(), output.into(), op.into().with(precision));

    /// All-reduces each of `tensors`, which have one dtype, in far fewer messages than one call each.
    fn all_reduce_many(tensors: impl IntoIterator<Item = impl Into<TensorMut<'a>>>, op: impl Into<Reduction>) -> ()
        = describe::all_reduce_many(group, tensors.into_iter().map(Into::into).collect(), op.into().with(precision));

    /// Replaces the root's `data` by the reduction of every rank's. The other ranks' stay as they are.
    fn reduce(data: impl Into<TensorMut<'a>>, op: impl Into<Reduction>, root: usize) -> ()
        = describe::reduce(group, data.into(), op.into().with(precision), root);

    /// Like [`reduce`](Self::reduce), into the root's `output`. The other ranks' `output` is ignored.
    fn reduce_into(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, op: impl Into<Reduction>, root: usize) -> ()
        = describe::reduce_into(group, input.into(), output.into(), op.into().with(precision), root);

    /// Reduces every rank's `input`, and gives rank `r` the `r`th equal block of the result.
    fn reduce_scatter(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, op: impl Into<Reduction>) -> ()
        = describe::reduce_scatter(group, input.into(), output.into(), op.into().with(precision));

    /// Like [`reduce_scatter`](Self::reduce_scatter), where rank `r`'s block has `counts[r]` elements.
    fn reduce_scatter_uneven(
        input: impl Into<Tensor<'a>>, counts: &[usize], output: impl Into<TensorMut<'a>>, op: impl Into<Reduction>
    ) -> () = describe::reduce_scatter_uneven(group, input.into(), counts, output.into(), op.into().with(precision));

    /// Replaces rank `r`'s `data` by the reduction of ranks `0..=r`. An average is refused.
    fn scan(data: impl Into<TensorMut<'a>>, op: impl Into<Reduction>) -> () = describe::scan(group, data.into(), op.into().with(precision));

    /// Replaces rank `r`'s `data` by the reduction of ranks `0..r`. Rank 0's stays as it is. An
    /// average is refused.
    fn exclusive_scan(data: impl Into<TensorMut<'a>>, op: impl Into<Reduction>) -> ()
        = describe::exclusive_scan(group, data.into(), op.into().with(precision));

    /// Fills `output` with every rank's `input`, in the order of their ranks.
    fn all_gather(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>) -> ()
        = describe::all_gather(group, input.into(), output.into());

    /// Like [`all_gather`](Self::all_gather), where this rank's input is already in its block of `data`.
    fn all_gather_in_place(data: impl Into<TensorMut<'a>>) -> () = describe::all_gather_in_place(group, data.into());

    /// Like [`all_gather`](Self::all_gather), where rank `r`'s input has `counts[r]` elements.
    fn all_gather_uneven(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, counts: &[usize]) -> ()
        = describe::all_gather_uneven(group, input.into(), output.into(), counts);

    /// Replaces `output` by every rank's `input`, whatever their lengths.
    fn all_gather_bytes(input: &'a [u8], output: &'a mut Vec<Vec<u8>>) -> ()
        = describe::all_gather_bytes(group, Method::AllGatherBytes, input, output);

    /// Fills the root's `output` with every rank's `input`. The other ranks' `output` is ignored.
    fn gather(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, root: usize) -> ()
        = describe::gather(group, input.into(), output.into(), root);

    /// Like [`gather`](Self::gather), where rank `r`'s input has `counts[r]` elements. Only the
    /// root's `counts` are read.
    fn gather_uneven(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, counts: &[usize], root: usize) -> ()
        = describe::gather_uneven(group, input.into(), output.into(), counts, root);

    /// Gives rank `r` the `r`th equal block of the root's `input`. The other ranks' `input` is ignored.
    fn scatter(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>, root: usize) -> ()
        = describe::scatter(group, input.into(), output.into(), root);

    /// Like [`scatter`](Self::scatter), where rank `r`'s block has `counts[r]` elements. Only the
    /// root's `counts` are read.
    fn scatter_uneven(input: impl Into<Tensor<'a>>, counts: &[usize], output: impl Into<TensorMut<'a>>, root: usize) -> ()
        = describe::scatter_uneven(group, input.into(), counts, output.into(), root);

    /// Sends the `r`th equal block of `input` to rank `r`, and fills the `r`th block of `output` from it.
    fn all_to_all(input: impl Into<Tensor<'a>>, output: impl Into<TensorMut<'a>>) -> ()
        = describe::all_to_all(group, input.into(), output.into());

    /// Like [`all_to_all`](Self::all_to_all), sending `input_counts[r]` elements to rank `r` and
    /// receiving `output_counts[r]` from it.
    fn all_to_all_uneven(
        input: impl Into<Tensor<'a>>, input_counts: &[usize], output: impl Into<TensorMut<'a>>, output_counts: &[usize]
    ) -> () = describe::all_to_all_uneven(group, input.into(), input_counts, output.into(), output_counts);

    /// Sends `data`'s bytes to rank `to`, which may be this one. To send from an offset, slice it.
    ///
    /// Messages from one rank under one `tag` arrive in order. A send of up to 64 KiB returns without
    /// waiting for its receive, while the receiver has room for it. A send that times out or is
    /// cancelled arrives whole or not at all, and harms nothing else.
    ///
    /// A group takes 1,048,576 unfinished sends. One more is [`Error::Limit`](crate::Error::Limit).
    fn send(data: impl Into<Tensor<'a>>, to: usize, tag: u32) -> ()
        = Call::Send(Outgoing { tensor: data.into(), to, tag, is_synchronous: false });

    /// Like [`send`](Self::send), but returns only once a receive has the message.
    fn send_synchronous(data: impl Into<Tensor<'a>>, to: usize, tag: u32) -> ()
        = Call::Send(Outgoing { tensor: data.into(), to, tag, is_synchronous: true });

    /// Receives the next message from rank `from` under `tag` into the front of `data`.
    ///
    /// A message that does not fit is [`Error::TooLong`](crate::Error::TooLong). After that, a
    /// timeout or a cancellation, a later receive gets the message whole.
    fn recv(data: impl Into<TensorMut<'a>>, from: usize, tag: u32) -> Received
        = Call::Receive(Filter::any().source(from).tag(tag), Target::Tensor(data.into()));

    /// Like [`recv`](Self::recv), from whichever rank in `from` sent first. It fails for lost ranks
    /// only when all of them are lost.
    fn recv_any(data: impl Into<TensorMut<'a>>, from: &[usize], tag: u32) -> Received
        = Call::Receive(Filter::any().sources(from).tag(tag), Target::Tensor(data.into()));

    /// Like [`recv`](Self::recv), for the oldest message that passes `filter`.
    fn recv_matching(data: impl Into<TensorMut<'a>>, filter: Filter) -> Received
        = Call::Receive(filter, Target::Tensor(data.into()));

    /// Replaces `bytes` by the oldest message that passes `filter`, whatever its length. If there
    /// is no memory for it, that is [`Error::TooLong`](crate::Error::TooLong).
    fn recv_bytes(bytes: &'a mut Vec<u8>, filter: Filter) -> Received = Call::Receive(filter, Target::Bytes(bytes));

    /// Waits for a message that passes `filter`, and gives its source, tag and length. The message
    /// stays for a receive. If other threads receive too, use [`claim`](Context::claim).
    fn probe(filter: Filter) -> Received = Call::Receive(filter, Target::Probe);

    /// Like [`recv`](Self::recv), for a message that [`claim`](Context::claim) has set aside. It is
    /// refused if the message has been received already, or if its send was cancelled meanwhile.
    fn recv_claimed(data: impl Into<TensorMut<'a>>, message: &Message) -> Received = message.receive(context, data.into());
}
