//! Invariants of a rendezvous's parsers. Each function takes any bytes, and panics if one fails.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::time::Duration;

use allfold_transport::EndpointId;
use allfold_transport::wire::Wire;

use super::entry::{Entry, Notes};
use super::keyspace::{Announcement, Keyspace, LeaderLease};
use super::queue::QueuedRegistration;
use super::registration::{Outcome, Registration};
use super::validator::Validator;
use super::{AddressTable, pmi};
use crate::store::MemoryStore;
use crate::{Options, Secret};

/// Reads `input` as each record that is kept in a store.
pub fn records(input: &[u8]) {
    record::<LeaderLease>(input);
    record::<QueuedRegistration>(input);
    record::<Entry>(input);
    if let Some(Announcement { outcome, .. }) = record(input)
        && let Ok(table) = AddressTable::new(outcome, EndpointId(0), Notes::default())
    {
        assert_eq!(table.endpoints[table.rank].id, EndpointId(0));
    }
    let options =
        Options { secret: Some(Secret::new("only the job knows this")), ..Options::default() };
    let verified =
        Keyspace::new(&MemoryStore::new(), "fuzzing", &options).verify::<LeaderLease>("key", input);
    assert!(!matches!(verified, Ok((_, true))), "a forged record passed");
}

fn record<T: Wire + PartialEq + Debug>(input: &[u8]) -> Option<T> {
    let record = T::decode(input).ok()?;
    assert_eq!(T::decode(&record.encode()).as_ref(), Ok(&record));
    Some(record)
}

/// Reads `input` as one registration after another, and validates them.
pub fn registrations(mut input: &[u8]) {
    let registrations: Vec<_> =
        std::iter::from_fn(|| Registration::take(&mut input).ok()).collect();
    let Some((first, others)) = registrations.split_first() else { return };
    let mut validator = Validator::new(first.clone());
    others.iter().for_each(|registration| validator.add(registration.clone(), true));
    if let Outcome::Table { entries, .. } = validator.decide(Duration::ZERO) {
        for registration in &registrations {
            assert_eq!((registration.size, &registration.error), (entries.len() as u64, &None));
            assert_eq!(entries[registration.rank as usize], registration.entry);
        }
    }
}

/// Reads `input` as a launcher's answers.
pub fn launcher(input: &[u8]) {
    if let Ok(value) = pmi::broadcast(Recording(input), Some("value")) {
        assert!(String::from_utf8_lossy(input).contains(&format!("value={value}")));
    }
}

/// Reads give its bytes, and writes are discarded.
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
