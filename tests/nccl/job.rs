//! Runs a test's body in a process for each rank.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use allfold::nccl::{Communicator, DeviceBuffer, Gpu};
use allfold::store::{TcpStoreOptions, TcpStoreServer};
use allfold::{Context, Element, Options, ReduceOp};

const IS_RANK: &str = "ALLFOLD_TEST_RANK";
/// What the body has not finished in by then is taken to hang.
const LIMIT: Duration = Duration::from_secs(180);

pub struct Rank {
    pub context: Context,
    pub gpu: Gpu,
    pub rank: usize,
    pub size: usize,
}

impl Rank {
    pub fn communicator(&self) -> Communicator {
        Communicator::new(&self.context, &self.gpu).unwrap()
    }

    /// A communicator that has made its connections, so that its all-reduces no longer wait on the host.
    pub fn connected(&self) -> Communicator {
        let communicator = self.communicator();
        assert_counts_its_ranks(&communicator);
        self.context.barrier().unwrap();
        communicator
    }

    pub fn upload<T: Element>(&self, elements: &[T]) -> DeviceBuffer {
        DeviceBuffer::from_host(&self.gpu, elements).unwrap()
    }
}

pub fn download<T: Element>(buffer: &DeviceBuffer) -> Vec<T> {
    let mut elements = vec![T::default(); buffer.tensor().len()];
    buffer.copy_to_host(&mut elements).unwrap();
    elements
}

pub fn assert_counts_its_ranks(communicator: &Communicator) {
    let count = DeviceBuffer::from_host(communicator.gpu(), &[1u64]).unwrap();
    communicator.all_reduce(&count, ReduceOp::Sum).unwrap();
    communicator.synchronize().unwrap();
    assert_eq!(download::<u64>(&count), [communicator.size() as u64]);
}

/// `kill -9` of this process.
pub fn die() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

/// Runs `body` on jobs of each of `sizes`. Every rank must pass.
pub fn run(sizes: &[usize], body: impl FnOnce(Rank)) {
    run_with_deaths(sizes, 0, body);
}

/// Like [`run`], but that exactly so many ranks of each job [`die`].
pub fn run_with_deaths(sizes: &[usize], deaths: usize, body: impl FnOnce(Rank)) {
    if env::var_os(IS_RANK).is_some() {
        // SAFETY: it has no preconditions.
        unsafe { libc::alarm(LIMIT.as_secs() as u32) };
        let options = Options::from_env().unwrap();
        let context = Context::from_options(&options).unwrap();
        let (rank, size) = (context.rank(), context.size());
        let gpu = Gpu::open(&options, rank % Gpu::count().unwrap()).unwrap();
        return body(Rank { context, gpu, rank, size });
    }
    let launch = || {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
        command.stdout(Stdio::null()).env(IS_RANK, "1");
        command
    };
    for &size in sizes {
        let ends: Vec<_> = start(size, launch).into_iter().map(|it| it.status).collect();
        let killed = ends.iter().filter(|end| end.signal() == Some(libc::SIGKILL)).count();
        let passed = ends.iter().filter(|end| end.success()).count();
        assert_eq!((passed, killed), (size - deaths, deaths), "{size} ranks ended with {ends:?}");
    }
}

/// Runs a command as each of `size` ranks, until all have ended.
pub fn start(size: usize, command: impl Fn() -> Command) -> Vec<Output> {
    // Processes that share a GPU take turns on it, so jobs at once would slow each other.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let store = TcpStoreServer::bind("127.0.0.1", 0, &TcpStoreOptions::default()).unwrap();
    let spawn = |rank: usize| {
        let mut command = command();
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
        command.env("ALLFOLD_STORE", format!("tcp://{}", store.address()));
        command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
        if Gpu::count().unwrap() < size {
            // NCCL lets ranks share a GPU only if it takes them to be on different hosts.
            command.env("NCCL_HOSTID", format!("rank-{rank}"));
        }
        command.spawn().unwrap()
    };
    let ranks: Vec<_> = (0..size).map(spawn).collect();
    ranks.into_iter().map(|rank| rank.wait_with_output().unwrap()).collect()
}
