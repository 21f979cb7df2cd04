//! One-sided operations, by both routes and with both kinds of memory at each end.

use std::thread;
use std::time::Duration;

use allfold::nccl::{DeviceBuffer, DeviceTensor, GpuWindow, Memory, Stream};
use allfold::{DType, Error, Tensor};

use crate::job::{self, Job, Rank, assert_refused, download, on_mock_and_gpu};
use crate::kernel::Kernel;

pub const FOR_EVER: Duration = Duration::MAX;
/// Long enough that a call which did not wait for the kernel would miss its result.
const SLOW: Duration = Duration::from_millis(20);
/// Words that go round a staging ring more than once, and fill no whole chunk at the end.
pub const LARGE: usize = (5 << 18) + 3;

pub const fn on_hosts(size: usize, per_host: usize) -> Job {
    Job { per_host, needs_turn: false, ..Job::of(size) }
}

/// Two and four ranks by each route, and four that use both.
pub const LAYOUTS: [Job; 5] =
    [on_hosts(2, 2), on_hosts(2, 1), on_hosts(4, 4), on_hosts(4, 1), on_hosts(4, 2)];

impl Rank {
    /// A window of `len` words and two signals, and the new stream that it is on.
    pub fn window(&self, memory: Memory, len: usize) -> (GpuWindow, Stream) {
        let window = GpuWindow::new(&self.context, Some(&self.gpu), memory, len, DType::U32, 2);
        let stream = Stream::new(&self.gpu).unwrap();
        (window.unwrap().with_stream(&stream), stream)
    }

    pub fn neighbours(&self) -> (usize, usize) {
        ((self.rank + 1) % self.size, (self.rank + self.size - 1) % self.size)
    }
}

/// They repeat after a prime number, so a piece in the wrong place shows.
pub fn words(seed: usize, len: usize) -> Vec<u32> {
    let period = Vec::from_iter((0..1_021).map(|at| (seed as u32 + 1) << 16 | at));
    let mut words = period.repeat(len.div_ceil(period.len()));
    words.truncate(len);
    words
}

pub fn read(window: &GpuWindow, rank: usize) -> Vec<u32> {
    let mut part = vec![u32::MAX; window.len_of(rank).unwrap()];
    window.get(&mut part, rank, 0).unwrap();
    part
}

on_mock_and_gpu!(
    bytes_arrive_between_every_kind_of_memory,
    kernels_puts_and_waits_run_in_stream_order,
    a_waiting_stream_holds_up_neither_the_host_nor_another_stream,
    signals_add_up_from_every_rank_and_thread,
    a_rank_with_no_gpu_takes_part,
    bad_calls_are_refused_and_change_nothing,
);

fn bytes_arrive_between_every_kind_of_memory() {
    job::run_jobs(&LAYOUTS, 0, |of| {
        let (next, previous) = of.neighbours();
        let is_local = |rank| rank / of.context.local_size() == of.rank / of.context.local_size();
        for is_mixed in [false, true] {
            let memory = if is_mixed && of.rank % 2 == 1 { Memory::Host } else { Memory::Gpu };
            let (window, _) = of.window(memory, LARGE + 1 + of.rank);
            assert!((0..of.size).all(|rank| window.is_direct(rank) == is_local(rank)));
            assert_eq!(window.len_of(next), Some(LARGE + 1 + next));
            let mut expected = vec![0; LARGE + 1 + of.rank];
            let cases =
                [0, 1, 70_000, LARGE].into_iter().flat_map(|len| [(len, false), (len, true)]);
            for (case, (len, is_on_device)) in cases.enumerate() {
                let (sent, mut got) = (words(of.rank + 4 * case, len), vec![0; len]);
                if is_on_device {
                    let (from, to) = (of.upload(&sent), of.upload(&got));
                    window.put(&from, next, 1).unwrap();
                    window.get(&to, next, 1).unwrap();
                    window.fence().unwrap();
                    got = download(&to);
                } else {
                    window.put(&sent, next, 1).unwrap();
                    window.get(&mut got, next, 1).unwrap();
                    window.fence().unwrap();
                }
                expected[1..1 + len].copy_from_slice(&words(previous + 4 * case, len));
                assert!(got == sent && read(&window, of.rank) == expected, "{len} {is_on_device}");
                window.fence().unwrap();
            }
        }
    });
}

/// Words go round the ranks, and each rank's slow kernel adds 1. No host waits until the end.
fn kernels_puts_and_waits_run_in_stream_order() {
    const LAPS: u64 = 3;
    job::run_jobs(&LAYOUTS, 0, |of| {
        let (kernel, (next, previous)) = (Kernel::load(&of.gpu), of.neighbours());
        for (memory, len) in [(Memory::Gpu, 300_000), (Memory::Host, 1_000)] {
            let (window, stream) = of.window(memory, len);
            let (part, sum) = (window.part().unwrap(), of.upload(&vec![0u32; len]));
            for lap in 0..LAPS {
                let arrivals = lap + u64::from(of.rank != 0);
                window.enqueue_wait_signal(0, arrivals, &[previous], FOR_EVER).unwrap();
                kernel.add(&stream, sum.tensor(), part, 1, SLOW);
                window.put_signal(&sum, next, 0, 0, 1).unwrap();
            }
            window.fence().unwrap();
            let hops = LAPS as u32 * of.size as u32 - (of.size - of.rank) as u32 % of.size as u32;
            assert!(read(&window, of.rank).iter().all(|&word| word == hops));

            // A get follows a kernel on its destination, and a host's buffer follows the stream.
            window.fence().unwrap();
            kernel.add(&stream, sum.tensor(), sum.tensor(), 1_000, SLOW);
            window.get(&sum, of.rank, 0).unwrap();
            kernel.add(&stream, part, sum.tensor(), 7, SLOW);
            assert!(read(&window, of.rank).iter().all(|&word| word == hops + 7));
        }
    });
}

/// Each rank's first stream waits for what the previous rank enqueues later, on its second.
fn a_waiting_stream_holds_up_neither_the_host_nor_another_stream() {
    job::run_jobs(&LAYOUTS, 0, |of| {
        let ((first, _), (next, previous)) = (of.window(Memory::Gpu, 2 * LARGE), of.neighbours());
        let second = first.with_stream(&Stream::new(&of.gpu).unwrap());
        let (sent, received) = (of.upload(&words(of.rank, LARGE)), first.part().unwrap());
        first.enqueue_wait_signal(0, 1, &[previous], FOR_EVER).unwrap();
        first.put(received.slice(0..LARGE).unwrap(), next, LARGE).unwrap();
        of.context.barrier().unwrap();
        second.put_signal(&sent, next, 0, 0, 1).unwrap();
        second.flush().unwrap();
        first.fence().unwrap();
        let earlier = (previous + of.size - 1) % of.size;
        assert!(read(&first, of.rank) == [words(previous, LARGE), words(earlier, LARGE)].concat());
    });
}

fn signals_add_up_from_every_rank_and_thread() {
    const EACH: usize = 50;
    job::run_jobs(&LAYOUTS, 0, |of| {
        let (window, _) = of.window(Memory::Gpu, 2 * EACH * of.size);
        let (values, all) = (of.upload(&words(0, 2 * EACH * of.size)), Vec::from_iter(0..of.size));
        thread::scope(|threads| {
            for half in 0..2 {
                let (window, values) =
                    (window.with_stream(&Stream::new(&of.gpu).unwrap()), values.tensor());
                threads.spawn(move || {
                    for at in (0..EACH).map(|it| (2 * of.rank + half) * EACH + it) {
                        window.put(values.slice(at..at + 1).unwrap(), 0, at).unwrap();
                        window.signal(0, 1, 3).unwrap();
                    }
                    window.flush().unwrap();
                });
            }
        });
        if of.rank == 0 {
            let total = 3 * 2 * (EACH * of.size) as u64;
            window.wait_signal(1, total, &all, FOR_EVER).unwrap();
            assert!(read(&window, 0) == download::<u32>(&values));
            assert_eq!([window.read_signal(0), window.reset_signal(1)], [Ok(0), Ok(total)]);
            let late = window.wait_signal(1, 1, &all, Duration::from_millis(1));
            assert!(matches!(late, Err(Error::TimedOut { .. })), "{late:?}");
        }
        window.fence().unwrap();
    });
}

fn a_rank_with_no_gpu_takes_part() {
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let (gpu, memory) = [(None, Memory::Host), (Some(&of.gpu), Memory::Gpu)][of.rank];
        let window = GpuWindow::new(&of.context, gpu, memory, 3, DType::Bool, 1).unwrap();
        let (other, on_device) = (1 - of.rank, of.upload(&[false, true, true]));
        if of.rank == 0 {
            assert!(window.part().is_none() && !window.is_direct(1));
            assert_refused(window.put(&on_device, 1, 0), "this rank gave none");
            assert_refused(window.enqueue_wait_signal(0, 1, &[1], FOR_EVER), "gave no GPU");
            window.put_signal(Tensor::from_bytes(&[0, 9, 1], DType::Bool), 1, 0, 0, 1).unwrap();
        } else {
            window.put_signal(&on_device, 0, 0, 0, 1).unwrap();
        }
        window.wait_signal(0, 1, &[other], FOR_EVER).unwrap();
        for rank in [of.rank, other] {
            let mut got = [true, false, false];
            window.get(&mut got, rank, 0).unwrap();
            assert_eq!(got.map(u8::from), [0, 1, 1]);
        }
        window.fence().unwrap();
    });
}

fn bad_calls_are_refused_and_change_nothing() {
    job::run_jobs(&LAYOUTS[..2], 0, |of| {
        let new = |gpu, len| GpuWindow::new(&of.context, gpu, Memory::Gpu, len, DType::U32, 1);
        assert_refused(new(Some(&of.gpu), of.rank << 50), "rank 1 could not allocate");
        assert_refused(new(Some(&of.gpu).filter(|_| of.rank == 1), 1), "gave no GPU");

        let ((window, _), other) = (of.window(Memory::Gpu, 4), 1 - of.rank);
        let (ones, floats) =
            (of.upload(&[1u32; 4]), DeviceBuffer::zeros(&of.gpu, 1, DType::F32).unwrap());
        // SAFETY: every call refuses it.
        let null = unsafe { DeviceTensor::from_raw_parts(std::ptr::null_mut(), 1, DType::U32) };
        for offset in [1, 5, usize::MAX] {
            assert_refused(window.put_signal(&ones, other, offset, 0, 1), "do not fit in the 4 of");
            assert_refused(window.put(&[1u32; 4], other, offset), "do not fit");
            assert_refused(window.get(&ones, other, offset), "do not fit");
        }
        assert_refused(window.put(&ones, 2, 0), "rank 2 is out of range");
        assert_refused(window.put(&floats, other, 0), "holds f32");
        assert_refused(window.put(null, other, 0), "null address");
        assert_refused(window.put_signal(&ones, other, 0, 2, 1), "no signal 2 among the 2");
        assert_refused(window.read_signal(2), "no signal 2");
        assert_refused(window.reset_signal(2), "no signal 2");
        assert_refused(window.wait_signal(2, 0, &[other], FOR_EVER), "no signal 2");
        assert_refused(window.enqueue_wait_signal(2, 1, &[other], FOR_EVER), "no signal 2");
        assert_refused(window.enqueue_wait_signal(0, 1, &[], FOR_EVER), "no rank");
        assert_refused(window.enqueue_wait_signal(0, u64::MAX, &[other], FOR_EVER), "over 2^62");
        window.fence().unwrap();
        assert_eq!((read(&window, of.rank), window.read_signal(0)), (vec![0; 4], Ok(0)));
        assert_eq!(download::<u32>(&ones), [1; 4]);
    });
}
