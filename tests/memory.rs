//! What calls cost in memory, sockets and threads. The counts are the process's, so tests take turns.

#[macro_use]
#[path = "suite/world.rs"]
mod world;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use allfold::{Context, DType, Error, Precision, ReduceOp, Reduction, TensorMut, Transport};
use world::{Latch, World};

on_both_links!(
    a_huge_all_reduce_needs_little_scratch,
    fast_senders_cannot_swell_a_slow_receiver,
    a_small_all_reduce_allocates_nothing,
    a_group_costs_no_socket_and_no_thread,
);

const MIB: usize = 1 << 20;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How far the heap rises while all ranks run `body`.
fn growth(context: &Context, body: impl FnOnce()) -> usize {
    context.barrier().unwrap();
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    context.barrier().unwrap();
    body();
    context.barrier().unwrap();
    PEAK.load(Relaxed).saturating_sub(before)
}

fn a_huge_all_reduce_needs_little_scratch(link: Transport) {
    let _turn = take_turn();
    let larger = Reduction::custom::<u64>(|left, right| {
        left.iter_mut().zip(right).for_each(|(a, b)| *a = *b.max(a))
    });
    // Each of these leaves equal inputs as they are.
    let cases = [
        (3, DType::F32, ReduceOp::Max.into(), Precision::Fast),
        (2, DType::F16, ReduceOp::Average.into(), Precision::Fast),
        (2, DType::U64, larger, Precision::Fast),
        (3, DType::F32, ReduceOp::Average.into(), Precision::Reproducible),
        (2, DType::BF16, ReduceOp::Average.into(), Precision::Int8Wire),
    ];
    for (size, dtype, op, precision) in cases {
        // Two ranks get a ring. Large groups get this.
        let algorithm = (size > 2).then(|| "circulant".to_owned());
        World::new(link, size)
            .with(|_, options| {
                (options.algorithm, options.precision) = (algorithm.clone(), precision)
            })
            .run_together(|context| {
                let mut data = vec![0x3cu8; 256 * MIB];
                let grown = growth(context, || {
                    context.all_reduce(TensorMut::from_bytes(&mut data, dtype), &op).unwrap()
                });
                assert!(grown <= size * 16 * MIB, "{grown} bytes for {size} ranks of {dtype}");
                assert!(data.chunks(4096).all(|page| page == [0x3c; 4096]));
            });
    }
}

fn fast_senders_cannot_swell_a_slow_receiver(link: Transport) {
    let _turn = take_turn();
    for len in [8, 60_000, MIB] {
        let (message, stalled) = (vec![0u8; len], Latch::new(4));
        World::new(link, 4).run_together(|context| {
            let grown = growth(context, || {
                if context.rank() != 0 {
                    let impatient = context.with_timeout(Duration::from_millis(100));
                    let refusal = (0..(256 * MIB / len).min(MIB))
                        .find_map(|_| impatient.send(&message, 0, 0).err());
                    assert!(matches!(refusal, Some(Error::TimedOut { .. })), "{refusal:?}");
                }
                stalled.meet();
            });
            assert!(grown <= 64 * MIB, "{grown} bytes, from messages of {len}");
        });
    }
}

fn a_small_all_reduce_allocates_nothing(link: Transport) {
    let _turn = take_turn();
    for (size, len) in [(1, 2), (2, 2), (2, 256), (4, 2)] {
        World::new(link, size).run_together(|context| {
            let mut data = vec![0f32; len];
            let mut allocates = || {
                let before = ALLOCATIONS.get();
                context.all_reduce(&mut data, ReduceOp::Sum).unwrap();
                ALLOCATIONS.get() > before
            };
            assert!(allocates(), "the first call makes its workspace");
            (0..100).for_each(|_| _ = allocates());
            // Whichever call is waiting runs the device's timers, a few times a second, and they may allocate.
            let began = Instant::now();
            let allocating = (0..1000).filter(|_| allocates()).count();
            assert!(
                allocating as u128 <= 5 + began.elapsed().as_millis() / 250,
                "{allocating} calls among {size}"
            );
        });
    }
}

#[test]
fn tags_that_count_up_cost_no_memory_and_scattered_ones_little() {
    let _turn = take_turn();
    for (step, limit) in [(1, 0), (7, 35 * 50_000)] {
        let context = Context::from_options(&allfold::Options::default()).unwrap();
        let call = |number: u32| context.with_tag(number * step).barrier().unwrap();
        (0..1000).for_each(call);
        let grown = growth(&context, || (1000..51_000).for_each(call));
        assert!(grown <= limit + (64 << 10), "{grown} bytes for tags {step} apart");
    }
}

/// This process's sockets, and the threads of ranks and of their devices. Only Linux lists them so.
fn sockets_and_threads() -> Option<(usize, usize)> {
    let list = |directory| {
        std::fs::read_dir(directory).ok().map(|entries| entries.flatten().map(|entry| entry.path()))
    };
    let targets = list("/proc/self/fd")?.flat_map(std::fs::read_link);
    let names =
        list("/proc/self/task")?.flat_map(|task| std::fs::read_to_string(task.join("comm")));
    Some((
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
        names.filter(|name| name.starts_with("rank") || name.starts_with("allfold")).count(),
    ))
}

fn a_group_costs_no_socket_and_no_thread(link: Transport) {
    let _turn = take_turn();
    let counted = Latch::new(3);
    World::new(link, 3).run_together(|world| {
        let use_every_link = |group: &Context| group.all_to_all(&[0; 3], &mut [0; 3]).unwrap();
        // Without a tag, it would go through the arena.
        use_every_link(&world.with_tag(1));
        world.barrier().unwrap();
        let before = sockets_and_threads();
        let make = |key| {
            [world.split(Some(0), key).unwrap().unwrap(), world.subgroup(&[2, 0, 1]).unwrap()]
        };
        let groups: Vec<_> = (0..50).flat_map(make).collect();
        groups.iter().for_each(use_every_link);
        let after = sockets_and_threads();
        counted.meet();
        // Only Linux, and Wine on it, lists a process's sockets and threads.
        assert!(after.is_some() || !cfg!(target_os = "linux"));
        // A dial that lost a race may still have been open at the first count.
        assert!(
            after
                .zip(before)
                .is_none_or(|(after, before)| after.0 <= before.0 && after.1 <= before.1),
            "{before:?}, {after:?}"
        );
    });
}
