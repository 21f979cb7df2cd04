//! What a forked child does about its parent's sockets.
//!
//! A child that kept its copies open would hide its parent's death from the peers. The handler
//! that runs in the child takes no lock and calls only async-signal-safe functions.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::{iter, ptr};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A list that only grows. Its slots are reused.
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

const VACANT: u64 = u64::MAX;

#[derive(Debug)]
struct Slot {
    /// An [`identity`], or [`VACANT`].
    holds: AtomicU64,
    next: AtomicPtr<Slot>,
}

/// Remembers which process made something.
#[derive(Debug, Clone, Copy)]
pub struct Birth(u32);

impl Birth {
    /// This process.
    pub fn now() -> Self {
        watch_forks();
        Self(GENERATION.load(Relaxed))
    }

    /// Whether the running process is a fork of that one.
    #[inline]
    pub fn is_forked(&self) -> bool {
        GENERATION.load(Relaxed) != self.0
    }
}

/// Has a forked child close its copy of a socket, without shutting it down.
#[derive(Debug)]
pub struct ForkGuard(Option<&'static Slot>);

impl ForkGuard {
    /// Guards `socket` until dropped, which should be before the socket is.
    pub fn new(socket: &impl AsFd) -> Self {
        watch_forks();
        Self(identity(socket.as_fd().as_raw_fd()).map(occupy))
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.holds.store(VACANT, Release);
        }
    }
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a link is null or points to a slot, and slots are never freed.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(follow(&SLOTS), move |slot| follow(&slot.next))
}

fn occupy(identity: u64) -> &'static Slot {
    let claim = |slot: &&Slot| {
        slot.holds.load(Relaxed) == VACANT
            && slot.holds.compare_exchange(VACANT, identity, AcqRel, Relaxed).is_ok()
    };
    slots().find(claim).unwrap_or_else(|| {
        let slot: &Slot =
            Box::leak(Box::new(Slot { holds: identity.into(), next: AtomicPtr::default() }));
        let _ = SLOTS.fetch_update(AcqRel, Acquire, |first| {
            slot.next.store(first, Release);
            Some(ptr::from_ref(slot).cast_mut())
        });
        slot
    })
}

/// The descriptor in the low half, and in the high half a mark of what it refers to, so that a
/// number that has been reused for something else is left alone.
fn identity(fd: RawFd) -> Option<u64> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and fills `status` if it returns zero.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init())? };
    let mark = status.st_ino ^ (u64::from(status.st_mode & libc::S_IFMT) << 16);
    Some(mark << 32 | u64::from(fd as u32))
}

fn watch_forks() {
    static INSTALL: Once = Once::new();
    // SAFETY: `in_child` is async-signal-safe.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// Puts `/dev/null` in each guarded socket's place. The number stays taken, so that the child can
/// drop the socket's owner without closing something of its own.
extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    let mut null = -1;
    for held in slots().map(|slot| slot.holds.load(Acquire)) {
        let fd = held as RawFd;
        if held == VACANT || identity(fd) != Some(held) {
            continue;
        }
        // SAFETY: the child has one thread, and `fd` is open again before anything else runs.
        unsafe {
            if null < 0 {
                // Closing first leaves room, even at the descriptor limit.
                libc::close(fd);
                let opened = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
                if opened != fd {
                    libc::dup2(opened, fd);
                    libc::close(opened);
                }
                null = if opened < 0 { -1 } else { fd };
            } else {
                libc::dup2(null, fd);
            }
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}
