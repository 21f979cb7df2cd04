//! Starts programs, and reads what they print.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

pub const ALLFOLD: &str = env!("CARGO_BIN_EXE_allfold");
/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// The words that start `program`, which under an emulator are more than its name.
pub fn words(program: impl AsRef<OsStr>) -> Vec<OsString> {
    let runner = std::env::var("TEST_CHILD_RUNNER").unwrap_or_default();
    runner.split_whitespace().map(Into::into).chain([program.as_ref().into()]).collect()
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let words = words(program);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command
}

/// `allfold`, with the space-separated arguments in `line`.
pub fn allfold(line: &str) -> Command {
    let mut command = command(ALLFOLD);
    command.args(line.split_whitespace());
    command
}

/// `allfold LINE -n RANKS`. An emulated program cannot start itself, so there it is launched.
pub fn on_ranks(ranks: usize, line: &str) -> Command {
    if words(ALLFOLD).len() == 1 {
        return allfold(&format!("{line} -n {ranks}"));
    }
    let mut command = allfold(&format!("run -n {ranks} --"));
    command.args(words(ALLFOLD)).args(line.split_whitespace());
    command
}

pub fn example(name: &str) -> OsString {
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let path = Path::new(ALLFOLD).with_file_name("examples").join(file);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    path.into()
}

/// A running `allfold store`, and its URL.
pub fn start_store(secret: &str) -> (Process, String) {
    let mut store =
        Process::start(allfold("store --listen 127.0.0.1:0").env("ALLFOLD_SECRET", secret));
    let url = store.line_with("tcp://");
    (store, url)
}

/// A child that is killed if a test leaves it running.
pub struct Process {
    pub child: Child,
    output: Lines,
    errors: Lines,
}

/// One stream of a child.
struct Lines {
    coming: Receiver<String>,
    seen: Vec<String>,
}

impl Lines {
    fn read(stream: impl Read + Send + 'static) -> Self {
        let (sender, coming) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Self { coming, seen: Vec::new() }
    }

    /// Waits for the next line that `is_wanted`, unless the stream ends first.
    fn find(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        loop {
            match self.coming.recv_timeout(PATIENCE) {
                Ok(line) => self.seen.push(line),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("it hangs after {:#?}", self.seen),
            }
            if let Some(line) = self.seen.last().filter(|line| is_wanted(line)) {
                return Some(line.clone());
            }
        }
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub lines: Vec<String>,
    pub errors: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, errors) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, output: Lines::read(output), errors: Lines::read(errors) }
    }

    /// Waits for the next line that contains `text`.
    pub fn line_with(&mut self, text: &str) -> String {
        let line = self.output.find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("no line has {text:?}: {:#?}", self.end()))
    }

    /// The same, on standard error.
    pub fn error_line_with(&mut self, text: &str) -> String {
        let line = self.errors.find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("no error has {text:?}: {:#?}", self.end()))
    }

    /// Waits until it has ended, and so has every process that inherited its output.
    pub fn end(&mut self) -> Ended {
        self.output.find(|_| false);
        self.errors.find(|_| false);
        let status = self.child.wait().unwrap().code();
        let errors = self.errors.seen.iter().map(|line| format!("{line}\n")).collect();
        Ended { status, lines: self.output.seen.clone(), errors }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn finish(command: &mut Command) -> Ended {
    Process::start(command).end()
}

impl Ended {
    /// Its lines, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> Vec<String> {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.lines
    }

    #[track_caller]
    pub fn sorted(self) -> Vec<String> {
        let mut lines = self.ok();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, message: &str) {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert!(self.errors.contains(message), "no {message:?} in {self:#?}");
    }

    /// Checks a launcher's status, and that its last line gives a cause that has `text`.
    #[track_caller]
    pub fn assert_cause(&self, status: i32, text: &str) {
        assert_eq!(self.status, Some(status), "{self:#?}");
        let cause = self.errors.lines().last().and_then(|line| line.split_once("The cause: "));
        assert!(cause.is_some_and(|(_, cause)| cause.contains(text)), "no {text:?} in {self:#?}");
    }
}

pub fn count(lines: &[String], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}
