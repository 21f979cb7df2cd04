//! Every collective and message. Each starts its call, and raises only if it has started none.

use std::time::Duration;

use allfold::{Context, DType, Received, Scope, TensorMut};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;
use crate::interrupt::{Detached, in_slices};
use crate::memory::{Element, Input, Output, check_disjoint};
use crate::reduction::Reduction;
use crate::request::{Request, Value};

type Counts = Option<Vec<usize>>;

/// Starts calls in a group.
#[pyclass(frozen, module = "allfold._native")]
pub struct Operations(pub Detached<Context>);

impl Operations {
    fn start<B: Send + 'static>(
        &self,
        py: Python<'_>,
        buffers: B,
        call: impl Send + for<'s, 'a> FnOnce(&Scope<'s, 'a>, &'a mut B) -> allfold::Request<'s>,
    ) -> Request {
        Request::new(py.detach(|| self.0.start(buffers, call)), |_, ()| None)
    }

    /// Starts a call from `input` to `output`, which may overlap.
    fn transfer(
        &self,
        py: Python<'_>,
        (input, output): (Input, Output),
        call: impl Send
        + for<'s, 'a> FnOnce(&Scope<'s, 'a>, &'a Input, &'a mut Output) -> allfold::Request<'s>,
    ) -> Request {
        let buffers = (input.apart_from(&output), output);
        self.start(py, buffers, |scope, (input, output)| call(scope, input, output))
    }
}

/// Only the root has this side of the call.
fn at_root<T>(side: Option<T>, is_root: bool, absent: impl FnOnce() -> T) -> PyResult<T> {
    match side {
        _ if !is_root => Ok(absent()),
        Some(side) => Ok(side),
        None => Err(PyValueError::new_err("the root must give both an input and an output")),
    }
}

#[pymethods]
impl Operations {
    /// Takes the place of a collective that Python has refused, so that a rank that waits for it gets
    /// an error and not the next call's data.
    fn forfeit(&self, py: Python<'_>) {
        let nothing = TensorMut::from_bytes(&mut [], DType::U8);
        py.detach(|| self.0.broadcast(nothing, self.0.size()).ok());
    }

    fn barrier(&self, py: Python<'_>) -> Request {
        self.start(py, (), |scope, ()| scope.barrier())
    }

    fn broadcast(&self, py: Python<'_>, data: Output, root: usize) -> Request {
        self.start(py, data, |scope, data| scope.broadcast(data, root))
    }

    fn broadcast_bytes(
        &self,
        py: Python<'_>,
        data: Option<Input>,
        root: usize,
    ) -> PyResult<Request> {
        let missing = || PyValueError::new_err("the root must give the bytes");
        let bytes =
            if self.0.rank() == root { data.ok_or_else(missing)?.to_vec() } else { Vec::new() };
        let pending =
            py.detach(|| self.0.start(bytes, |scope, bytes| scope.broadcast_bytes(bytes, root)));
        Ok(Request::new(pending, |bytes, ()| Some(Value::Bytes(bytes))))
    }

    fn all_gather_bytes(&self, py: Python<'_>, data: Input) -> Request {
        let buffers = (data.to_vec(), Vec::new());
        let pending = py
            .detach(|| self.0.start(buffers, |scope, (own, all)| scope.all_gather_bytes(own, all)));
        Request::new(pending, |(_, all), ()| Some(Value::BytesOfEachRank(all)))
    }

    fn all_reduce(&self, py: Python<'_>, data: Output, op: Reduction) -> PyResult<Request> {
        let op = op.of(data.element)?;
        Ok(self.start(py, data, |scope, data| scope.all_reduce(data, op)))
    }

    /// A blocking `all_reduce` that makes no Python object. The caller keeps the memory alive.
    fn all_reduce_at(
        &self,
        py: Python<'_>,
        address: usize,
        bytes: usize,
        element: Element,
        op: Reduction,
    ) -> PyResult<()> {
        let (op, data) = (op.of(element)?, Output::at(address, bytes, element)?);
        let (mut arguments, mut pending) = (Some((data, op)), None);
        let outcome = in_slices(py, Duration::MAX, |slice| {
            if let Some((data, op)) = arguments.take() {
                pending = Some(self.0.start(data, |scope, data| scope.all_reduce(data, op)));
            }
            let outcome = pending.as_ref()?.wait_for(slice)?;
            pending = None;
            Some(outcome)
        });
        // An interrupted call is cancelled here.
        drop(pending.map(Detached::from));
        outcome?.expect("a wait with no limit ends with its call").map_err(raise)
    }

    fn all_reduce_into(
        &self,
        py: Python<'_>,
        input: Input,
        output: Output,
        op: Reduction,
    ) -> PyResult<Request> {
        let op = op.of(input.element)?;
        Ok(self.transfer(py, (input, output), |scope, input, output| {
            scope.all_reduce_into(input, output, op)
        }))
    }

    fn all_reduce_many(
        &self,
        py: Python<'_>,
        arrays: Vec<Output>,
        op: Reduction,
    ) -> PyResult<Request> {
        check_disjoint(&arrays)?;
        let op = op.of_all(arrays.iter().map(|array| array.element))?;
        Ok(self.start(py, arrays, |scope, arrays| scope.all_reduce_many(arrays, op)))
    }

    /// An `all_reduce_many` for each dtype, in the order in which they first appear.
    fn all_reduce_mixed(
        &self,
        py: Python<'_>,
        arrays: Vec<Output>,
        op: Reduction,
    ) -> PyResult<Vec<Request>> {
        check_disjoint(&arrays)?;
        let op = op.of_all(arrays.iter().map(|array| array.element))?;
        let (mut rest, mut requests) = (arrays, Vec::new());
        while requests.is_empty() || !rest.is_empty() {
            let dtype = rest.first().map(|array| array.element.dtype);
            let alike: Vec<_> = rest.extract_if(.., |it| Some(it.element.dtype) == dtype).collect();
            requests.push(self.start(py, alike, |scope, it| scope.all_reduce_many(it, op.clone())));
        }
        Ok(requests)
    }

    fn reduce(
        &self,
        py: Python<'_>,
        data: Output,
        op: Reduction,
        root: usize,
    ) -> PyResult<Request> {
        let op = op.of(data.element)?;
        Ok(self.start(py, data, |scope, data| scope.reduce(data, op, root)))
    }

    fn reduce_scatter(
        &self,
        py: Python<'_>,
        input: Input,
        output: Output,
        op: Reduction,
        counts: Counts,
    ) -> PyResult<Request> {
        let (op, counts) = (op.of(input.element)?, input.element.in_parts(counts));
        Ok(self.transfer(py, (input, output), |scope, input, output| match counts {
            Some(counts) => scope.reduce_scatter_uneven(input, &counts, output, op),
            None => scope.reduce_scatter(input, output, op),
        }))
    }

    fn scan(
        &self,
        py: Python<'_>,
        data: Output,
        op: Reduction,
        exclusive: bool,
    ) -> PyResult<Request> {
        let op = op.of(data.element)?;
        Ok(self.start(py, data, |scope, data| {
            if exclusive { scope.exclusive_scan(data, op) } else { scope.scan(data, op) }
        }))
    }

    fn all_gather(&self, py: Python<'_>, input: Input, output: Output, counts: Counts) -> Request {
        if counts.is_none() && input.is_block_of(&output, self.0.rank(), self.0.size()) {
            return self.start(py, output, |scope, data| scope.all_gather_in_place(data));
        }
        let counts = input.element.in_parts(counts);
        self.transfer(py, (input, output), |scope, input, output| match counts {
            Some(counts) => scope.all_gather_uneven(input, output, &counts),
            None => scope.all_gather(input, output),
        })
    }

    fn gather(
        &self,
        py: Python<'_>,
        input: Input,
        output: Option<Output>,
        root: usize,
        counts: Counts,
    ) -> PyResult<Request> {
        let output = at_root(output, self.0.rank() == root, || Output::empty(input.element))?;
        let counts = input.element.in_parts(counts);
        Ok(self.transfer(py, (input, output), |scope, input, output| match counts {
            Some(counts) => scope.gather_uneven(input, output, &counts, root),
            None => scope.gather(input, output, root),
        }))
    }

    fn scatter(
        &self,
        py: Python<'_>,
        input: Option<Input>,
        output: Output,
        root: usize,
        counts: Counts,
    ) -> PyResult<Request> {
        let input = at_root(input, self.0.rank() == root, || Input::empty(output.element))?;
        let counts = output.element.in_parts(counts);
        Ok(self.transfer(py, (input, output), |scope, input, output| match counts {
            Some(counts) => scope.scatter_uneven(input, &counts, output, root),
            None => scope.scatter(input, output, root),
        }))
    }

    fn all_to_all(
        &self,
        py: Python<'_>,
        input: Input,
        output: Output,
        input_counts: Counts,
        output_counts: Counts,
    ) -> PyResult<Request> {
        if input_counts.is_some() != output_counts.is_some() {
            return Err(PyValueError::new_err(
                "give both input_counts and output_counts, or neither",
            ));
        }
        let counts =
            input.element.in_parts(input_counts).zip(output.element.in_parts(output_counts));
        Ok(self.transfer(py, (input, output), |scope, input, output| match counts {
            Some((sent, received)) => scope.all_to_all_uneven(input, &sent, output, &received),
            None => scope.all_to_all(input, output),
        }))
    }

    fn send(&self, py: Python<'_>, data: Input, to: usize, tag: u32) -> Request {
        self.start(py, data, |scope, data| scope.send(&*data, to, tag))
    }

    fn recv(&self, py: Python<'_>, data: Output, sources: Vec<usize>, tag: u32) -> Request {
        let pending = py.detach(|| {
            self.0.start(data, |scope, data| match sources[..] {
                [source] => scope.recv(data, source, tag),
                _ => scope.recv_any(data, &sources, tag),
            })
        });
        Request::new(pending, |data, Received { source, bytes, .. }| {
            Some(Value::Received((source, bytes / data.element.size(), bytes)))
        })
    }
}
