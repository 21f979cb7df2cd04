//! Servers and processes for the tests.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use allfold::store::{TcpStore, TcpStoreOptions, TcpStoreServer};

/// A limit that a passing test never reaches.
pub const LONG: Duration = Duration::from_secs(60);

pub fn options() -> TcpStoreOptions {
    let mut options = TcpStoreOptions::default();
    options.timeout = LONG;
    options
}

pub fn serve(options: &TcpStoreOptions) -> TcpStoreServer {
    TcpStoreServer::bind("127.0.0.1", 0, options).unwrap()
}

pub fn connect(port: u16) -> TcpStore {
    TcpStore::connect("127.0.0.1", port, &options()).unwrap()
}

pub fn server_and_client() -> (TcpStoreServer, TcpStore) {
    let server = serve(&options());
    let client = connect(server.address().port());
    (server, client)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: allfold::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Runs the test called `name` again, in a process where [`child_argument`] is `argument`.
    pub fn rerun(name: &str, argument: &str) -> Self {
        // An emulator, when the tests are built for another processor.
        let runner = env::var("TEST_CHILD_RUNNER").unwrap_or_default();
        let program = env::current_exe().unwrap();
        let mut words = runner.split_whitespace().map(Into::into).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--exact", "--nocapture", name]);
        Self::start(command.env("ALLFOLD_TEST_CHILD", argument))
    }

    /// Waits for a line of output with `marker`, and gives what follows that.
    pub fn announced(&mut self, marker: &str) -> Option<String> {
        let mut lines = (&mut self.output).lines();
        lines.find_map(|line| Some(line.unwrap().split_once(marker)?.1.to_owned()))
    }

    pub fn port(&mut self) -> u16 {
        self.announced("port=").expect("the server did not start").parse().unwrap()
    }

    pub fn succeeds(mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn child_argument() -> Option<String> {
    env::var("ALLFOLD_TEST_CHILD").ok()
}

/// In a child: serves a store, and announces its port, until the parent leaves.
pub fn serve_for_parent() {
    let server = serve(&options());
    println!("port={}", server.address().port());
    io::stdin().lines().for_each(drop);
}
