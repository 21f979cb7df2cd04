//! Forks, signals and limits. Each test changes its whole process, so it runs in one of its own.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use allfold_transport::EndpointInfo;
use allfold_transport::connect::Config;
use allfold_transport::link::LinkKind;
use allfold_transport::sys::{Birth, ForkGuard};
use allfold_transport::wire::Wire;

use crate::rig::{
    Node, assert_joined, config, eventually, failure, fill, listener, pair, read_to_end, sharing,
};

pub fn impatient() -> Config {
    Config { peer_timeout: Duration::from_secs(2), ..config() }
}

fn alone(test: impl FnOnce()) {
    if env::var_os("TEST_IS_ALONE").is_some() {
        return test();
    }
    // Under an emulator, the child needs it too.
    let runner = env::var("TEST_CHILD_RUNNER").unwrap_or_default();
    let output = Command::new("env")
        .args(runner.split_whitespace())
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env("TEST_IS_ALONE", "1")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

/// A forked process, killed when dropped.
struct Child(libc::pid_t);

impl Child {
    /// Returns what `start` says in the child, where what it keeps then lives on.
    fn fork<T>(start: impl FnOnce() -> (Vec<u8>, T)) -> (Self, Vec<u8>) {
        let (mut reader, mut writer) = io::pipe().unwrap();
        // SAFETY: this process runs one test, and the child never returns to it.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let Ok((said, _kept)) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(start))
            else {
                std::process::abort()
            };
            writer.write_all(&said.encode()).unwrap();
            thread::sleep(crate::rig::PATIENCE * 2);
            std::process::abort();
        }
        assert!(pid > 0);
        drop(writer);
        let (child, mut said) = (Self(pid), [0; 512]);
        let len = reader.read(&mut said).unwrap();
        (child, Vec::decode(&said[..len]).unwrap())
    }

    /// A child that listens, and keeps the links that it gets.
    fn callee(start: impl FnOnce() -> Node) -> (Self, EndpointInfo) {
        let (child, info) = Self::fork(|| {
            let node = start();
            (node.info.encode(), node)
        });
        (child, EndpointInfo::decode(&info).unwrap())
    }

    /// Sends `signal`, and waits for the change that `options` name.
    fn signal(&self, signal: i32, options: i32) {
        // SAFETY: the process is our child, and has not been reaped.
        unsafe {
            libc::kill(self.0, signal);
            libc::waitpid(self.0, &mut 0, options);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL, 0);
    }
}

fn set_limit(resource: i32, limit: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}

#[test]
fn a_forked_child_keeps_no_socket_open() {
    alone(|| {
        for config in [config, sharing] {
            let (node, birth) = (Node::new(config()), Birth::now());
            let (near, mut far) = pair(config(), config());
            let (_child, said) = Child::fork(|| (vec![u8::from(birth.is_forked())], ()));
            assert_eq!((said, birth.is_forked()), (vec![1], false));
            let info = node.info.clone();
            drop((near, node));
            assert_eq!(read_to_end(&mut *far).1.kind(), ErrorKind::UnexpectedEof);
            assert!(Node::new(config()).dial(&info).loss().has_exited());
        }
    });
}

#[test]
fn a_forked_child_that_drops_everything_does_no_harm() {
    alone(|| {
        let mut all =
            Some((Node::new(config()), pair(config(), config()), pair(sharing(), sharing())));
        let (_child, said) = Child::fork(|| {
            all = None;
            (b"done".to_vec(), ())
        });
        assert_eq!(said, b"done");
        let (node, tcp, shared) = all.unwrap();
        assert_joined(tcp);
        assert_joined(shared);
        assert_joined((Node::new(config()).dial(&node.info).link(), node.link()));
    });
}

#[test]
fn a_guard_that_outlives_its_socket_spares_the_numbers_next_owner() {
    alone(|| {
        let socket = listener().0;
        let (_guard, number) = (ForkGuard::new(&socket), socket.into_raw_fd());
        let zeros = File::open("/dev/zero").unwrap();
        // SAFETY: nothing owns `number` now.
        let mut reused = unsafe { File::from_raw_fd(libc::dup2(zeros.as_raw_fd(), number)) };
        assert_eq!(Child::fork(|| (vec![reused.read(&mut [1; 3]).unwrap() as u8], ())).1, [3]);
    });
}

#[test]
fn no_write_raises_sigpipe() {
    alone(|| {
        // SAFETY: this only undoes what Rust's start-up did.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let body = vec![0; 1 << 20];
        for (head, len, zero_copy) in
            [(48, 8, false), (48, 1 << 20, false), (48, 1 << 20, true), (0, 1 << 20, true)]
        {
            let (mut link, _) = pair(config(), config());
            let (head, body) = (&body[..head], &body[..len]);
            eventually(|| {
                let result = if zero_copy {
                    crate::rig::write_zero_copy(&mut *link, head, body)
                } else {
                    link.write(head, body)
                };
                result.err().filter(|error| error.kind() == ErrorKind::BrokenPipe)
            });
        }
    });
}

#[cfg(feature = "tls")]
#[test]
fn a_tls_handshake_raises_no_sigpipe() {
    use tokio::io::AsyncWriteExt;
    alone(|| {
        // SAFETY: this only undoes what Rust's start-up did.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let tls = crate::security::tls::Authority::new().context();
        crate::rig::block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            // A write to a socket that is shut down fails as one after a reset does.
            for broken in [0, 1] {
                let caller = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await;
                let mut ends = [caller.unwrap(), listener.accept().await.unwrap().0];
                ends[broken].shutdown().await.unwrap();
                let [caller, callee] = ends;
                let outcomes: [_; 2] = tokio::join!(tls.connect(caller), tls.accept(callee)).into();
                assert_eq!(outcomes[broken].as_ref().unwrap_err().kind(), ErrorKind::BrokenPipe);
            }
        });
    });
}

#[test]
fn a_killed_process_ends_its_shared_memory_link() {
    alone(|| {
        let (child, info) = Child::callee(|| Node::new(sharing()));
        let mut link = Node::new(sharing()).dial(&info).link();
        assert_eq!(link.capabilities().kind, LinkKind::SharedMemory);
        drop(child);
        assert_eq!(read_to_end(&mut *link).1.kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn a_stopped_process_is_not_dead() {
    alone(|| {
        let (child, info) = Child::callee(|| Node::new(impatient()));
        let caller = Node::new(impatient());
        let mut link = caller.dial(&info).link();
        child.signal(libc::SIGSTOP, libc::WUNTRACED);
        caller.dial(&info);
        for _ in 0..14 {
            fill(&mut *link);
            link.check_host().unwrap();
            assert!(caller.hears_nothing_for(Duration::from_millis(250)));
        }
        child.signal(libc::SIGCONT, libc::WNOHANG);
        assert_eq!(caller.link().capabilities().kind, LinkKind::Tcp);
    });
}

// Only Linux counts shared memory against the file size limit.
#[cfg(target_os = "linux")]
#[test]
fn without_room_for_shared_memory_the_link_is_tcp() {
    alone(|| {
        set_limit(libc::RLIMIT_FSIZE as _, 4096);
        let links = pair(sharing(), sharing());
        assert_eq!(links.0.capabilities().kind, LinkKind::Tcp);
        assert_joined(links);
    });
}

#[test]
fn either_end_that_runs_out_of_descriptors_states_its_limit() {
    alone(|| {
        let exhaust = |limit| {
            set_limit(libc::RLIMIT_NOFILE as _, limit);
            std::iter::from_fn(|| File::open("/dev/null").ok()).collect::<Vec<_>>()
        };
        let (_child, info) = Child::callee(|| {
            let node = Node::new(config());
            std::mem::forget((Node::new(config()).dial(&node.info).link(), node.link()));
            std::mem::forget(exhaust(50));
            node
        });
        let caller = Node::new(config());
        let error = failure(&caller, &info);
        assert!(
            error.contains("the other end") && error.contains("limit of 50 descriptors"),
            "{error}"
        );
        let _files = exhaust(60);
        let error = failure(&caller, &info);
        assert!(error.contains("limit of 60 descriptors"), "{error}");
    });
}
