//! Runs a test's body in a process for each rank.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::{env, fs, thread};

use allfold::nccl::{Communicator, DeviceBuffer, Gpu};
use allfold::store::{TcpStoreOptions, TcpStoreServer};
use allfold::{Context, Element, Error, Options, ReduceOp};

const IS_RANK: &str = "ALLFOLD_TEST_RANK";
/// The seconds after which a rank is taken to hang.
const TIME_LIMIT: &str = "ALLFOLD_TEST_TIME_LIMIT";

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
    run_jobs(&Vec::from_iter(sizes.iter().map(|&size| Job::of(size))), deaths, body);
}

/// Runs `body` on each of `jobs`, in which exactly so many ranks [`die`].
pub fn run_jobs(jobs: &[Job], deaths: usize, body: impl FnOnce(Rank)) {
    if env::var_os(IS_RANK).is_some() {
        let options = Options::from_env().unwrap();
        let context = Context::from_options(&options).unwrap();
        let (rank, size) = (context.rank(), context.size());
        let gpu = Gpu::open(&options, rank % Gpu::count().unwrap()).unwrap();
        return body(Rank { context, gpu, rank, size });
    }
    let launch = || {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&test_name(), "--exact", "--include-ignored", "--nocapture"]);
        command.stdout(Stdio::null()).env(IS_RANK, "1");
        command
    };
    for job in jobs {
        let ends: Vec<_> = job.start(launch).into_iter().map(|it| it.status).collect();
        let killed = ends.iter().filter(|end| end.signal() == Some(libc::SIGKILL)).count();
        let passed = ends.iter().filter(|end| end.success()).count();
        assert_eq!((passed, killed), (job.size - deaths, deaths), "{job:?} ended with {ends:?}");
    }
}

fn test_name() -> String {
    thread::current().name().unwrap().to_owned()
}

/// How many ranks there are, and what their environment is.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub size: usize,
    /// How many ranks in a row allfold takes to share a host.
    pub per_host: usize,
    pub variables: &'static [(&'static str, &'static str)],
    /// NCCL's kernels spin, so jobs that share a GPU would slow each other.
    pub needs_turn: bool,
}

impl Job {
    pub const fn of(size: usize) -> Self {
        Self { size, per_host: size, variables: &[], needs_turn: true }
    }

    /// Runs a command as each rank, until all have ended. A test in a module called `mock` gets
    /// the stand-ins for the driver and NCCL.
    pub fn start(&self, command: impl Fn() -> Command) -> Vec<Output> {
        static TURN: Mutex<()> = Mutex::new(());
        let is_mock = test_name().split("::").any(|module| module == "mock");
        let _turn = (self.needs_turn && !is_mock).then(|| TURN.lock());
        let store = TcpStoreServer::bind("127.0.0.1", 0, &TcpStoreOptions::default()).unwrap();
        let limit = env::var(TIME_LIMIT).map_or(180, |seconds| seconds.parse().unwrap());
        let spawn = |rank: usize| {
            let mut command = command();
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", self.size.to_string());
            command.env("ALLFOLD_STORE", format!("tcp://{}", store.address()));
            command.env("ALLFOLD_HOST_ID", format!("host-{}", rank / self.per_host));
            command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
            command.envs(self.variables.iter().copied());
            if is_mock {
                command.env("LD_LIBRARY_PATH", mock()).env_remove("ALLFOLD_NCCL_PATH");
            } else if Gpu::count().unwrap() < self.size {
                // NCCL lets ranks share a GPU only if it takes them to be on different hosts.
                command.env("NCCL_HOSTID", format!("rank-{rank}"));
            }
            // SAFETY: `alarm` may be called after a fork. Its timer survives the exec.
            unsafe { command.pre_exec(move || Ok(_ = libc::alarm(limit))) };
            command.spawn().unwrap()
        };
        let ranks: Vec<_> = (0..self.size).map(spawn).collect();
        ranks.into_iter().map(|rank| rank.wait_with_output().unwrap()).collect()
    }
}

/// A directory with the stand-ins, under the names of the real libraries.
fn mock() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock-gpu");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/nccl/mock");
        fs::create_dir_all(&directory).unwrap();
        for (name, needs) in [("cuda", None), ("nccl", Some(directory.join("libcuda.so.1")))] {
            let library = format!("lib{name}.so.{}", if name == "cuda" { 1 } else { 2 });
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-pthread", "-Wall", "-Werror", "-o"]);
            cc.arg(directory.join(library)).arg(sources.join(format!("{name}.c"))).args(needs);
            assert!(cc.status().unwrap().success());
        }
        directory
    })
}

/// A counter that one of the stand-ins keeps.
pub fn mock_counter(library: &str, name: &str) -> i32 {
    // SAFETY: the stand-in is loaded for good already, and changes its counters atomically.
    unsafe {
        let library = libloading::Library::new(library).unwrap();
        (**library.get::<*const AtomicI32>(name.as_bytes()).unwrap()).load(SeqCst)
    }
}

/// Declares each function as a test on the stand-ins, and as an ignored one on a GPU.
macro_rules! on_mock_and_gpu {
    ($($name:ident),* $(,)?) => {
        mod mock {$(
            #[test]
            fn $name() {
                super::$name();
            }
        )*}

        mod gpu {$(
            #[test]
            #[ignore = "needs a GPU and NCCL"]
            fn $name() {
                super::$name();
            }
        )*}
    };
}
pub(crate) use on_mock_and_gpu;

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: allfold::Result<T>, because: &str) {
    let is_expected =
        matches!(&outcome, Err(Error::Refused { reason, .. }) if reason.contains(because));
    assert!(is_expected, "{outcome:?}");
}

#[track_caller]
pub fn assert_lost(error: &Error, rank: usize) {
    assert!(matches!(error, Error::PeerLost { peer, .. } if peer.rank == rank), "{error}");
}

#[track_caller]
pub fn assert_aborted(error: &Error, by: usize, because: &str) {
    let is_expected = matches!(error, Error::Aborted { rank, reason, .. } if *rank == by && reason.contains(because));
    assert!(is_expected, "{error}");
}
