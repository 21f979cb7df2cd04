//! Ranks meet through an all-gather that the caller already has.

use allfold_transport::wire::Wire;

use super::address_table::{AddressTable, is_alone};
use super::entry::{Entry, Listener, Notes, Position};
use super::registration::Registration;
use super::validator::Validator;
use crate::{Error, Options, Result};

/// The length of every rank's bytes, so that a plain `MPI_Allgather` serves. It holds the longest
/// ids and the most addresses that a registration can have.
const RECORD: usize = 2048;

/// Meets the other ranks through `all_gather`, which returns every rank's bytes.
pub(crate) fn through_all_gather(
    listener: &dyn Listener,
    rank: usize,
    size: usize,
    options: &Options,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<AddressTable> {
    let mut notes = Notes::default();
    if is_alone(rank, size, options)? {
        return Ok(AddressTable::alone(listener, options, notes));
    }
    notes.add("store", "none (the caller's all-gather)".to_owned());
    let position = Position::new(None, None, options.is_one_host(size));
    let entry = Entry::new(listener, position, options, &mut notes);
    let records = all_gather(&record(Registration::new(rank, size, &entry, options)));
    let records = entry.and(records)?;

    let mut registrations = records.iter().enumerate().map(|(index, record)| {
        Registration::take(&mut &record[..]).map_err(|why| Error::Rendezvous {
            ranks: vec![index],
            reason: format!("item {index} of the all-gather is not what a rank gave it: {why}"),
        })
    });
    let wrong_count = || {
        Error::rendezvous(format!("the all-gather gave {} items for {size} ranks", records.len()))
    };
    let mut validator = Validator::new(registrations.next().ok_or_else(wrong_count)??);
    for registration in registrations {
        validator.add(registration?, true);
    }
    if !validator.has_conflict() && records.len() != size {
        return Err(wrong_count());
    }
    AddressTable::new(validator.decide(options.timeout), listener.id(), notes)
}

fn record(mut registration: Registration) -> Vec<u8> {
    if registration.encode().len() > RECORD {
        let error = registration.error.as_deref().unwrap_or("its addresses and names are too long");
        registration.error = Some(error.chars().take(RECORD / 8).collect());
        registration.entry.clear();
    }
    let mut bytes = registration.encode();
    bytes.resize(RECORD, 0);
    bytes
}
