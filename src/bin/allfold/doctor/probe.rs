//! Tries the link to each peer.

use std::time::{Duration, Instant};

use allfold::{Context, Error};

const GREETING: u32 = 0;
const READY: u32 = 1;
const PROBE: u32 = 2;
const ECHO: u32 = 3;
pub const FIRST_FREE_TAG: u32 = 4;

/// The length of the messages that fill a link, and of the one that asks for an echo.
const BULK: usize = 1 << 20;
const PING: usize = 8;
/// The most bulk messages before one echo.
const LONGEST_BURST: usize = 256;
/// How long each measurement goes on for.
const SPAN: Duration = Duration::from_millis(40);

pub struct Finding {
    pub peer: usize,
    pub outcome: Result<Speed, Failure>,
}

pub struct Speed {
    /// Half a round trip.
    pub latency: Duration,
    pub bytes_per_second: f64,
}

pub struct Failure {
    pub stage: Stage,
    pub error: Error,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Greeting,
    Latency,
    Bandwidth,
}

impl Stage {
    fn failed(self) -> impl Fn(Error) -> Failure {
        move |error| Failure { stage: self, error }
    }
}

/// A handle for waiting on a rank that may first have to give up on each of its other peers.
pub fn with_long_timeout(context: &Context) -> Context {
    context.with_timeout(context.timeout().saturating_mul(2 * context.size() as u32))
}

/// A finding for each other rank, in order.
pub fn every_peer(context: &Context) -> Vec<Finding> {
    let (rank, size) = (context.rank(), context.size());
    let mut greetings = greet(context);
    let mut bulk = vec![1u8; BULK];
    // In each round, ranks whose numbers add up to the round's are partners.
    let partners = (0..size).map(|round| (round + size - rank) % size).filter(|&peer| peer != rank);
    let mut findings: Vec<_> = partners
        .map(|peer| {
            let greeted = std::mem::replace(&mut greetings[peer], Ok(()));
            let outcome = greeted.map_err(Stage::Greeting.failed());
            Finding { peer, outcome: outcome.and_then(|()| take_turns(context, peer, &mut bulk)) }
        })
        .collect();
    findings.sort_by_key(|finding| finding.peer);
    findings
}

/// Exchanges a byte with every rank at once, so that any number of silent ones cost one timeout.
fn greet(context: &Context) -> Vec<allfold::Result<()>> {
    let mut inboxes = vec![[0u8]; context.size()];
    let outcomes = context.scope(|scope| {
        let requests: Vec<_> = (inboxes.iter_mut().enumerate())
            .map(|(peer, inbox)| {
                (scope.send(&[0u8], peer, GREETING), scope.recv(inbox, peer, GREETING))
            })
            .collect();
        Ok(requests.iter().map(|(sent, heard)| sent.wait().and(heard.wait().map(drop))).collect())
    });
    outcomes.unwrap_or_else(|error: Error| vec![Err(error); context.size()])
}

/// Measures the way to `peer`, and lets it measure the way back.
fn take_turns(context: &Context, peer: usize, bulk: &mut [u8]) -> Result<Speed, Failure> {
    let meet = context.send(&[0u8], peer, READY);
    meet.and_then(|()| with_long_timeout(context).recv(&mut [0u8], peer, READY))
        .map_err(Stage::Latency.failed())?;
    if context.rank() < peer {
        let speed = measure(context, peer, bulk)?;
        echo(context, peer, bulk).map(|()| speed)
    } else {
        echo(context, peer, bulk)?;
        measure(context, peer, bulk)
    }
}

fn measure(context: &Context, peer: usize, bulk: &[u8]) -> Result<Speed, Failure> {
    let small = round_trip(context, peer, bulk, 0).map_err(Stage::Latency.failed())?;
    end_stage(context, peer).map_err(Stage::Latency.failed())?;
    let bandwidth = bandwidth(context, peer, bulk, small).map_err(Stage::Bandwidth.failed())?;
    Ok(Speed { latency: small / 2, bytes_per_second: bandwidth })
}

/// Sends longer and longer bursts, until the round trip is a small part of one.
fn bandwidth(context: &Context, peer: usize, bulk: &[u8], small: Duration) -> allfold::Result<f64> {
    let mut burst = 4;
    let mut time = round_trip(context, peer, bulk, burst)?;
    while time < 8 * small && burst < LONGEST_BURST {
        burst *= 2;
        time = round_trip(context, peer, bulk, burst)?;
    }
    end_stage(context, peer)?;
    Ok((burst * bulk.len()) as f64 / time.as_secs_f64())
}

/// The median time from sending `burst` bulk messages and a ping to hearing that they arrived.
fn round_trip(
    context: &Context,
    peer: usize,
    bulk: &[u8],
    burst: usize,
) -> allfold::Result<Duration> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < SPAN {
        let start = Instant::now();
        (0..burst).try_for_each(|_| context.send(bulk, peer, PROBE))?;
        context.send(&bulk[..PING], peer, PROBE)?;
        context.recv(&mut [0u8], peer, ECHO)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

fn end_stage(context: &Context, peer: usize) -> allfold::Result<()> {
    context.send(&[0u8; 0], peer, PROBE)
}

/// The other side of [`measure`].
fn echo(context: &Context, peer: usize, bulk: &mut [u8]) -> Result<(), Failure> {
    for stage in [Stage::Latency, Stage::Bandwidth] {
        loop {
            match context.recv(&mut *bulk, peer, PROBE).map_err(stage.failed())?.bytes {
                0 => break,
                PING => context.send(&[0u8], peer, ECHO).map_err(stage.failed())?,
                _ => {}
            }
        }
    }
    Ok(())
}
