//! Times small calls through the MPI library beside the same calls on a `Context`. See docs/mpi.md.
//!
//! ```sh
//! cargo build --release -p allfold -p allfold-mpi --lib --bins --example bench_mpi_overhead
//! target/release/allfold run --mpi -n 2 -- target/release/examples/bench_mpi_overhead
//! ```

use std::error::Error;
use std::ffi::c_int;
use std::ptr;
use std::time::Instant;

use allfold::{Context, ReduceOp};
use libloading::{Library, Symbol};

const ROUNDS: usize = 101;
const CALLS: usize = 2000;

// From MPICH's mpi.h.
const WORLD: c_int = 0x4400_0000;
const DOUBLE: c_int = 0x4c00_080b;
const SUM: c_int = 0x5800_0003;
const ANY_SOURCE: c_int = -2;
const ANY_TAG: c_int = -1;

type Init = extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type Send = extern "C" fn(&f64, c_int, c_int, c_int, c_int, c_int) -> c_int;
type Recv = extern "C" fn(&mut f64, c_int, c_int, c_int, c_int, c_int, &mut [c_int; 5]) -> c_int;
type AllReduce = extern "C" fn(&f64, &mut f64, c_int, c_int, c_int, c_int) -> c_int;

/// The microseconds of one call.
fn time(call: impl Fn()) -> f64 {
    let began = Instant::now();
    (0..CALLS).for_each(|_| call());
    began.elapsed().as_secs_f64() * 1e6 / CALLS as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Alternates between the two, whose calls each do `steps` of what is timed.
fn compare(context: &Context, name: &str, steps: f64, native: impl Fn(), mpi: impl Fn()) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| (time(&native) / steps, time(&mpi) / steps)).collect();
    let native = median(rounds.iter().map(|round| round.0).collect());
    let mpi = median(rounds.iter().map(|round| round.1).collect());
    if context.rank() == 0 {
        println!("| {name} | {native:.3} | {mpi:.3} | {:.2} |", mpi / native);
    }
}

fn ping_pong(is_first: bool, send: impl Fn(), receive: impl Fn()) -> impl Fn() {
    move || {
        if is_first {
            send();
            receive();
        } else {
            receive();
            send();
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: loading it runs nothing.
    let library = unsafe { Library::new("libmpi.so.12") }?;
    // SAFETY: these are the functions' types in MPICH's ABI.
    let (init, finalize, send, recv, all_reduce) = unsafe {
        let finalize: Symbol<extern "C" fn() -> c_int> = library.get(b"MPI_Finalize")?;
        (
            *library.get::<Init>(b"MPI_Init")?,
            *finalize,
            *library.get::<Send>(b"MPI_Send")?,
            *library.get::<Recv>(b"MPI_Recv")?,
            *library.get::<AllReduce>(b"MPI_Allreduce")?,
        )
    };
    // An error of MPI's ends the process.
    init(ptr::null_mut(), ptr::null_mut());
    let context = &Context::from_env()?;
    assert_eq!(context.size(), 2, "it needs two ranks");
    let (is_first, peer) = (context.rank() == 0, 1 - context.rank());
    if is_first {
        println!("| 8 bytes | `Context`, µs | MPI, µs | Ratio |\n|---|--:|--:|--:|");
    }

    for (name, source, tag) in [
        ("a message", peer as c_int, 0),
        ("a message, received with any tag", peer as c_int, ANY_TAG),
        ("a message, received with any tag from any rank", ANY_SOURCE, ANY_TAG),
    ] {
        let native = ping_pong(
            is_first,
            || context.send(&[1.0f64], peer, 0).unwrap(),
            || _ = context.recv(&mut [0.0f64], peer, 0).unwrap(),
        );
        let mpi = ping_pong(
            is_first,
            || _ = send(&1.0, 1, DOUBLE, peer as c_int, 0, WORLD),
            || _ = recv(&mut 0.0, 1, DOUBLE, source, tag, WORLD, &mut [0; 5]),
        );
        compare(context, name, 2.0, native, mpi);
    }
    let native = || context.all_reduce_into(&[1.0f64], &mut [0.0f64], ReduceOp::Sum).unwrap();
    compare(context, "an all-reduce", 1.0, native, || {
        _ = all_reduce(&1.0, &mut 0.0, 1, DOUBLE, SUM, WORLD)
    });
    finalize();
    Ok(())
}
