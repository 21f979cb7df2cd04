//! Invariants of a rendezvous's parsers. Each function takes any bytes, and panics if one fails.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::time::Duration;

use allfold_transport::EndpointId;
use allfold_transport::wire::Wire;

use super::board::{Board, Decision, Door};
use super::claim::{Claim, Outcome};
use super::inbox::Letter;
use super::judge::Judge;
use super::presence::{Entry, Notes};
use super::{Roster, pmi};
use crate::store::MemoryStore;
use crate::{Options, Secret};

/// Reads `input` as each record that is kept in a store.
pub fn records(input: &[u8]) {
    record::<Door>(input);
    record::<Letter>(input);
    record::<Entry>(input);
    if let Some(Decision { outcome, .. }) = record(input)
        && let Ok(roster) = Roster::new(outcome, EndpointId(0), Notes::default())
    {
        assert_eq!(roster.endpoints[roster.rank].id, EndpointId(0));
    }
    let options =
        Options { secret: Some(Secret::new("only the job knows this")), ..Options::default() };
    let unsealed =
        Board::new(&MemoryStore::new(), "fuzzing", &options).unseal::<Door>("key", input);
    assert!(!matches!(unsealed, Ok((_, true))), "a forged record passed");
}

fn record<T: Wire + PartialEq + Debug>(input: &[u8]) -> Option<T> {
    let record = T::decode(input).ok()?;
    assert_eq!(T::decode(&record.encode()).as_ref(), Ok(&record));
    Some(record)
}

/// Reads `input` as one claim after another, and judges them.
pub fn claims(mut input: &[u8]) {
    let claims: Vec<_> = std::iter::from_fn(|| Claim::take(&mut input).ok()).collect();
    let Some((first, others)) = claims.split_first() else { return };
    let mut judge = Judge::new(first.clone());
    others.iter().for_each(|claim| judge.hear(claim.clone(), true));
    if let Outcome::Table { entries, .. } = judge.decide(Duration::ZERO) {
        for claim in &claims {
            assert_eq!((claim.size, &claim.trouble), (entries.len() as u64, &None));
            assert_eq!(entries[claim.rank as usize], claim.entry);
        }
    }
}

/// Reads `input` as a launcher's answers.
pub fn launcher(input: &[u8]) {
    if let Ok(value) = pmi::broadcast(Recording(input), Some("value")) {
        assert!(String::from_utf8_lossy(input).contains(&format!("value={value}")));
    }
}

/// Plays back its bytes, whatever it is told.
struct Recording<'a>(&'a [u8]);

impl Read for Recording<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Recording<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
