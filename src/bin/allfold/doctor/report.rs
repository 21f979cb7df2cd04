//! What some ranks have found, as lines of text that can be sent to rank 0.

use std::collections::BTreeSet;
use std::fmt;

use allfold::Context;

use super::advice;
use super::probe::{FIRST_FREE_TAG, Finding, Speed};
use crate::Result;

const TAG: u32 = FIRST_FREE_TAG;

#[derive(Default)]
pub struct Report {
    ranks: Vec<String>,
    pairs: Vec<String>,
    /// Every failure has some.
    advice: BTreeSet<String>,
}

impl Report {
    pub fn new(context: &Context, findings: &[Finding]) -> Self {
        let (rank, traffic) = (context.rank(), context.traffic());
        let mut report = Self::default();
        report.ranks.push(traffic[rank].peer.to_string());
        let notes = context.explain().into_iter();
        report.ranks.extend(notes.map(|(topic, text)| format!("  {topic:<9} {text}")));
        for Finding { peer, outcome } in findings {
            let result = match outcome {
                Ok(Speed { latency, bytes_per_second }) => {
                    let link = traffic[*peer].link.map_or("-".to_owned(), |link| link.to_string());
                    let (us, gb) = (latency.as_secs_f64() * 1e6, bytes_per_second / 1e9);
                    format!("ok  {link:<4} {us:>10.2} us {gb:>8.3} GB/s")
                }
                Err(failure) => {
                    report.advice.insert(advice::for_pair(failure).to_owned());
                    format!("FAILED: {}", failure.error)
                }
            };
            report.pairs.push(format!("{rank:>4} -> {peer:<4} {result}"));
        }
        report
    }

    /// Stands for a report that did not reach rank 0.
    pub fn missing(rank: usize) -> Self {
        let advice =
            "A rank that cannot report to rank 0 prints its findings itself: look there too.";
        Self {
            ranks: vec![format!("rank {rank} did not report to rank 0")],
            pairs: Vec::new(),
            advice: [advice.to_owned()].into(),
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.advice.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        self.ranks.extend(other.ranks);
        self.pairs.extend(other.pairs);
        self.advice.extend(other.advice);
    }

    /// Returns once rank 0 has it.
    pub fn deliver(&self, context: &Context) -> Result<()> {
        let bytes = serde_json::to_vec(&(&self.ranks, &self.pairs, &self.advice))?;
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
        let (ranks, pairs, advice) = serde_json::from_slice(&bytes)?;
        context.send(&[0u8], rank, TAG)?;
        Ok(Self { ranks, pairs, advice })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.ranks.join("\n"))?;
        if !self.pairs.is_empty() {
            writeln!(f, "from -> to       link       latency     bandwidth")?;
            writeln!(f, "{}\n", self.pairs.join("\n"))?;
        }
        self.advice.iter().try_for_each(|advice| writeln!(f, "advice: {advice}"))?;
        f.write_str(match (self.is_healthy(), self.pairs.is_empty()) {
            (true, true) => "A world of one has no pairs to try. Use -n, or a launcher.",
            (true, false) => "Every pair works.",
            (false, _) => "Some pairs do not work.",
        })
    }
}
