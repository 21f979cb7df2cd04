//! What a bug that panics under the lock leaves behind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Progress, Scheduler};
use crate::engine::Engine;
use crate::{EndpointId, EndpointInfo};

#[derive(Default)]
struct Faulty {
    is_broken: bool,
    has_seen_time: bool,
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

#[test]
fn a_driver_that_keeps_panicking_unwinds_and_gives_up_its_turn() {
    let me = Arc::new(EndpointInfo::new(EndpointId(1), "host".into(), Vec::new()));
    let (progress, _) = Progress::new(Engine::new(me, 0), Faulty::default()).unwrap();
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
