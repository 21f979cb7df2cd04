//! Times enqueuing through allfold, and by calling NCCL directly. Each rank sends to the next.
//!
//! `cargo run --release --features nccl --example nccl_overhead`, with and without `NCCL_COMM_BLOCKING=1`.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::time::Instant;

use allfold::nccl::{Communicator, DeviceBuffer, Gpu, Group, Stream, UniqueId};
use allfold::{Context, DType, Options, ReduceOp};

const LEN: usize = 256;

const FLOAT32: c_int = 7;
const SUM: c_int = 0;
const IN_PROGRESS: c_int = 7;

type Raw = *mut c_void;
type AllReduce = unsafe extern "C" fn(Raw, Raw, usize, c_int, c_int, Raw, Raw) -> c_int;
type Message = unsafe extern "C" fn(Raw, usize, c_int, c_int, Raw, Raw) -> c_int;
type Bracket = unsafe extern "C" fn() -> c_int;
type GetAsyncError = unsafe extern "C" fn(Raw, &mut c_int) -> c_int;
type Init = unsafe extern "C" fn(&mut Raw, c_int, UniqueId, c_int) -> c_int;
type SetDevice = unsafe extern "C" fn(Raw) -> c_int;
type Retain = unsafe extern "C" fn(&mut Raw, c_int) -> c_int;

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::from_env()?;
    let context = Context::from_options(&options)?;
    let gpu = Gpu::open(&options, context.local_rank() % Gpu::count()?)?;
    let (rank, size) = (context.rank(), context.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let ours = Communicator::new(&context, &gpu)?;
    let ours = ours.with_stream(&Stream::new(&gpu)?);
    let input = DeviceBuffer::zeros(&gpu, LEN, DType::F32)?;
    let output = DeviceBuffer::zeros(&gpu, LEN, DType::F32)?;
    let (from, to, stream) =
        (input.tensor().as_raw(), output.tensor().as_raw(), ours.stream().as_raw());

    // SAFETY: this finds the copy that is loaded already, and the types are those of nccl.h.
    let (all_reduce, send, recv, start, end, get_status, init) = unsafe {
        let nccl = libloading::Library::new("libnccl.so.2")?;
        (
            *nccl.get::<AllReduce>(b"ncclAllReduce")?,
            *nccl.get::<Message>(b"ncclSend")?,
            *nccl.get::<Message>(b"ncclRecv")?,
            *nccl.get::<Bracket>(b"ncclGroupStart")?,
            *nccl.get::<Bracket>(b"ncclGroupEnd")?,
            *nccl.get::<GetAsyncError>(b"ncclCommGetAsyncError")?,
            *nccl.get::<Init>(b"ncclCommInitRank")?,
        )
    };
    let mut id = if rank == 0 { UniqueId::new(&gpu)?.to_bytes() } else { [0; UniqueId::BYTES] };
    context.broadcast(&mut id, 0)?;
    let [mut device, mut blocking] = [std::ptr::null_mut(); 2];
    // SAFETY: the types are those of cuda.h, and each call writes only to the local that it is given.
    unsafe {
        let cuda = libloading::Library::new("libcuda.so.1")?;
        let retain = cuda.get::<Retain>(b"cuDevicePrimaryCtxRetain")?;
        assert_eq!(retain(&mut device, gpu.ordinal() as c_int), 0);
        assert_eq!(cuda.get::<SetDevice>(b"cuCtxSetCurrent")?(device), 0);
        assert_eq!(init(&mut blocking, size as c_int, UniqueId::from_bytes(id), rank as c_int), 0);
    }
    let settle = |comm, mut status| {
        while status == IN_PROGRESS {
            // SAFETY: both communicators outlive the timings.
            unsafe { get_status(comm, &mut status) };
        }
        assert_eq!(status, 0);
    };
    // SAFETY: both buffers hold `LEN` floats, and outlive the calls.
    let reduce =
        |comm, to| settle(comm, unsafe { all_reduce(from, to, LEN, FLOAT32, SUM, comm, stream) });
    // SAFETY: as above.
    let exchange = |comm| unsafe {
        start();
        send(from, LEN, FLOAT32, next as c_int, comm, stream);
        recv(to, LEN, FLOAT32, previous as c_int, comm, stream);
        settle(comm, end());
    };

    // So few calls that the stream's queue never fills. Ranks that share a GPU take milliseconds over each.
    let (rounds, calls) = if size == 1 { (101, 100) } else { (9, 16) };
    if rank == 0 {
        println!("{ours}: microseconds to enqueue, the median of {rounds} rounds of {calls} calls");
        println!("{:20} {:>9} {:>9} {:>9}", "", "allfold", "direct", "blocking");
    }
    let bench = Bench { comms: [ours.as_raw()?, blocking], ours: &ours, rounds, calls };
    bench.row(
        "all_reduce",
        || ours.all_reduce(&input, ReduceOp::Sum),
        |comm| reduce(comm, from),
    )?;
    let into = || ours.all_reduce_into(&input, &output, ReduceOp::Sum);
    bench.row("all_reduce_into", into, |comm| reduce(comm, to))?;
    let grouped = || {
        let mut group = Group::new();
        group.send(&ours, &input, next)?;
        group.recv(&ours, &output, previous)?;
        group.enqueue()
    };
    Ok(bench.row("send and recv", grouped, exchange)?)
}

struct Bench<'a> {
    ours: &'a Communicator,
    /// The same communicator's handle, and a blocking one that has no deadlines.
    comms: [Raw; 2],
    rounds: usize,
    calls: u32,
}

impl Bench<'_> {
    /// The three ways take turns, so that drift affects them alike. The first two also take turns
    /// to follow the third, which lets other cores fall asleep.
    fn row(
        &self,
        name: &str,
        wrapped: impl Fn() -> allfold::Result<()>,
        direct: impl Fn(Raw),
    ) -> allfold::Result<()> {
        let mut times = [const { Vec::new() }; 3];
        for round in 0..self.rounds {
            for way in [round % 2, 1 - round % 2, 2] {
                times[way].push(match way {
                    0 => self.time(|| wrapped().expect("the call is enqueued"))?,
                    _ => self.time(|| direct(self.comms[way - 1]))?,
                });
            }
        }
        let [wrapped, direct, blocking] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[self.rounds / 2]
        });
        if self.ours.rank() == 0 {
            println!("{name:20} {wrapped:9.3} {direct:9.3} {blocking:9.3}");
        }
        Ok(())
    }

    fn time(&self, call: impl Fn()) -> allfold::Result<f64> {
        let start = Instant::now();
        (0..self.calls).for_each(|_| call());
        let elapsed = start.elapsed();
        self.ours.synchronize()?;
        Ok(elapsed.as_secs_f64() * 1e6 / f64::from(self.calls))
    }
}
