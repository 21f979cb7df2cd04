//! Runs ranks as threads, each on a device of its own.

use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{panic, thread};

use allfold::store::MemoryStore;
use allfold::{Context, Options, TcpDevice, Transport, ZeroCopy};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Makes two tests of each function that takes a [`Transport`], and a third for `.ci/rdma`.
macro_rules! on_both_links {
    ($($test:ident),* $(,)?) => {
        mod tcp {
            $(#[test] fn $test() { super::$test(allfold::Transport::Tcp) })*
        }
        mod shm {
            $(#[test] fn $test() { super::$test(allfold::Transport::Auto) })*
        }
        #[cfg(feature = "rdma")]
        mod rdma {
            $(#[test] #[ignore = "needs an RDMA device"] fn $test() { super::$test(allfold::Transport::Rdma) })*
        }
    };
}

pub fn options(link: Transport) -> Options {
    let mut options = Options::default();
    (options.transport, options.timeout) = (link, PATIENCE);
    options.interface = Some("127.0.0.1".into());
    // RDMA links only different hosts.
    options.host_id =
        (link == Transport::Rdma).then(|| allfold_transport::sys::random().to_string());
    options
}

/// Each rank's settings.
pub struct World(Vec<Options>);

impl World {
    pub fn new(link: Transport, size: usize) -> Self {
        // By itself a link would copy for longer than most tests last.
        Self((0..size).map(|_| options(link)).collect()).with(|rank, options| {
            options.zero_copy = if rank % 2 == 0 { ZeroCopy::On } else { ZeroCopy::Auto }
        })
    }

    pub fn with(mut self, change: impl Fn(usize, &mut Options)) -> Self {
        self.0.iter_mut().enumerate().for_each(|(rank, options)| change(rank, options));
        self
    }

    /// Runs `body` on every rank. A rank's context lasts until `body` drops it.
    pub fn run<T: Send>(&self, body: impl Fn(Context) -> T + Sync) -> Vec<T> {
        let (store, size) = (MemoryStore::new(), self.0.len());
        threads(size, |rank| {
            let context =
                Context::connect(&store, &TcpDevice::new(&self.0[rank]).unwrap(), rank, size);
            body(context.unwrap())
        })
    }

    /// Like [`run`](Self::run), but no rank leaves before all have finished.
    pub fn run_together<T: Send>(&self, body: impl Fn(&Context) -> T + Sync) -> Vec<T> {
        let finished = Latch::new(self.0.len());
        self.run(|context| {
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| body(&context)));
            finished.arrive();
            outcome.inspect(|_| finished.wait()).unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }
}

pub fn threads<T: Send>(count: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let spawn = |rank| {
            thread::Builder::new()
                .name(format!("rank {rank}"))
                .spawn_scoped(scope, move || body(rank))
        };
        let handles: Vec<_> = (0..count).map(|rank| spawn(rank).unwrap()).collect();
        handles
            .into_iter()
            .map(|handle| handle.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
            .collect()
    })
}

/// Orders ranks' steps without the library's help. It opens once `count` have arrived.
pub struct Latch(Mutex<usize>, Condvar);

impl Latch {
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(count), Condvar::new())
    }

    pub fn arrive(&self) {
        *self.0.lock().unwrap() -= 1;
        self.1.notify_all();
    }

    pub fn wait(&self) {
        // Under ThreadSanitizer, a rank takes minutes to cancel a million sends.
        let limit = 10 * PATIENCE;
        let missing =
            *self.1.wait_timeout_while(self.0.lock().unwrap(), limit, |left| *left > 0).unwrap().0;
        assert_eq!(missing, 0, "some rank never arrived");
    }

    pub fn meet(&self) {
        self.arrive();
        self.wait();
    }
}
