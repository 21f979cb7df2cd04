//! Pins what ranks leave in a store. Ranks of different versions read all but an entry.

use allfold_transport::wire::{Wire, assert_golden, from_hex};

use super::super::entry::Entry;
use super::super::keyspace::{Announcement, Keyspace, LeaderLease};
use super::super::queue::{QueuedRegistration, push};
use super::super::registration::Outcome;
use crate::Options;
use crate::store::{MemoryStore, Store};

const QUEUED: &str = "0100000000000000 0200000000000000 0300000000000000 01000000 01000000 6e 01000000 76 \
                      01000000 04 01 01000000 74 05 e803000000000000 d007000000000000";

#[test]
fn records_have_their_golden_bytes() {
    assert_golden::<LeaderLease>(
        "01000000000000000000000000000000 0200000000000000",
        "LeaderLease { session: 1, renewals: 2 }",
    );
    assert_golden::<QueuedRegistration>(
        QUEUED,
        "QueuedRegistration { registration: Registration { nonce: 1, rank: 2, size: 3, \
         settings: [Setting { name: \"n\", value: \"v\" }], entry: [4], error: Some(\"t\") }, \
         exit_order: 5, limit: 1ms, left: 2ms }",
    );
    assert_golden::<Announcement>(
        "01000000 0100000000000000 00 0200000000000000 01000000 01000000 03",
        "Announcement { members: [1], outcome: Table { group: 2, entries: [[3]] } }",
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
        "01000000000000000000000000000000 01000000 68 01000000 69 02000000 01000000 03 00 00000000 \
         01000000 06000000 5b3a3a5d3a39 00",
        "Entry { info: EndpointInfo { id: EndpointId(1), host: \"h\", host_id: \"i\", pid: 2, \
         cores: Cores { mask: [3], quota: None }, addresses: [] }, alternatives: [[::]:9], store: None }",
    );
}

#[test]
fn a_queued_registration_has_its_golden_key_and_wrapping() {
    let (store, options) =
        (MemoryStore::new(), Options { job_id: Some("job".into()), ..Options::default() });
    let keyspace = Keyspace::new(&store, "meet", &options);
    let queued = QueuedRegistration::decode(&from_hex(QUEUED)).unwrap();
    let key = push(&keyspace, 0xab, &queued).unwrap();
    assert_eq!(key, "allfold/3-job/meet/000000000000000000000000000000ab/in/1");
    let signed = from_hex(&format!("42000000 {QUEUED} 00000000"));
    assert_eq!(store.get(&key).unwrap().unwrap(), signed);
}
