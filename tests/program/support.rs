//! Starts programs, and reads what they print.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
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
    lines: Receiver<String>,
    seen: Vec<String>,
    errors: Option<JoinHandle<String>>,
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
        let (stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let errors = thread::spawn(move || {
            let mut text = String::new();
            stderr.read_to_string(&mut text).unwrap();
            text
        });
        Self { child, lines, seen: Vec::new(), errors: Some(errors) }
    }

    fn next_line(&mut self) -> Option<&String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => self.seen.push(line),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => panic!("it hangs after {:#?}", self.seen),
        }
        self.seen.last()
    }

    /// Waits for the next line that contains `text`.
    pub fn line_with(&mut self, text: &str) -> String {
        while let Some(line) = self.next_line() {
            if line.contains(text) {
                return line.clone();
            }
        }
        panic!("no line has {text:?}: {:#?}", self.end());
    }

    /// Waits until it has ended, and so has every process that inherited its output.
    pub fn end(&mut self) -> Ended {
        while self.next_line().is_some() {}
        let status = self.child.wait().unwrap().code();
        let errors = self.errors.take().unwrap().join().unwrap();
        Ended { status, lines: self.seen.clone(), errors }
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
}

pub fn count(lines: &[String], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}
