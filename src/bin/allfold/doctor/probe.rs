//! Tries the link to each peer.

use std::time::{Duration, Instant};

use allfold::{Context, Error};

const GREETING: u32 = 0;
const READY: u32 = 1;
const PROBE: u32 = 2;
const ECHO: u32 = 3;
pub const FIRST_FREE_TAG: u32 = 4;

const BULK: usize = 4 << 20;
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
    let small = round_trip(context, peer, &bulk[..8]).map_err(Stage::Latency.failed())?;
    let large = round_trip(context, peer, bulk).map_err(Stage::Bandwidth.failed())?;
    Ok(Speed { latency: small / 2, bytes_per_second: bulk.len() as f64 / large.as_secs_f64() })
}

/// The median time from sending `message` to hearing that it arrived. An empty message ends the series.
fn round_trip(context: &Context, peer: usize, message: &[u8]) -> allfold::Result<Duration> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || began.elapsed() < SPAN {
        let start = Instant::now();
        context.send(message, peer, PROBE)?;
        context.recv(&mut [0u8], peer, ECHO)?;
        times.push(start.elapsed());
    }
    context.send(&message[..0], peer, PROBE)?;
    times.sort();
    Ok(times[times.len() / 2])
}

/// The other side of [`measure`].
fn echo(context: &Context, peer: usize, bulk: &mut [u8]) -> Result<(), Failure> {
    for stage in [Stage::Latency, Stage::Bandwidth] {
        while context.recv(&mut *bulk, peer, PROBE).map_err(stage.failed())?.bytes > 0 {
            context.send(&[0u8], peer, ECHO).map_err(stage.failed())?;
        }
    }
    Ok(())
}
