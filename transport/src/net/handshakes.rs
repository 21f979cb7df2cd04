//! A bounded set of unfinished handshakes.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use crate::log;

/// Each handshake is a task that owns its connection, so aborting the task closes the connection.
pub struct Handshakes {
    /// Each task with its start time, oldest first.
    tasks: VecDeque<(Instant, AbortHandle)>,
    capacity: usize,
    time_limit: Duration,
}

impl Handshakes {
    pub fn new(capacity: usize, time_limit: Duration) -> Self {
        Self { tasks: VecDeque::new(), capacity, time_limit }
    }

    /// Runs `handshake` until the time limit. If the set is full, the oldest handshake is aborted,
    /// so that a flood of silent connections cannot keep a new client out.
    pub fn spawn(
        &mut self,
        from: SocketAddr,
        handshake: impl Future<Output = io::Result<()>> + Send + 'static,
    ) {
        if self.unfinished() >= self.capacity
            && let Some((_, oldest)) = self.tasks.pop_front()
        {
            oldest.abort();
        }
        let handshake = timeout(self.time_limit, handshake);
        let task = tokio::spawn(async move {
            if let Err(error) = handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                log!(DEBUG, %from, "turned a connection away: {error}");
            }
        });
        self.tasks.push_back((Instant::now(), task.abort_handle()));
    }

    /// Forgets the handshakes that have finished, and counts the rest.
    pub fn unfinished(&mut self) -> usize {
        self.tasks.retain(|(_, task)| !task.is_finished());
        self.tasks.len()
    }

    /// Aborts the handshakes that have run for `age` or longer.
    pub fn abort_older_than(&mut self, age: Duration) {
        let count = self.tasks.partition_point(|(started, _)| started.elapsed() >= age);
        self.tasks.drain(..count).for_each(|(_, task)| task.abort());
    }
}
