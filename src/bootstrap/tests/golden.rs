//! Pins what ranks leave in a store. Ranks of different versions read all but an entry.

use allfold_transport::wire::{Wire, assert_golden, from_hex};

use super::super::board::{Board, Decision, Door};
use super::super::claim::Outcome;
use super::super::inbox::{Letter, post};
use super::super::presence::Entry;
use crate::Options;
use crate::store::{MemoryStore, Store};

const LETTER: &str = "0100000000000000 0200000000000000 0300000000000000 01000000 01000000 6e 01000000 76 \
                      01000000 04 01 01000000 74 05 e803000000000000 d007000000000000";

#[test]
fn records_have_their_golden_bytes() {
    assert_golden::<Door>(
        "01000000000000000000000000000000 0200000000000000",
        "Door { session: 1, beat: 2 }",
    );
    assert_golden::<Letter>(
        LETTER,
        "Letter { claim: Claim { nonce: 1, rank: 2, size: 3, \
         settings: [Setting { name: \"n\", value: \"v\" }], entry: [4], trouble: Some(\"t\") }, \
         seniority: 5, limit: 1ms, left: 2ms }",
    );
    assert_golden::<Decision>(
        "01000000 0100000000000000 00 0200000000000000 01000000 01000000 03",
        "Decision { members: [1], outcome: Table { group: 2, entries: [[3]] } }",
    );
    assert_golden::<Outcome>(
        "01 e803000000000000 01000000 0200000000000000",
        "Missing { after: 1ms, ranks: [2] }",
    );
    assert_golden::<Outcome>(
        "02 01000000 77 0100000000000000 01000000 61 0200000000000000 01000000 62",
        r#"Differs { what: "w", one: 1, its: "a", other: 2, others: "b" }"#,
    );
    assert_golden::<Outcome>(
        "03 01000000 0100000000000000 01000000 72",
        r#"Failed { ranks: [1], reason: "r" }"#,
    );
    assert_golden::<Entry>(
        "01000000000000000000000000000000 01000000 68 01000000 69 02000000 03000000 00000000 \
         01000000 06000000 5b3a3a5d3a39 00",
        "Entry { info: EndpointInfo { id: EndpointId(1), host: \"h\", host_id: \"i\", pid: 2, cores: 3, \
         addresses: [] }, alternatives: [[::]:9], store: None }",
    );
}

#[test]
fn a_letter_has_its_golden_key_and_wrapping() {
    let (store, options) =
        (MemoryStore::new(), Options { job_id: Some("job".into()), ..Options::default() });
    let board = Board::new(&store, "meet", &options);
    let letter = Letter::decode(&from_hex(LETTER)).unwrap();
    let key = post(&board, 0xab, &letter).unwrap();
    assert_eq!(key, "allfold/3-job/meet/000000000000000000000000000000ab/in/1");
    let sealed = from_hex(&format!("42000000 {LETTER} 00000000"));
    assert_eq!(store.get(&key).unwrap().unwrap(), sealed);
}
