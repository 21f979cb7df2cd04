//! Limits the pipes that zero-copy sends take from their user.
//!
//! Once a user's pipes exceed `fs.pipe-user-pages-soft`, Linux gives that user's programs only tiny
//! ones. So all of a user's ranks together, of any job, keep to half of it. They count without
//! talking: each pipe holds one of a fixed set of abstract socket names, which even a killed
//! process gives back.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A pipe and its permit cost three descriptors, so a process has few.
const MAX_IN_PROCESS: usize = 16;
static IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// The kernel's default for the soft limit.
const DEFAULT_PAGES: usize = 16_384;

/// The right to have one pipe.
#[derive(Debug)]
pub struct Permit(Option<UnixDatagram>);

impl Permit {
    /// For a pipe of so many `bytes`.
    pub fn take(bytes: usize) -> io::Result<Self> {
        let mut permit = Self(None);
        if IN_PROCESS.fetch_add(1, Relaxed) >= MAX_IN_PROCESS {
            return Err(io::Error::other("other links have all of this process's pipes"));
        }
        let limit = std::fs::read_to_string("/proc/sys/fs/pipe-user-pages-soft");
        let pages = limit.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(DEFAULT_PAGES);
        // Zero is no limit.
        if pages > 0 {
            // SAFETY: neither call takes a pointer.
            let (user, page) = unsafe { (libc::geteuid(), libc::sysconf(libc::_SC_PAGESIZE)) };
            let permits = pages.saturating_mul(page as usize) / 2 / bytes;
            permit.0 = Some(bind_one_of(&format!("allfold-pipe-{user}"), permits)?);
        }
        Ok(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        IN_PROCESS.fetch_sub(1, Relaxed);
    }
}

fn bind_one_of(prefix: &str, count: usize) -> io::Result<UnixDatagram> {
    for number in 0..count {
        match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!(
            "{prefix}-{number}"
        ))?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return bound,
        }
    }
    Err(io::Error::other("this user's ranks have half of fs.pipe-user-pages-soft already"))
}

#[test]
fn a_name_is_held_until_it_is_dropped() {
    let prefix = format!("allfold-test-{}", crate::sys::random());
    let mut held: Vec<_> = std::iter::from_fn(|| bind_one_of(&prefix, 3).ok()).take(9).collect();
    assert_eq!(held.len(), 3);
    held.remove(1);
    bind_one_of(&prefix, 3).unwrap();
}
