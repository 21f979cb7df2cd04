//! A driver lets other threads have the lock, even if it panics or its polls are slow.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Progress, Scheduler};
use crate::engine::Engine;
use crate::{EndpointId, EndpointInfo};

#[derive(Default)]
struct Faulty {
    is_broken: bool,
    poll_time: Duration,
    has_seen_time: bool,
    was_visited: bool,
}

impl Scheduler for Faulty {
    type Callback = ();
    type Returned = ();

    fn handle_events(&mut self, _: &mut Engine) {
        panic!("on purpose");
    }

    fn handle_time(&mut self, _: &mut Engine, now: Instant) -> Option<Instant> {
        self.has_seen_time = true;
        Some(now)
    }

    fn has_news(&self) -> bool {
        thread::sleep(self.poll_time);
        self.is_broken
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn has_callbacks(&self) -> bool {
        false
    }

    fn poll_callback(&mut self) -> Option<()> {
        None
    }

    fn run_callback((): ()) {}

    fn handle_returned(&mut self, _: &mut Engine, (): ()) {}
}

fn progress_of(scheduler: Faulty) -> Progress<Faulty> {
    let me = Arc::new(EndpointInfo::new(EndpointId(1), "host".into(), Vec::new()));
    Progress::new(Engine::new(me, 0), scheduler).unwrap().0
}

/// As when it awaits hundreds of sockets. The thread that answers dials needs the lock meanwhile.
#[test]
fn a_driver_whose_polls_outlast_its_housekeeping_period_still_gives_way() {
    let progress = progress_of(Faulty { poll_time: Duration::from_millis(1), ..Faulty::default() });
    thread::scope(|scope| {
        let (mut visitor, limit) = (None, Instant::now() + Duration::from_secs(10));
        let visited = progress.lock().wait_until(Some(limit), |core| {
            if core.scheduler.has_seen_time {
                visitor.get_or_insert_with(|| {
                    scope.spawn(|| progress.visit(|core| core.scheduler.was_visited = true))
                });
            }
            core.scheduler.was_visited.then_some(())
        });
        assert_eq!(visited, Some(()));
    });
}

#[test]
fn a_driver_that_keeps_panicking_unwinds_and_gives_up_its_turn() {
    let progress = progress_of(Faulty::default());
    let drive = || {
        progress.lock().wait_until(None, |core| {
            core.scheduler.is_broken = true;
            None::<()>
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(drive)).is_err());

    let (mut core, limit) = (progress.lock(), Instant::now() + Duration::from_secs(10));
    core.scheduler = Faulty::default();
    let timers_ran = core.wait_until(Some(limit), |it| it.scheduler.has_seen_time.then_some(()));
    assert_eq!(timers_ran, Some(()));
}
