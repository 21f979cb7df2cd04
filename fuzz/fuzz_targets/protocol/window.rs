//! The user's side of windows: it opens and frees them, puts, gets and waits.

use std::sync::Arc;

use allfold_transport::engine::{GroupKey, Place};
use allfold_transport::{Extent, Region, Regions, SignalAdd, Sink};

use crate::script::Script;
use crate::user::{SIZE, User};

/// Room for a reply that is too long to be copied.
const EXTENT: Extent = Extent { bytes: 8192, signals: 2 };

impl User {
    /// Each group has one window, with the same id.
    pub fn open_window(&mut self, id: u64, key: GroupKey) {
        let regions = (0..SIZE).map(|rank| (rank == 1).then(|| Region::private(EXTENT).unwrap()));
        self.engine.open_window(key, id, Arc::new(Regions::new(regions.collect(), 1)));
    }

    pub fn access(&mut self, window: u64, key: GroupKey, script: &mut Script<'_>) {
        let place = Place { window, rank: [0, 2, 3][script.below(3)], offset: script.below(40) };
        let (signal, amount) = (script.below(EXTENT.signals), script.below(3) as u64);
        match script.below(8) {
            kind @ 0..3 => {
                let len = if kind == 0 { 5000 } else { script.below(40) };
                let (owner, source) = self.begin(key, len, false);
                let handle = self.engine.put(owner, place, source, SignalAdd { signal, amount });
                self.started(owner, handle);
            }
            3 | 4 => {
                let (owner, into) = self.begin(key, script.below(40), false);
                let handle = self.engine.get(owner, place, Sink::copy(into));
                self.started(owner, Some(handle));
            }
            5 => {
                let (owner, _) = self.begin(key, 0, false);
                let ranks = if script.below(2) == 0 { &[0, 2][..] } else { &[place.rank] };
                let handle = self.engine.await_signal(owner, window, (signal, amount), ranks);
                self.started(owner, Some(handle));
            }
            6 => {
                let (owner, _) = self.begin(key, 0, false);
                let (handle, _) = self.engine.await_puts(owner, window);
                self.started(owner, Some(handle));
            }
            _ => self.engine.close_window(window),
        }
    }
}
