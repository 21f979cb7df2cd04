//! A bounded set of unfinished handshakes.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::task::AbortHandle;

/// How long a caller may take over each stage. A real one that is cut off dials again.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Pending {
    tasks: VecDeque<AbortHandle>,
    limit: usize,
}

impl Pending {
    pub fn new(limit: usize) -> Self {
        Self { tasks: VecDeque::new(), limit }
    }

    /// Runs `stage` for a limited time, in place of the oldest if there are too many.
    pub fn spawn(&mut self, stage: impl Future<Output = ()> + Send + 'static) {
        if self.tasks.len() >= self.limit {
            self.tasks.retain(|task| !task.is_finished());
        }
        if self.tasks.len() >= self.limit
            && let Some(oldest) = self.tasks.pop_front()
        {
            oldest.abort();
        }
        self.tasks.push_back(tokio::spawn(tokio::time::timeout(PATIENCE, stage)).abort_handle());
    }

    /// False if there was none.
    pub fn evict_all(&mut self) -> bool {
        self.tasks.drain(..).filter(|task| !task.is_finished()).map(|task| task.abort()).count() > 0
    }
}
