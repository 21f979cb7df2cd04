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
use libloading::Library;

const ROUNDS: usize = 101;
const CALLS: usize = 2000;

// From MPICH's mpi.h.
const WORLD: c_int = 0x4400_0000;
const DOUBLE: c_int = 0x4c00_080b;
const SUM: c_int = 0x5800_0003;
const ANY_SOURCE: c_int = -2;
const ANY_TAG: c_int = -1;

type Status = [c_int; 5];

/// Declares the functions, which all return an `int`, and finds them in the library.
macro_rules! functions {
    ($($name:ident: $symbol:literal($($argument:ty),*);)*) => {
        struct Mpi {
            $($name: extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Mpi {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' types in MPICH's ABI.
                Ok(Self { $($name: *unsafe { library.get($symbol) }?,)* })
            }
        }
    };
}

functions! {
    init: b"MPI_Init"(*mut c_int, *mut c_int);
    finalize: b"MPI_Finalize"();
    duplicate: b"MPI_Comm_dup"(c_int, &mut c_int);
    send: b"MPI_Send"(&f64, c_int, c_int, c_int, c_int, c_int);
    recv: b"MPI_Recv"(&mut f64, c_int, c_int, c_int, c_int, c_int, &mut Status);
    start_send: b"MPI_Isend"(&f64, c_int, c_int, c_int, c_int, c_int, &mut c_int);
    start_recv: b"MPI_Irecv"(*mut f64, c_int, c_int, c_int, c_int, c_int, &mut c_int);
    wait_all: b"MPI_Waitall"(c_int, &mut [c_int; 2], &mut [Status; 2]);
    exchange: b"MPI_Sendrecv"(&f64, c_int, c_int, c_int, c_int, &mut f64, c_int, c_int, c_int, c_int, c_int, &mut Status);
    all_reduce: b"MPI_Allreduce"(&f64, &mut f64, c_int, c_int, c_int, c_int);
}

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
    let mpi = &Mpi::find(&library)?;
    // An error of MPI's ends the process.
    (mpi.init)(ptr::null_mut(), ptr::null_mut());
    let context = &Context::from_env()?;
    assert_eq!(context.size(), 2, "it needs two ranks");
    let (is_first, peer) = (context.rank() == 0, 1 - context.rank());
    let other = peer as c_int;
    if is_first {
        println!("| 8 bytes | `Context`, µs | MPI, µs | Ratio |\n|---|--:|--:|--:|");
    }

    let send = || context.send(&[1.0f64], peer, 0).unwrap();
    let recv = || _ = context.recv(&mut [0.0f64], peer, 0).unwrap();
    for (name, source, tag) in [
        ("a message", other, 0),
        ("a message, received with any tag", other, ANY_TAG),
        ("a message, received with any tag from any rank", ANY_SOURCE, ANY_TAG),
    ] {
        let through_mpi = ping_pong(
            is_first,
            || _ = (mpi.send)(&1.0, 1, DOUBLE, other, 0, WORLD),
            || _ = (mpi.recv)(&mut 0.0, 1, DOUBLE, source, tag, WORLD, &mut [0; 5]),
        );
        compare(context, name, 2.0, ping_pong(is_first, send, recv), through_mpi);
    }

    let mut duplicate = 0;
    (mpi.duplicate)(WORLD, &mut duplicate);
    let native = || context.all_reduce_into(&[1.0f64], &mut [0.0f64], ReduceOp::Sum).unwrap();
    for (name, comm) in [("an all-reduce", WORLD), ("an all-reduce on a duplicate", duplicate)] {
        compare(context, name, 1.0, native, || {
            (mpi.all_reduce)(&1.0, &mut 0.0, 1, DOUBLE, SUM, comm);
        });
    }

    let native = || {
        send();
        recv();
    };
    compare(context, "an exchange by `MPI_Sendrecv`", 1.0, native, || {
        let status = &mut [0; 5];
        (mpi.exchange)(&1.0, 1, DOUBLE, other, 0, &mut 0.0, 1, DOUBLE, other, 0, WORLD, status);
    });
    compare(
        context,
        "an exchange by `MPI_Irecv`, `MPI_Isend` and `MPI_Waitall`",
        1.0,
        native,
        || {
            let (mut received, mut requests) = (0.0, [0; 2]);
            (mpi.start_recv)(&raw mut received, 1, DOUBLE, other, 0, WORLD, &mut requests[0]);
            (mpi.start_send)(&1.0, 1, DOUBLE, other, 0, WORLD, &mut requests[1]);
            (mpi.wait_all)(2, &mut requests, &mut [[0; 5]; 2]);
        },
    );
    (mpi.finalize)();
    Ok(())
}
