//! A rank that carries out orders, and answers each with a line of JSON.

mod counted;
mod work;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, io, panic, thread};

use allfold::store::{TcpStore, TcpStoreOptions};
use allfold::{Context, DType, Error, Filter, Options, Result, StoreUrl, TcpDevice, Window};
use serde_json::{Value, json};

use self::counted::Counted;
use crate::sys;

/// The test that turns into a rank.
pub const ENTRY: &str = "rank::a_process_with_no_launcher_is_a_world_of_one";
/// The variable that makes it do so: orders between commas, or `-` for lines of standard input.
pub const SCRIPT: &str = "TEST_RANK_SCRIPT";
/// What an answer starts with.
pub const MARK: &str = "<answer> ";

#[test]
fn a_process_with_no_launcher_is_a_world_of_one() {
    if let Ok(script) = env::var(SCRIPT) {
        obey(&script);
    }
    let context = Context::from_env().unwrap();
    assert_eq!((context.rank(), context.size()), (0, 1));
    work::step(&context, 0).unwrap();
}

fn obey(script: &str) -> ! {
    let (sender, orders) = mpsc::channel();
    if script == "-" {
        thread::spawn(move || {
            io::stdin().lines().map_while(|it| it.ok()).try_for_each(|it| sender.send(it))
        });
    } else {
        script.split(',').for_each(|order| sender.send(order.replace(':', " ")).unwrap());
        drop(sender);
    }
    let mut rank = Rank { context: None, window: None, orders };
    while let Ok(order) = rank.orders.recv() {
        say(rank.carry_out(&order).unwrap_or_else(|error| describe(&error)));
    }
    drop(rank);
    std::process::exit(0)
}

fn say(answer: Value) {
    // One write, since a launcher's ranks share their output.
    let line = format!("{MARK}{answer}\n");
    print!("{line}");
}

/// The error's words, and the ranks and the process that its fields blame.
fn describe(error: &Error) -> Value {
    let (ranks, pid) = match error {
        Error::PeerLost { peer, .. } => (vec![peer.rank], Some(peer.pid)),
        Error::Unreachable { peer, .. } => (vec![peer.rank], Some(peer.pid)),
        Error::TimedOut { ranks, .. } | Error::Rendezvous { ranks, .. } => (ranks.clone(), None),
        _ => (Vec::new(), None),
    };
    json!({ "error": error.to_string(), "ranks": ranks, "pid": pid })
}

struct Rank {
    context: Option<Context>,
    window: Option<Window>,
    orders: Receiver<String>,
}

impl Rank {
    fn context(&self) -> &Context {
        self.context.as_ref().unwrap()
    }

    fn window(&self) -> &Window {
        self.window.as_ref().unwrap()
    }

    fn carry_out(&mut self, order: &str) -> Result<Value> {
        // `repeat COUNT MILLISECONDS ORDER` sleeps before each time.
        if let ["repeat", count, pause, order] = order.splitn(4, ' ').collect::<Vec<_>>()[..] {
            for _ in 0..count.parse().unwrap() {
                thread::sleep(Duration::from_millis(pause.parse().unwrap()));
                self.carry_out(order)?;
            }
            return Ok(Value::Null);
        }
        let mut words = order.split(' ');
        let verb = words.next().unwrap();
        let numbers: Vec<usize> = words.map(|word| word.parse().unwrap()).collect();
        match (verb, &numbers[..]) {
            ("ready", []) => {}
            ("connect", []) => self.context = Some(Context::from_env()?),
            ("join", []) => self.context = Some(Context::join(&store()?, &device()?)?),
            ("grow", []) => self.context = Some(self.context().grow(&store()?, 1)?),
            ("shrink", gone) => return self.shrink(gone),
            ("settle", []) => return self.settle(),
            ("drop", []) => self.context = None,
            ("abort", []) => self.context().abort("on purpose"),
            ("exit", &[status]) => std::process::exit(status as i32),
            ("subscribe", []) => tracing_subscriber::fmt().without_time().with_level(false).init(),
            ("panic", []) => {
                let unwind = || {
                    let _dropped = self.context.take();
                    panic::resume_unwind(Box::new("on purpose"))
                };
                assert!(panic::catch_unwind(panic::AssertUnwindSafe(unwind)).is_err());
            }
            ("timeout", &[seconds]) => {
                let limit = Duration::from_secs(seconds as u64);
                self.context = Some(self.context().with_timeout(limit));
            }

            ("recv_from_any", []) => {
                _ = self.context().recv_bytes(&mut Vec::new(), Filter::any().fail_on_loss())?
            }
            ("barrier", []) => self.context().barrier()?,
            ("all_reduce", &[len]) => work::all_reduce(self.context(), len, 1)?,
            ("all_to_all", &[len]) => work::all_to_all(self.context(), len, 1)?,
            ("broadcast", &[len]) => work::broadcast(self.context(), len, 1, 0)?,
            ("send", &[to, len]) => self.context().send(&vec![7u8; len], to, 0)?,
            ("recv", &[from, len]) => {
                let mut data = vec![0u8; len];
                self.context().recv(&mut data, from, 0)?;
                assert!(data == vec![7; len]);
            }
            ("window", &[len]) => self.window = Some(self.context().window(len, DType::U8, 1)?),
            ("put_and_get", &[peer, len]) => {
                let mut data = vec![0u8; len];
                self.window().put_signal(&vec![7u8; len], peer, 0, 0, 1)?;
                self.window().get(&mut data, peer, 0)?;
                assert!(data == vec![7; len]);
            }
            ("put_forever", &[to]) => loop {
                self.window().put(&[7u8], to, 0)?;
            },
            ("wait_signal", &[from]) => self.window().wait_signal(0, 1, &[from], Duration::MAX)?,
            ("work", &[seed]) => return Ok(json!({ "steps": self.work(seed as u64)? })),
            ("work_on_windows", &[len]) => {
                work::on_windows(self.context(), len, || self.orders.try_recv().is_ok())?
            }
            ("endure", &[seed]) => return self.endure(seed as u64),
            ("cycle", &[count]) => {
                (0..count).try_for_each(|_| work::all_reduce(&Context::from_env()?, 100, 1))?
            }

            ("report", []) => return Ok(self.report()),
            ("count_requests", []) => {
                let (store, Options { rank, size, .. }) =
                    (Counted::new(store()?), Options::from_env()?);
                self.context = Some(Context::connect(&store, &device()?, rank, size)?);
                return Ok(json!(store.requests()));
            }
            _ => return Ok(sys::carry_out(verb, &numbers, &mut self.context)),
        }
        Ok(Value::Null)
    }

    fn shrink(&mut self, gone: &[usize]) -> Result<Value> {
        let shrunk = self.context().shrink_without(gone)?;
        self.context = Some(shrunk.context);
        Ok(json!({ "pids": self.report()["pids"], "completed": shrunk.completed }))
    }

    /// Shrinks until a call over every link succeeds, and says how often it had to.
    fn settle(&mut self) -> Result<Value> {
        let mut shrinks = 0;
        while work::all_to_all(self.context(), 1, 1)
            .and_then(|()| self.context().barrier())
            .is_err()
        {
            self.shrink(&[])?;
            shrinks += 1;
        }
        Ok(json!({ "pids": self.report()["pids"], "shrinks": shrinks }))
    }

    /// Works until any rank gets another order.
    fn work(&self, seed: u64) -> Result<u64> {
        work::until(self.context(), seed, || self.orders.try_recv().is_ok())
    }

    /// Works on after failures. It tells of each, and of the shrink after it.
    fn endure(&mut self, seed: u64) -> Result<Value> {
        loop {
            match self.work(seed) {
                Ok(steps) => return Ok(json!({ "steps": steps })),
                Err(error) => {
                    let (mut answer, calls) = (describe(&error), self.context().recent_calls());
                    if let Error::TimedOut { operation, .. } = error {
                        answer["call"] = json!(operation.sequence);
                    }
                    let entered = calls.iter().filter(|call| call.tag == 0);
                    answer["entered"] = json!(entered.filter_map(|it| it.operation.sequence).max());
                    say(answer);
                }
            }
            say(self.shrink(&[])?);
        }
    }

    fn report(&self) -> Value {
        let context = self.context();
        let traffic = context.traffic();
        let others = traffic.iter().filter(|it| it.peer.rank != context.rank());
        let links: Vec<_> = others.filter_map(|it| Some(it.link?.to_string())).collect();
        let pids: Vec<_> = traffic.iter().map(|it| it.peer.pid).collect();
        let mut report = json!({
            "rank": context.rank(), "local_size": context.local_size(), "links": links, "pids": pids,
            "reconnections": traffic.iter().map(|it| it.reconnections).sum::<u64>(),
        });
        context
            .explain()
            .into_iter()
            .filter(|(topic, _)| *topic != "links")
            .for_each(|(topic, text)| report[topic] = text.into());
        report
    }
}

fn device() -> Result<TcpDevice> {
    TcpDevice::new(&Options::from_env()?)
}

fn store() -> Result<TcpStore> {
    let Some(StoreUrl::Tcp { host, port, .. }) = Options::from_env()?.store else {
        panic!("this order needs a stand-alone store")
    };
    TcpStore::connect(&host, port, &TcpStoreOptions::default())
}
