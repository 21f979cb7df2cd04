//! Starts a rank or a launcher, and talks to it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;

use crate::rank::{ENTRY, MARK, SCRIPT};

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(25);

pub const ALLFOLD: &str = env!("CARGO_BIN_EXE_allfold");

/// The `allfold` program, under any emulator.
pub fn allfold() -> Command {
    let runner = env::var("TEST_CHILD_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().chain([ALLFOLD]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// The words that start a rank, which under an emulator are more than this program's.
pub fn rank_words() -> Vec<OsString> {
    let runner = env::var("TEST_CHILD_RUNNER").unwrap_or_default();
    let program = runner.split_whitespace().map(Into::into);
    let program = program.chain([env::current_exe().unwrap().into()]);
    // With more threads, the harness prints a notice after a minute that would pass for the library's.
    let options = ["--exact", ENTRY, "--nocapture", "--test-threads=1"];
    program.chain(options.map(Into::into)).collect()
}

/// A rank on this host.
pub fn rank_command() -> Command {
    let words = rank_words();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// A child that is killed if a test leaves it running.
pub struct Process {
    child: Child,
    lines: Receiver<(Instant, String)>,
    /// All that it has printed, answers included.
    printed: Vec<String>,
    /// When the last answer came.
    pub answered: Instant,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send((Instant::now(), line)))
        });
        Self { child, lines, printed: Vec::new(), answered: Instant::now() }
    }

    /// Starts a rank that awaits orders, with variables such as `A=1 B=2`. The last of a name counts.
    pub fn rank(mut command: Command, variables: &str) -> Self {
        let variables = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        command.env(SCRIPT, "-").envs(variables);
        Self::start(command)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, order: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        if input.write_all(format!("{order}\n").as_bytes()).is_err() {
            self.hear();
        }
    }

    /// The next answer, unless the output ends first.
    pub fn next_answer(&mut self) -> Option<Value> {
        loop {
            let (at, line) = match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("it hangs after {:#?}", self.printed),
            };
            let answer = line.split_once(MARK).map(|(_, json)| json.parse().unwrap());
            self.printed.push(line);
            if answer.is_some() {
                self.answered = at;
                return answer;
            }
        }
    }

    /// The next line of any of these processes that `is_wanted`. None of them may answer meanwhile.
    #[track_caller]
    pub fn await_line(processes: &mut [Self], is_wanted: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            for process in &mut *processes {
                if let Ok((_, line)) = process.lines.recv_timeout(Duration::from_millis(5)) {
                    process.printed.push(line.clone());
                    assert!(!line.contains(MARK), "{:#?}", process.printed);
                    if is_wanted(&line) {
                        return line;
                    }
                }
            }
        }
        panic!("no such line in {:#?}", Vec::from_iter(processes.iter().map(|it| &it.printed)))
    }

    pub fn hear(&mut self) -> Value {
        self.next_answer().unwrap_or_else(|| panic!("it ended after {:#?}", self.printed))
    }

    /// The next answer, which must be no error.
    #[track_caller]
    pub fn hear_success(&mut self) -> Value {
        let answer = self.hear();
        assert!(answer["error"].is_null(), "{:#?}", self.printed);
        answer
    }

    /// The next answer, which must be an error that says `words`.
    #[track_caller]
    pub fn hear_error(&mut self, words: &str) -> Value {
        let answer = self.hear();
        let says = answer["error"].as_str().is_some_and(|error| error.contains(words));
        assert!(says, "no error says {words:?}: {:#?}", self.printed);
        answer
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str) -> Value {
        self.tell(order);
        self.hear_success()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it, and leaves its input open for its children.
    #[allow(dead_code, reason = "only Linux has the tests that call it")]
    pub fn kill_alone(&mut self) {
        let input = self.child.stdin.take();
        self.kill();
        self.child.stdin = input;
    }

    /// Waits for a launcher to fail, with a last line that says `words`.
    #[track_caller]
    #[allow(dead_code, reason = "only Linux has the tests that call it")]
    pub fn fail(&mut self, words: &str) {
        while self.next_answer().is_some() {}
        let says = self.printed.last().is_some_and(|line| line.contains(words));
        assert!(says && !self.child.wait().unwrap().success(), "{:#?}", self.printed);
    }

    /// Gives no more orders and waits for a clean exit. Returns what a rank has printed between its
    /// first answer and its end, other than answers.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        drop(self.child.stdin.take());
        while self.next_answer().is_some() {}
        assert!(self.child.wait().unwrap().success(), "{:#?}", self.printed);
        let lines = self.printed.iter().skip_while(|line| !line.contains(MARK));
        lines.filter(|line| !line.contains(MARK)).map(|line| format!("{line}\n")).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
