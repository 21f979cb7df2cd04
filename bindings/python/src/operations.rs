//! Every collective and message. A method that raises anything but an `allfold.Error` or an
//! interruption has started no call.

use allfold::{__Objects, __Route, Context};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Caller, Made, Value, call, envelope};
use crate::memory::{Element, Lent, Memory, Use, check_disjoint, lend, lend_at, lend_pair};
use crate::message::{Message, Wanted};
use crate::reduction::Reduction;

type Array<'a, 'py> = &'a Bound<'py, PyAny>;
type Counts = Option<Vec<usize>>;

/// Makes or starts calls in a group.
#[pyclass(frozen, module = "allfold._native")]
pub struct Operations(pub Caller);

impl Operations {
    fn context(&self) -> &Context {
        &self.0.context
    }

    /// The array of a call that works in place, and on this rank perhaps only reads.
    fn in_place(array: Array<'_, '_>, is_written: bool) -> PyResult<Lent> {
        lend(array, if is_written { Use::Update } else { Use::Read })
    }

    fn reduce_all(
        &self,
        py: Python<'_>,
        arrays: &[Bound<'_, PyAny>],
        op: &Reduction,
    ) -> PyResult<(Vec<Lent>, allfold::Reduction)> {
        let lent = arrays.iter().map(|it| lend(it, Use::Update)).collect::<PyResult<Vec<_>>>()?;
        check_disjoint(&lent)?;
        lent.iter().try_for_each(|array| op.check(array.element()))?;
        // The library cannot tell records from bytes, or complex numbers from floats.
        if op.is_custom()
            && let Some(pair) = lent.windows(2).find(|it| it[0].element() != it[1].element())
        {
            let (one, other) = (pair[0].element().name(), pair[1].element().name());
            return Err(PyValueError::new_err(format!("its arrays mix {one} and {other}")));
        }
        let op = match (arrays.first(), lent.first()) {
            (Some(array), Some(lent)) => op.of(self.context(), array, lent.element())?,
            _ => op.of(self.context(), py.None().bind(py), Element::number(allfold::DType::F32))?,
        };
        Ok((lent, op))
    }
}

/// Only the root has this side of the call.
fn at_root<T>(side: Option<T>, is_root: bool) -> PyResult<Option<T>> {
    match side {
        None if is_root => {
            Err(PyValueError::new_err("the root must give both an input and an output"))
        }
        side => Ok(side.filter(|_| is_root)),
    }
}

/// A call's input, and its output if this rank has one.
fn lend_to(input: Array<'_, '_>, output: Option<Array<'_, '_>>) -> PyResult<(Lent, Lent)> {
    let Some(output) = output else {
        let input = lend(input, Use::Read)?;
        let nothing = Lent::nothing(input.element());
        return Ok((input, nothing));
    };
    lend_pair(input, output)
}

#[pymethods]
impl Operations {
    /// Takes the turn of the call `name`, which Python has refused, if it is a collective. Gives its number.
    fn forfeit(&self, py: Python<'_>, name: &str) -> Option<u64> {
        py.detach(|| self.context().__refuse(name))
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<Made> {
        call!(self.0, py, (), |on, ()| on.barrier())
    }

    fn broadcast(&self, py: Python<'_>, data: Array<'_, '_>, root: usize) -> PyResult<Made> {
        let data = lend(data, if self.context().rank() == root { Use::Read } else { Use::Write })?;
        call!(self.0, py, data, |on, data| on.broadcast(data, root))
    }

    fn broadcast_bytes(
        &self,
        py: Python<'_>,
        data: Option<Array<'_, '_>>,
        root: usize,
    ) -> PyResult<Made> {
        let bytes = match data {
            _ if self.context().rank() != root => Vec::new(),
            Some(data) => lend(data, Use::Read)?.bytes().to_vec(),
            None => return Err(PyValueError::new_err("the root must give the bytes")),
        };
        call!(self.0, py, bytes, |on, bytes| on.broadcast_bytes(bytes, root), |bytes, ()| {
            Some(Value::Bytes(bytes))
        })
    }

    fn all_gather_bytes(&self, py: Python<'_>, data: Array<'_, '_>) -> PyResult<Made> {
        let buffers = (lend(data, Use::Read)?.bytes().to_vec(), Vec::<Vec<u8>>::new());
        call!(
            self.0,
            py,
            buffers,
            |on, (own, all)| on.all_gather_bytes(own, all),
            |(_, all), ()| { Some(Value::BytesOfEachRank(all)) }
        )
    }

    /// The collective `name`, on objects that are each a head and then parts.
    fn move_objects(
        &self,
        py: Python<'_>,
        name: &str,
        given: Vec<Vec<Bound<'_, PyAny>>>,
        root: usize,
    ) -> PyResult<Made> {
        let route = match name {
            "broadcast_object" => __Route::Broadcast(root),
            "gather_object" => __Route::Gather(root),
            "all_gather_object" => __Route::AllGather,
            "scatter_object" => __Route::Scatter(root),
            "scatter" => __Route::ScatterArrays(root),
            _ => return Err(PyValueError::new_err(format!("{name} does not move objects"))),
        };
        let lend_all = |object: &Vec<_>| object.iter().map(|it| lend(it, Use::Read)).collect();
        let given: Vec<Vec<Lent>> = given.iter().map(lend_all).collect::<PyResult<_>>()?;
        fn bytes(given: &[Vec<Lent>]) -> Vec<Vec<&[u8]>> {
            given.iter().map(|object| object.iter().map(Lent::bytes).collect()).collect()
        }
        call!(
            self.0,
            py,
            (given, Vec::<Vec<Vec<u8>>>::new()),
            |on, (given, got)| on.__move_objects(__Objects { route, given: bytes(given), got }),
            |(_, got), ()| {
                let share = |object: Vec<_>| object.into_iter().map(Memory::from).collect();
                Some(Value::Objects(got.into_iter().map(share).collect()))
            }
        )
    }

    fn all_reduce(&self, py: Python<'_>, array: Array<'_, '_>, op: Reduction) -> PyResult<Made> {
        let data = lend(array, Use::Update)?;
        let op = op.of(self.context(), array, data.element())?;
        call!(self.0, py, data, |on, data| on.all_reduce(data, &op))
    }

    /// An `all_reduce` that needs no Python object for its memory, which the caller keeps alive.
    fn all_reduce_at(
        &self,
        py: Python<'_>,
        address: usize,
        bytes: usize,
        element: Element,
        op: Reduction,
    ) -> PyResult<Made> {
        let op = op.of(self.context(), py.None().bind(py), element)?;
        call!(self.0, py, lend_at(py, address, bytes, element)?, |on, it| on.all_reduce(it, &op))
    }

    fn all_reduce_into(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Array<'_, '_>,
        op: Reduction,
    ) -> PyResult<Made> {
        let sides = lend_pair(input, output)?;
        let op = op.of(self.context(), input, sides.0.element())?;
        call!(self.0, py, sides, |on, (input, output)| on.all_reduce_into(&*input, output, &op))
    }

    fn all_reduce_many(
        &self,
        py: Python<'_>,
        arrays: Vec<Bound<'_, PyAny>>,
        op: Reduction,
    ) -> PyResult<Made> {
        let (arrays, op) = self.reduce_all(py, &arrays, &op)?;
        call!(self.0, py, arrays, |on, arrays| on.all_reduce_many(arrays, &op))
    }

    /// An `all_reduce_many` for each dtype, in the order in which they first appear.
    fn all_reduce_mixed(
        &self,
        py: Python<'_>,
        arrays: Vec<Bound<'_, PyAny>>,
        op: Reduction,
    ) -> PyResult<Vec<Made>> {
        let ((mut rest, op), mut made) = (self.reduce_all(py, &arrays, &op)?, Vec::new());
        while made.is_empty() || !rest.is_empty() {
            let dtype = rest.first().map(|array| array.element().dtype);
            let alike: Vec<_> =
                rest.extract_if(.., |it| Some(it.element().dtype) == dtype).collect();
            made.push(call!(self.0, py, alike, |on, alike| on.all_reduce_many(alike, &op))?);
        }
        Ok(made)
    }

    fn reduce(
        &self,
        py: Python<'_>,
        array: Array<'_, '_>,
        op: Reduction,
        root: usize,
    ) -> PyResult<Made> {
        let data = Self::in_place(array, self.context().rank() == root)?;
        let op = op.of(self.context(), array, data.element())?;
        call!(self.0, py, data, |on, data| on.reduce(data, &op, root))
    }

    fn reduce_into(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Option<Array<'_, '_>>,
        op: Reduction,
        root: usize,
    ) -> PyResult<Made> {
        let sides = lend_to(input, at_root(output, self.context().rank() == root)?)?;
        let op = op.of(self.context(), input, sides.0.element())?;
        call!(self.0, py, sides, |on, (input, output)| on.reduce_into(&*input, output, &op, root))
    }

    fn reduce_scatter(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Array<'_, '_>,
        op: Reduction,
        counts: Counts,
    ) -> PyResult<Made> {
        let sides = lend_pair(input, output)?;
        let element = sides.0.element();
        let (op, counts) = (op.of(self.context(), input, element)?, element.in_parts(counts));
        call!(self.0, py, sides, |on, (input, output)| match &counts {
            Some(counts) => on.reduce_scatter_uneven(&*input, counts, output, &op),
            None => on.reduce_scatter(&*input, output, &op),
        })
    }

    fn scan(
        &self,
        py: Python<'_>,
        array: Array<'_, '_>,
        op: Reduction,
        exclusive: bool,
    ) -> PyResult<Made> {
        let data = Self::in_place(array, !exclusive || self.context().rank() != 0)?;
        let op = op.of(self.context(), array, data.element())?;
        call!(self.0, py, data, |on, data| match exclusive {
            true => on.exclusive_scan(data, &op),
            false => on.scan(data, &op),
        })
    }

    fn all_gather(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Array<'_, '_>,
        counts: Counts,
    ) -> PyResult<Made> {
        let (input, output) = (lend(input, Use::Read)?, lend(output, Use::Write)?);
        if counts.is_none()
            && input.is_block_of(&output, self.context().rank(), self.context().size())
        {
            return call!(self.0, py, output, |on, data| on.all_gather_in_place(data));
        }
        let counts = input.element().in_parts(counts);
        let sides = (input.apart_from(py, &output)?, output);
        call!(self.0, py, sides, |on, (input, output)| match &counts {
            Some(counts) => on.all_gather_uneven(&*input, output, counts),
            None => on.all_gather(&*input, output),
        })
    }

    fn gather(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Option<Array<'_, '_>>,
        root: usize,
        counts: Counts,
    ) -> PyResult<Made> {
        let sides = lend_to(input, at_root(output, self.context().rank() == root)?)?;
        let counts = sides.0.element().in_parts(counts);
        call!(self.0, py, sides, |on, (input, output)| match &counts {
            Some(counts) => on.gather_uneven(&*input, output, counts, root),
            None => on.gather(&*input, output, root),
        })
    }

    fn scatter(
        &self,
        py: Python<'_>,
        input: Option<Array<'_, '_>>,
        output: Array<'_, '_>,
        root: usize,
        counts: Counts,
    ) -> PyResult<Made> {
        let sides = match at_root(input, self.context().rank() == root)? {
            Some(input) => lend_pair(input, output)?,
            None => lend(output, Use::Write).map(|it| (Lent::nothing(it.element()), it))?,
        };
        let counts = sides.1.element().in_parts(counts);
        call!(self.0, py, sides, |on, (input, output)| match &counts {
            Some(counts) => on.scatter_uneven(&*input, counts, output, root),
            None => on.scatter(&*input, output, root),
        })
    }

    fn all_to_all(
        &self,
        py: Python<'_>,
        input: Array<'_, '_>,
        output: Array<'_, '_>,
        input_counts: Counts,
        output_counts: Counts,
    ) -> PyResult<Made> {
        if input_counts.is_some() != output_counts.is_some() {
            return Err(PyValueError::new_err(
                "give both input_counts and output_counts, or neither",
            ));
        }
        let sides = lend_pair(input, output)?;
        let counts =
            sides.0.element().in_parts(input_counts).zip(sides.1.element().in_parts(output_counts));
        call!(self.0, py, sides, |on, (input, output)| match &counts {
            Some((sent, received)) => on.all_to_all_uneven(&*input, sent, output, received),
            None => on.all_to_all(&*input, output),
        })
    }

    #[pyo3(signature = (data, to, tag, synchronous = false))]
    fn send(
        &self,
        py: Python<'_>,
        data: Array<'_, '_>,
        to: usize,
        tag: u32,
        synchronous: bool,
    ) -> PyResult<Made> {
        call!(self.0, py, lend(data, Use::Read)?, |on, data| match synchronous {
            true => on.send_synchronous(&*data, to, tag),
            false => on.send(&*data, to, tag),
        })
    }

    #[pyo3(signature = (data, source, tag, fail_on_loss = false))]
    fn recv(
        &self,
        py: Python<'_>,
        data: Array<'_, '_>,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Made> {
        let wanted = Wanted::new(self.context(), source, tag, fail_on_loss)?;
        call!(
            self.0,
            py,
            // A short message leaves the rest of the array as it is.
            lend(data, Use::Update)?,
            |on, data| match &wanted {
                Wanted::Matching(filter) => on.recv_matching(data, filter.clone()),
                Wanted::Claimed(message) => on.recv_claimed(data, &message.0),
            },
            |data, received| Some(Value::Received(envelope(received, data.element().size())))
        )
    }

    fn recv_bytes(
        &self,
        py: Python<'_>,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Made> {
        let wanted = Wanted::new(self.context(), source, tag, fail_on_loss)?;
        call!(
            self.0,
            py,
            wanted.room()?,
            |on, bytes| match &wanted {
                Wanted::Matching(filter) => on.recv_bytes(bytes, filter.clone()),
                Wanted::Claimed(message) => on.recv_claimed(bytes, &message.0),
            },
            |bytes, received| Some(Value::Message((bytes.into(), envelope(received, 1))))
        )
    }

    fn probe(
        &self,
        py: Python<'_>,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Made> {
        let filter = Wanted::filter(self.context(), source, tag, fail_on_loss)?;
        call!(self.0, py, (), |on, ()| on.probe(filter.clone()), |(), received| {
            Some(Value::Received(envelope(received, 1)))
        })
    }

    fn try_probe(
        &self,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
    ) -> PyResult<Option<crate::call::Envelope>> {
        let filter = Wanted::filter(self.context(), source, tag, fail_on_loss)?;
        let found = source.py().detach(|| self.context().try_probe(filter));
        Ok(found.map_err(crate::error::raise)?.map(|received| envelope(received, 1)))
    }

    fn claim(
        &self,
        source: &Bound<'_, PyAny>,
        tag: Option<u32>,
        fail_on_loss: bool,
        waits: bool,
    ) -> PyResult<Option<Message>> {
        let filter = Wanted::filter(self.context(), source, tag, fail_on_loss)?;
        Message::claim(source.py(), self.context(), filter, waits)
    }
}
