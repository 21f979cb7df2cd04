//! Ranks that follow a script, on any system. Each is this test program again.

use std::io::{self, Write};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use allfold::Context;

use crate::support::{Process, allfold, count, finish, words};
use crate::sys;

/// A script for each rank, between semicolons. A script is steps between commas.
const SCRIPTS: &str = "ALLFOLD_TEST_SCRIPTS";
/// The test that turns into a rank.
const ENTRY: &str = "script::each_rank_follows_its_own_script";
/// How many lines the step `chatter` writes to each stream.
pub const CHATTER: usize = 200;

/// `allfold run FLAGS`, on ranks that follow these scripts.
pub fn run(flags: &str, scripts: &[&str]) -> Command {
    let mut command = allfold(&format!("run {flags} --"));
    command.args(words(env::current_exe().unwrap()));
    command.args(["--exact", ENTRY, "--nocapture", "--quiet"]);
    command.env(SCRIPTS, scripts.join(";")).stdin(Stdio::piped());
    command
}

/// Gives a step to rank 0, which must `listen`.
pub fn tell(launcher: &mut Process, step: &str) {
    writeln!(launcher.child.stdin.as_mut().unwrap(), "{step}").unwrap();
}

/// Waits for a rank's step `pid`.
pub fn pid(launcher: &mut Process) -> u32 {
    launcher.line_with("pid=").rsplit('=').next().unwrap().parse().unwrap()
}

/// Some of these are longer than a pipe holds.
pub fn chatter(rank: usize, stream: &str, number: usize) -> String {
    let length = if number.is_multiple_of(50) { 100_000 } else { number };
    format!("{stream} {number} of rank {rank} {}", "x".repeat(length))
}

#[test]
fn each_rank_follows_its_own_script() {
    if let Ok(scripts) = env::var(SCRIPTS) {
        follow(&scripts);
    }
    let lines = finish(&mut run("-n 2", &["env RANK", "env RANK WORLD_SIZE"])).ok();
    assert_eq!(["<0>", "<1 2>"].map(|text| count(&lines, text)), [1, 1], "{lines:#?}");
}

fn follow(scripts: &str) -> ! {
    let mut rank = Rank { number: env::var("RANK").unwrap().parse().unwrap(), context: None };
    for step in scripts.split(';').nth(rank.number).unwrap().split(',') {
        if let Err(error) = rank.take(step) {
            io::stderr().write_all(format!("{error}\n").as_bytes()).unwrap();
            process::exit(1);
        }
    }
    drop(rank);
    process::exit(0)
}

struct Rank {
    number: usize,
    context: Option<Context>,
}

impl Rank {
    fn take(&mut self, step: &str) -> allfold::Result<()> {
        // One write, since ranks may share their output.
        let say = |text: String| io::stdout().write_all(format!("{text}\n").as_bytes()).unwrap();
        let context = self.context.as_ref();
        match step.split(' ').collect::<Vec<_>>()[..] {
            ["pid"] => say(format!("pid={}", process::id())),
            ["cpus"] => say(format!("cpus {:?}", sys::cpus())),
            ["env", ref names @ ..] => {
                let values: Vec<_> = names.iter().map(|name| env::var(name).unwrap()).collect();
                say(format!("<{}>", values.join(" ")));
            }
            ["chatter"] => (0..CHATTER).for_each(|number| {
                for (name, stream) in
                    [("out", &mut io::stdout() as &mut dyn Write), ("err", &mut io::stderr())]
                {
                    for piece in [&chatter(self.number, name, number), "\n"] {
                        stream.write_all(piece.as_bytes()).and_then(|()| stream.flush()).unwrap();
                    }
                }
            }),
            ["listen"] => io::stdin().lines().try_for_each(|step| self.take(&step.unwrap()))?,
            ["hang"] => thread::sleep(Duration::from_secs(300)),
            ["exit", status] => process::exit(status.parse().unwrap()),
            ["connect"] => self.context = Some(Context::from_env()?),
            ["hurry"] => {
                self.context = context.map(|it| it.with_timeout(Duration::from_millis(200)))
            }
            ["barrier"] => context.unwrap().barrier()?,
            ["send", to] => context.unwrap().send(&0u8, to.parse().unwrap(), 0)?,
            ["recv", from] => _ = context.unwrap().recv(&mut 0u8, from.parse().unwrap(), 0)?,
            // Only the group's failure ends this receive.
            ["outlast"] => _ = context.unwrap().recv(&mut 0u8, self.number, 0).unwrap_err(),
            ["abort"] => context.unwrap().abort("on purpose"),
            ["leave"] => self.context = None,
            _ => panic!("{step:?} is no step"),
        }
        Ok(())
    }
}
