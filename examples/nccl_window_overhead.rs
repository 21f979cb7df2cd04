//! Times a put from rank 0 to rank 1's GPU, beside a bare copy through the same inter-process handle.
//!
//! `allfold run -n 2 -- target/release/examples/nccl_window_overhead`, on one host.

use std::error::Error;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::time::Instant;

use allfold::nccl::{DeviceBuffer, Gpu, GpuWindow, Memory, Stream};
use allfold::{Context, DType, Options};

const SIZES: [usize; 4] = [8, 64 << 10, 4 << 20, 64 << 20];
const ROUNDS: usize = 41;
const CALLS: u32 = 100;

type Raw = *mut c_void;
#[repr(C)]
struct IpcHandle([u8; 64]);

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::from_env()?;
    let context = Context::from_options(&options)?;
    let gpu = Gpu::open(&options, context.local_rank() % Gpu::count()?)?;
    let (stream, most) = (Stream::new(&gpu)?, SIZES[SIZES.len() - 1]);
    let window = GpuWindow::new(&context, Some(&gpu), Memory::Gpu, most, DType::U8, 0)?;
    let window = window.with_stream(&stream);
    if context.size() != 2 || !window.is_direct(1 - context.rank()) {
        return Err("this needs two ranks that can open each other's GPU memory".into());
    }
    let source = DeviceBuffer::from_host(&gpu, &Vec::from_iter((0..most).map(|it| it as u8)))?;

    // SAFETY: the driver is loaded already.
    let cuda = unsafe { libloading::Library::new("libcuda.so.1") }?;
    /// Calls the driver, and checks its status. The types are those of cuda.h.
    macro_rules! driver {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            // SAFETY: the driver has that function, with those types.
            let function = *unsafe { cuda.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes()) }?;
            // SAFETY: the handles and buffers below outlive the calls.
            move || assert_eq!(unsafe { function($($argument),*) }, 0)
        }};
    }
    let ([mut device, mut target], mut handle) = ([null_mut::<c_void>(); 2], [0u8; 64]);
    let (out, ordinal) = (&raw mut device, gpu.ordinal() as c_int);
    driver!(cuDevicePrimaryCtxRetain(out => *mut Raw, ordinal => c_int))();
    driver!(cuCtxSetCurrent(device => Raw))();
    let (out, part) = (handle.as_mut_ptr(), window.part().ok_or("no part")?.as_raw());
    driver!(cuIpcGetMemHandle(out => *mut u8, part => Raw))();
    context.broadcast(&mut handle, 1)?;

    if context.rank() == 0 {
        let (out, queue) = (&raw mut target, stream.as_raw());
        driver!(cuIpcOpenMemHandle_v2(out => *mut Raw, IpcHandle(handle) => IpcHandle, 1 => c_uint))(
        );
        let synchronize = driver!(cuStreamSynchronize(queue => Raw));
        println!("{gpu}: microseconds a copy, the median of {ROUNDS} rounds of {CALLS}");
        println!("{:>9} {:>12} {:>9} {:>9}", "bytes", "waits after", "put", "bare");
        for bytes in SIZES {
            let data = source.tensor().slice(0..bytes)?;
            let from = data.as_raw();
            let copy = driver!(cuMemcpyDtoDAsync_v2(target => Raw, from => Raw, bytes => usize, queue => Raw));
            let put = || window.put(data, 1, 0).expect("the put is enqueued");
            let flush = || window.flush().expect("the puts land");
            for (name, batch) in [("each", 1), ("the last", CALLS)] {
                let [ours, bare] = compare(batch, [(&put, &flush), (&copy, &synchronize)]);
                println!("{bytes:9} {name:>12} {ours:9.2} {bare:9.2}");
            }
        }
        driver!(cuIpcCloseMemHandle(target => Raw))();
    }
    Ok(window.fence()?)
}

/// A way to copy, and a way to wait for the copies.
type Way<'a> = (&'a dyn Fn(), &'a dyn Fn());

/// The median time of each way, if it waits after each `batch`. They take turns to go first.
fn compare(batch: u32, ways: [Way<'_>; 2]) -> [f64; 2] {
    let mut times = [const { Vec::new() }; 2];
    for round in 0..ROUNDS {
        for way in [round % 2, 1 - round % 2] {
            let ((copy, wait), start) = (ways[way], Instant::now());
            for _ in 0..CALLS / batch {
                (0..batch).for_each(|_| copy());
                wait();
            }
            times[way].push(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS));
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    })
}
