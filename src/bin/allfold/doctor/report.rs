//! What some ranks have found, in a form that can be sent to rank 0, and printed as text or JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use allfold::{Context, Error, LinkKind, Options, Peer};
use serde::{Deserialize, Serialize};

use super::advice;
use super::probe::{FIRST_FREE_TAG, Finding};
use crate::Result;

const TAG: u32 = FIRST_FREE_TAG;

/// Its fields are the JSON's, which scripts rely on.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    ok: bool,
    /// Why this rank could not join the job.
    error: Option<String>,
    ranks: Vec<Rank>,
    /// The ranks whose reports did not reach rank 0.
    missing: Vec<usize>,
    pairs: Vec<Pair>,
    advice: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Rank {
    rank: usize,
    size: usize,
    /// Unknown if it could not join.
    host: Option<String>,
    pid: u32,
    /// Those that differ from their defaults, and those with no field in `Options` that are set.
    settings: BTreeMap<String, String>,
    warnings: Vec<String>,
    notes: Vec<Note>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    topic: String,
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Pair {
    from: usize,
    to: usize,
    ok: bool,
    link: Option<String>,
    latency_us: Option<f64>,
    bandwidth_gbps: Option<f64>,
    error: Option<String>,
}

impl Report {
    pub fn new(options: &Options, context: &Context, findings: &[Finding]) -> Self {
        let (from, traffic) = (context.rank(), context.traffic());
        let Peer { host, .. } = &traffic[from].peer;
        let note = |(topic, text): (&str, _)| Note { topic: topic.to_owned(), text };
        let notes = context.explain().into_iter().map(note).collect();
        let pair = |Finding { peer, outcome }: &Finding| Pair {
            from,
            to: *peer,
            ok: outcome.is_ok(),
            link: traffic[*peer].link.map(|link| link.to_string()),
            latency_us: outcome.as_ref().ok().map(|speed| speed.latency.as_secs_f64() * 1e6),
            bandwidth_gbps: outcome.as_ref().ok().map(|speed| speed.bytes_per_second / 1e9),
            error: outcome.as_ref().err().map(|failure| failure.error.to_string()),
        };
        let failures = || findings.iter().filter_map(|finding| finding.outcome.as_ref().err());
        let has_rdma_failed = (findings.iter())
            .any(|it| it.outcome.is_err() && traffic[it.peer].link == Some(LinkKind::Rdma));
        let advice =
            failures().map(advice::for_pair).chain(has_rdma_failed.then_some(advice::FOR_RDMA));
        Self {
            ok: failures().next().is_none(),
            ranks: vec![Rank { host: Some(host.clone()), notes, ..Rank::new(options) }],
            pairs: findings.iter().map(pair).collect(),
            advice: advice.map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    /// Of a rank that could not join the job. It has no `options` if it could not read them.
    pub fn failed(options: Option<&Options>, error: &Error) -> Self {
        Self {
            error: Some(error.to_string()),
            ranks: options.map(Rank::new).into_iter().collect(),
            advice: [advice::for_rendezvous(error).to_owned()].into(),
            ..Self::default()
        }
    }

    /// Stands for a report that did not reach rank 0.
    pub fn missing(rank: usize) -> Self {
        let advice =
            "A rank that cannot report to rank 0 prints its findings itself: look there too.";
        Self { missing: vec![rank], advice: [advice.to_owned()].into(), ..Self::default() }
    }

    pub fn is_healthy(&self) -> bool {
        self.ok
    }

    pub fn append(&mut self, other: Self) {
        self.ok &= other.ok;
        self.ranks.extend(other.ranks);
        self.missing.extend(other.missing);
        self.pairs.extend(other.pairs);
        self.advice.extend(other.advice);
    }

    /// Returns once rank 0 has it.
    pub fn deliver(&self, context: &Context) -> Result<()> {
        let bytes = serde_json::to_vec(self)?;
        context.send(&(bytes.len() as u32).to_le_bytes(), 0, TAG)?;
        context.send(&bytes, 0, TAG)?;
        context.recv(&mut [0u8], 0, TAG)?;
        Ok(())
    }

    pub fn receive(context: &Context, rank: usize) -> Result<Self> {
        let mut length = [0u8; 4];
        context.recv(&mut length, rank, TAG)?;
        let mut bytes = vec![0u8; u32::from_le_bytes(length) as usize];
        context.recv(&mut bytes, rank, TAG)?;
        let report = serde_json::from_slice(&bytes)?;
        context.send(&[0u8], rank, TAG)?;
        Ok(report)
    }
}

impl Rank {
    fn new(options: &Options) -> Self {
        let settings = options.__changed().into_iter().chain(Options::__set_without_field());
        Self {
            rank: options.rank,
            size: options.size,
            host: None,
            pid: std::process::id(),
            settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
            warnings: Options::__unknown_variables(),
            notes: Vec::new(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranks.iter().try_for_each(|rank| rank.fmt(f))?;
        self.missing
            .iter()
            .try_for_each(|rank| writeln!(f, "rank {rank} did not report to rank 0"))?;
        writeln!(f)?;
        if !self.pairs.is_empty() {
            writeln!(f, "from -> to       link       latency     bandwidth")?;
            self.pairs.iter().try_for_each(|pair| pair.fmt(f))?;
            writeln!(f)?;
        }
        self.error.iter().try_for_each(|error| writeln!(f, "FAILED: {error}"))?;
        self.advice.iter().try_for_each(|advice| writeln!(f, "advice: {advice}"))?;
        f.write_str(match (self.ok, self.pairs.is_empty()) {
            (true, true) => "A world of one has no pairs to try. Use -n, or a launcher.",
            (true, false) => "Every pair works.",
            (false, true) => "No pair could be tried.",
            (false, false) => "Some pairs do not work.",
        })
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, size, pid, .. } = self;
        match &self.host {
            Some(host) => writeln!(f, "rank {rank} ({host}, pid {pid})")?,
            None => writeln!(f, "rank {rank} of {size} could not join the job")?,
        }
        let mut line = |topic: &str, text: &str| writeln!(f, "  {topic:<9} {text}");
        self.notes.iter().try_for_each(|note| line(&note.topic, &note.text))?;
        self.settings
            .iter()
            .try_for_each(|(name, value)| line("setting", &format!("{name}={value}")))?;
        self.warnings.iter().try_for_each(|warning| line("warning", warning))
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>4} -> {:<4} ", self.from, self.to)?;
        let link = self.link.as_deref().unwrap_or("-");
        match self.latency_us.zip(self.bandwidth_gbps) {
            Some((us, gb)) => writeln!(f, "ok  {link:<4} {us:>10.2} us {gb:>8.3} GB/s"),
            None => writeln!(f, "FAILED: {}", self.error.as_deref().unwrap_or_default()),
        }
    }
}
