//! Passes ranks' output on to the launcher's own, with labels, and to log files.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::output::{self, Stream};

const CHUNK: usize = 64 << 10;
/// A longer line is cut into several, so that output with no newline takes bounded memory.
const LONGEST_LINE: usize = 16 << 20;
/// A process that outlives the job may hold a pipe open. So after the job, a pipe is read for at
/// most this long, and for no more than it can have held.
const LAST_READ: (Duration, u64) = (Duration::from_millis(500), 1 << 20);

/// The relays of all this host's ranks.
pub struct Relays {
    label: bool,
    log_dir: Option<PathBuf>,
    tasks: JoinSet<()>,
    has_job_ended: watch::Sender<bool>,
}

impl Relays {
    pub fn new(label: bool, log_dir: Option<&Path>) -> Self {
        let (log_dir, has_job_ended) = (log_dir.map(Path::to_owned), watch::Sender::new(false));
        Self { label, log_dir, tasks: JoinSet::new(), has_job_ended }
    }

    pub fn open(&self, rank: usize) -> Result<Relay, String> {
        let log =
            self.log_dir.as_deref().map(|directory| Log::open(directory, rank)).transpose()?;
        Ok(Relay { label: self.label.then(|| format!("[{rank}] ")), log: log.map(Arc::new) })
    }

    /// Relays whatever of the child's output has been captured.
    pub fn start(&mut self, relay: Relay, child: &mut Child) {
        if let (Some(output), Some(errors)) = (child.stdout.take(), child.stderr.take()) {
            let lines = |stream| Lines { relay: relay.clone(), stream, partial: Vec::new() };
            self.tasks.spawn(copy(output, lines(Stream::Output), self.has_job_ended.subscribe()));
            self.tasks.spawn(copy(errors, lines(Stream::Error), self.has_job_ended.subscribe()));
        }
    }

    /// Runs `print` on another thread, because it may have to wait for a slow reader of our output.
    pub fn print_between_lines(&mut self, print: impl FnOnce() + Send + 'static) {
        self.tasks.spawn_blocking(print);
    }

    /// Passes on what the ranks left in their pipes.
    pub async fn finish(&mut self) {
        self.has_job_ended.send_replace(true);
        while self.tasks.join_next().await.is_some() {}
    }
}

/// Where one rank's output goes.
#[derive(Clone)]
pub struct Relay {
    label: Option<String>,
    log: Option<Arc<Log>>,
}

impl Relay {
    /// With no label and no log, the rank writes straight to our streams.
    pub fn capture(&self, command: &mut Command) {
        if self.label.is_some() || self.log.is_some() {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
            // Python holds back what it writes to a pipe, and loses it if the rank is stopped.
            if std::env::var_os("PYTHONUNBUFFERED").is_none() {
                command.env("PYTHONUNBUFFERED", "1");
            }
        }
    }
}

/// If our own stream closes, this closes the pipe, so the rank learns of it as it would have.
async fn copy(
    mut pipe: impl AsyncRead + Unpin,
    mut lines: Lines,
    mut has_job_ended: watch::Receiver<bool>,
) {
    loop {
        let mut bytes = Vec::with_capacity(CHUNK);
        let is_last = tokio::select! {
            biased;
            _ = has_job_ended.changed() => true,
            read = pipe.read_buf(&mut bytes) => !matches!(read, Ok(1..)),
        };
        if is_last {
            let _ =
                timeout(LAST_READ.0, (&mut pipe).take(LAST_READ.1).read_to_end(&mut bytes)).await;
        }
        // Whoever reads our output may be slow, and signals must not wait for that.
        match spawn_blocking(move || lines.write(&bytes, is_last).then_some(lines)).await {
            Ok(Some(same)) if !is_last => lines = same,
            _ => return,
        }
    }
}

/// Cuts one stream of one rank into lines.
struct Lines {
    relay: Relay,
    stream: Stream,
    partial: Vec<u8>,
}

impl Lines {
    /// Says whether our stream still takes output.
    fn write(&mut self, bytes: &[u8], is_last: bool) -> bool {
        let whole = self.take_whole(bytes, is_last);
        self.relay.log.as_ref().inspect(|log| log.write(&whole));
        let written = match &self.relay.label {
            Some(label) => self.stream.write(&labelled(label, &whole)),
            None => self.stream.write(bytes),
        };
        match &written {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                output::warn(format!("could not pass on a rank's output: {error}"));
            }
            _ => {}
        }
        written.is_ok()
    }

    /// The lines that `bytes` complete.
    fn take_whole(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        let start = self.partial.len();
        self.partial.extend(bytes);
        let end = match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) if !is_last => start + newline + 1,
            None if !is_last && self.partial.len() < LONGEST_LINE => return Vec::new(),
            _ => self.partial.len(),
        };
        let rest = self.partial.split_off(end);
        std::mem::replace(&mut self.partial, rest)
    }
}

fn labelled(label: &str, text: &[u8]) -> Vec<u8> {
    let mut labelled = Vec::new();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        labelled.extend(label.as_bytes());
        labelled.extend(line.strip_suffix(b"\n").unwrap_or(line));
        labelled.push(b'\n');
    }
    labelled
}

/// A rank's log file, which has both of its streams.
struct Log {
    path: PathBuf,
    /// Gone after a write has failed.
    file: Mutex<Option<File>>,
}

impl Log {
    /// It appends, so that a second try does not erase why the first one failed.
    fn open(directory: &Path, rank: usize) -> Result<Self, String> {
        let path = directory.join(format!("rank-{rank}.log"));
        let file = fs::create_dir_all(directory)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .map_err(|error| format!("could not open the log {}: {error}", path.display()))?;
        Ok(Self { path, file: Mutex::new(Some(file)) })
    }

    fn write(&self, bytes: &[u8]) {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(bytes)) {
            output::warn(format!("the log {} ends here: {error}", self.path.display()));
            *file = None;
        }
    }
}
