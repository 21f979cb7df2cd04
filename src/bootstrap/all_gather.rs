//! Ranks meet through an all-gather that the caller already has.

use allfold_transport::wire::Wire;

use super::claim::Claim;
use super::judge::Judge;
use super::presence::{Entry, Listener, Notes, Position};
use super::roster::{Roster, is_alone};
use crate::{Error, Options, Result};

/// The length of every rank's bytes, so that a plain `MPI_Allgather` serves. It holds the longest
/// ids and the most addresses that a claim can have.
const RECORD: usize = 2048;

/// Meets the other ranks through `all_gather`, which returns every rank's bytes.
pub(crate) fn through_all_gather(
    listener: &dyn Listener,
    rank: usize,
    size: usize,
    options: &Options,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Roster> {
    let mut notes = Notes::default();
    if is_alone(rank, size, options)? {
        return Ok(Roster::alone(listener, options, notes));
    }
    notes.add("store", "none (the caller's all-gather)".to_owned());
    let position = Position::new(None, None, options.is_one_host(size));
    let entry = Entry::new(listener, position, options, &mut notes);
    let records = all_gather(&record(Claim::new(rank, size, &entry, options)));
    let records = entry.and(records)?;

    let mut claims = records.iter().enumerate().map(|(index, record)| {
        Claim::take(&mut &record[..]).map_err(|why| Error::Rendezvous {
            ranks: vec![index],
            reason: format!("item {index} of the all-gather is not what a rank gave it: {why}"),
        })
    });
    let wrong_count = || {
        Error::rendezvous(format!("the all-gather gave {} items for {size} ranks", records.len()))
    };
    let mut judge = Judge::new(claims.next().ok_or_else(wrong_count)??);
    for claim in claims {
        judge.hear(claim?, true);
    }
    if !judge.objects() && records.len() != size {
        return Err(wrong_count());
    }
    Roster::new(judge.decide(options.timeout), listener.id(), notes)
}

fn record(mut claim: Claim) -> Vec<u8> {
    if claim.encode().len() > RECORD {
        let trouble = claim.trouble.as_deref().unwrap_or("its addresses and names are too long");
        claim.trouble = Some(trouble.chars().take(RECORD / 8).collect());
        claim.entry.clear();
    }
    let mut bytes = claim.encode();
    bytes.resize(RECORD, 0);
    bytes
}
