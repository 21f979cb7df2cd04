//! Times enqueuing on one rank: through allfold, and by calling NCCL directly.
//!
//! `cargo run --release --features nccl --example nccl_overhead`

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::time::Instant;

use allfold::nccl::{Communicator, DeviceBuffer, Gpu, Group, Stream};
use allfold::{Context, DType, Options, ReduceOp};

const LEN: usize = 256;
const ROUNDS: usize = 201;
/// So few that the stream's queue never fills.
const CALLS: u32 = 200;

const FLOAT32: c_int = 7;
const SUM: c_int = 0;
const IN_PROGRESS: c_int = 7;

type Raw = *mut c_void;
type AllReduce = unsafe extern "C" fn(Raw, Raw, usize, c_int, c_int, Raw, Raw) -> c_int;
type Message = unsafe extern "C" fn(Raw, usize, c_int, c_int, Raw, Raw) -> c_int;
type Bracket = unsafe extern "C" fn() -> c_int;
type GetAsyncError = unsafe extern "C" fn(Raw, &mut c_int) -> c_int;
type InitAll = unsafe extern "C" fn(&mut Raw, c_int, &c_int) -> c_int;

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::from_env()?;
    let gpu = Gpu::open(&options, 0)?;
    let ours = Communicator::new(&Context::from_options(&Options::default())?, &gpu)?;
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
            *nccl.get::<InitAll>(b"ncclCommInitAll")?,
        )
    };
    let mut blocking = std::ptr::null_mut();
    // SAFETY: one GPU is listed, and there is room for its communicator.
    assert_eq!(unsafe { init(&mut blocking, 1, &0) }, 0);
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
        send(from, LEN, FLOAT32, 0, comm, stream);
        recv(to, LEN, FLOAT32, 0, comm, stream);
        settle(comm, end());
    };

    println!("{gpu}: microseconds to enqueue, the median of {ROUNDS} rounds of {CALLS} calls");
    println!("{:20} {:>9} {:>9} {:>9}", "", "allfold", "direct", "blocking");
    let bench = Bench { comms: [ours.as_raw()?, blocking], ours: &ours };
    bench.row(
        "all_reduce",
        || ours.all_reduce(&input, ReduceOp::Sum),
        |comm| reduce(comm, from),
    )?;
    let into = || ours.all_reduce_into(&input, &output, ReduceOp::Sum);
    bench.row("all_reduce_into", into, |comm| reduce(comm, to))?;
    let grouped = || {
        let mut group = Group::new();
        group.send(&ours, &input, 0)?;
        group.recv(&ours, &output, 0)?;
        group.enqueue()
    };
    Ok(bench.row("send and recv", grouped, exchange)?)
}

struct Bench<'a> {
    ours: &'a Communicator,
    /// The same communicator's handle, and a blocking one that has no deadlines.
    comms: [Raw; 2],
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
        for round in 0..ROUNDS {
            for way in [round % 2, 1 - round % 2, 2] {
                times[way].push(match way {
                    0 => self.time(|| wrapped().expect("the call is enqueued"))?,
                    _ => self.time(|| direct(self.comms[way - 1]))?,
                });
            }
        }
        let [wrapped, direct, blocking] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("{name:20} {wrapped:9.3} {direct:9.3} {blocking:9.3}");
        Ok(())
    }

    fn time(&self, call: impl Fn()) -> allfold::Result<f64> {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call());
        let elapsed = start.elapsed();
        self.ours.synchronize()?;
        Ok(elapsed.as_secs_f64() * 1e6 / f64::from(CALLS))
    }
}
