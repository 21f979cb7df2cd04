use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};

use bytes::Bytes;

use super::super::entry::{Entry, Notes, Position};
use super::super::keyspace::{Announcement, Keyspace, LeaderLease};
use super::super::registration::{Outcome, Registration};
use super::super::{deadline::Deadline, rendezvous::meet, through_all_gather, through_store};
use super::*;
use crate::store::{MemoryStore, Store};
use crate::{Error, Secret, Transport};

/// A store that counts requests, and fails all after the first `lasts`.
struct CountingStore<'a> {
    inner: &'a MemoryStore,
    requests: &'a AtomicUsize,
    lasts: usize,
    /// A follower's wait outlasts the lease, so that a starved leader costs no requests and no session.
    is_patient: bool,
    /// This host's address and the store's.
    route: Option<[&'static str; 2]>,
}

impl<'a> CountingStore<'a> {
    fn new(inner: &'a MemoryStore, requests: &'a AtomicUsize) -> Self {
        Self { inner, requests, lasts: usize::MAX, is_patient: false, route: None }
    }

    fn pass(&self) -> Result<&MemoryStore> {
        let is_up = self.requests.fetch_add(1, SeqCst) < self.lasts;
        is_up.then_some(self.inner).ok_or_else(|| Error::store("tap", "crashed"))
    }
}

impl Store for CountingStore<'_> {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.pass()?.set(key, value)
    }
    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.pass()?.get(key)
    }
    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        let is_stretched = self.is_patient && timeout >= Duration::from_secs(1);
        self.pass()?.wait(keys, if is_stretched { options().timeout } else { timeout })
    }
    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.pass()?.add(key, amount)
    }
    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.pass()?.compare_set(key, expected, desired)
    }
    fn delete(&self, key: &str) -> Result<bool> {
        self.pass()?.delete(key)
    }
    fn local_address(&self) -> Option<IpAddr> {
        self.route?[0].parse().ok()
    }
    fn server_address(&self) -> Option<IpAddr> {
        self.route?[1].parse().ok()
    }
}

fn meet_all(store: &dyn Store, size: usize, options: &Options) -> Vec<Result<AddressTable>> {
    at_once(size, |rank| through_store(&Device(rank), store, rank, size, options))
}

fn hurried(millis: u64) -> Options {
    Options { timeout: Duration::from_millis(millis), ..options() }
}

#[test]
fn requests_grow_in_step_with_the_ranks() {
    let (store, requests) = (MemoryStore::new(), AtomicUsize::new(0));
    let counting = CountingStore { is_patient: true, ..CountingStore::new(&store, &requests) };
    assert_formed(meet_all(&counting, 512, &options()));
    assert!(requests.into_inner() < 512 * 25);
    assert_eq!(store.len(), 0);
}

#[test]
fn rendezvous_in_a_row_leave_no_key() {
    let store = MemoryStore::new();
    let options = Options { secret: Some(Secret::new("key")), ..options() };
    let groups = at_once(3, |rank| {
        let once = |_| through_store(&Device(rank), &store, rank, 3, &options).unwrap().group;
        (0..300).map(once).collect::<Vec<_>>()
    });
    assert!(groups.iter().all(|it| *it == groups[0]));
    assert_eq!((groups[0].iter().collect::<HashSet<_>>().len(), store.len()), (300, 0));
}

#[test]
fn a_timeout_lists_exactly_the_missing_ranks_even_with_a_stale_lease() {
    at_once(4, |case| {
        let (came, missing) = [([0, 2, 4], "ranks 1, 3 "), ([1, 2, 3], "ranks 0, 4 ")][case % 2];
        let store = MemoryStore::new();
        if case >= 2 {
            Keyspace::new(&store, "meet", &options()).force_lease(LeaderLease::new()).unwrap();
        }
        // One impatient rank ends it for all.
        let tables = at_once(3, |n| {
            let options = if n == 1 { hurried(2500) } else { options() };
            through_store(&Device(n), &store, came[n], 5, &options)
        });
        assert_all_fail(tables, &format!("timed out after 2.5s: {missing}have not entered it"));
    });
}

#[test]
fn a_restart_ignores_a_job_that_crashed_at_any_request() {
    at_once(36, |lasts| {
        let (store, requests) = (MemoryStore::new(), AtomicUsize::new(0));
        let counting = CountingStore { lasts, ..CountingStore::new(&store, &requests) };
        at_once(3, |rank| {
            through_store(&Device(10 + rank), &counting, rank, 3, &hurried(500)).is_ok()
        });
        assert_formed(meet_all(&store, 3, &options()));
    });
}

#[test]
fn a_leader_that_wakes_to_find_itself_replaced_follows() {
    let (store, options) = (MemoryStore::new(), options());
    let keyspace = Keyspace::new(&store, "meet", &options);
    let tables = at_once(3, |rank| {
        if rank == 2 {
            let lease = keyspace.await_lease(options.timeout).unwrap().unwrap();
            keyspace.cancel(lease.session).unwrap();
        }
        through_store(&Device(rank), &store, rank, 3, &options)
    });
    assert_formed(tables);
}

#[test]
fn a_wrong_rank_or_setting_fails_every_rank_with_the_values() {
    type Fault = fn(&mut Options);
    let faults: [(Fault, &str); 9] = [
        (|it| it.rank = 1, "two processes claim rank 1: pid"),
        (|it| it.rank = 0, "two processes claim rank 0: pid"),
        (|it| it.rank = 3, "out of range in a world of size 3"),
        (|it| it.size = 4, "but 4 on rank 2"),
        (|it| it.streams = 2, "ALLFOLD_STREAMS is 1 on rank"),
        (|it| it.transport = Transport::Tcp, "but tcp on rank 2"),
        (|it| it.secret = None, "but unset on rank 2"),
        (|it| it.secret = Some(Secret::new("other")), "ALLFOLD_SECRET is"),
        (|it| it.interface = Some("nosuch".into()), "a match among this host's interfaces: "),
    ];
    at_once(faults.len(), |case| {
        let (store, (fault, expected)) = (MemoryStore::new(), faults[case]);
        let tables = at_once(3, |n| {
            let mut it =
                Options { rank: n, size: 3, secret: Some(Secret::new("key")), ..options() };
            if n == 2 {
                fault(&mut it);
            }
            through_store(&Device(n), &store, it.rank, it.size, &it)
        });
        assert_all_fail(tables, expected);
        assert_eq!(store.len(), 0);
    });
}

#[test]
fn another_protocol_version_is_reported() {
    let (store, options) = (MemoryStore::new(), options());
    let errors = at_once(2, |rank| {
        let position = Position::new(None, None, true);
        let entry = Entry::new(&Device(rank), position, &options, &mut Notes::default());
        let mut registration = Registration::new(rank, 2, &entry, &options);
        registration.settings[0].value = format!("{}", 7 + rank);
        let outcome = meet(
            &Device(rank),
            &store,
            registration,
            false,
            Deadline::after(options.timeout),
            &options,
        );
        outcome.unwrap().into_table().unwrap_err().to_string()
    });
    assert_eq!(
        errors,
        ["rendezvous failed: the protocol version is 7 on rank 0, but 8 on rank 1"; 2]
    );
}

#[test]
fn jobs_with_different_ids_never_meet() {
    let store = MemoryStore::new();
    let groups = at_once(3, |job| {
        let job_id = [None, Some("a"), Some("a/meet")][job].map(str::to_owned);
        assert_formed(meet_all(&store, 2, &Options { job_id, ..options() }))
    });
    assert_eq!(groups.into_iter().collect::<HashSet<_>>().len(), 3);
}

#[test]
fn a_large_table_goes_in_parts_and_must_be_signed() {
    let store = MemoryStore::new();
    let signed = Options { secret: Some(Secret::new("key")), ..options() };
    let entries = (0..65_536_u32).map(|rank| rank.to_le_bytes().repeat(40)).collect();
    let announcement =
        Announcement { members: vec![1], outcome: Outcome::Table { group: 5, entries } };
    let reader = Keyspace::new(&store, "meet", &signed);
    for (session, writer) in [(0, &signed), (1, &options())] {
        assert!(Keyspace::new(&store, "meet", writer).announce(session, &announcement).unwrap());
        let head = reader.await_announcement(session, signed.timeout).unwrap().unwrap();
        match reader.read_announcement(session, &head, 1) {
            Ok(read) => assert!(session == 0 && read.as_ref() == Some(&announcement)),
            Err(error) => assert!(session == 1 && error.to_string().contains("not signed")),
        }
        reader.clear(session).unwrap();
    }
    assert_eq!(store.len(), 0);
}

#[test]
fn remote_ranks_reach_a_rank_whose_host_name_means_loopback() {
    let (store, requests) = (MemoryStore::new(), AtomicUsize::new(0));
    let routes = [["127.0.0.1", "127.0.1.1"], ["10.0.0.2", "10.0.0.1"], ["10.1.0.3", "10.1.0.1"]];
    let entries = routes.map(|route| {
        Position::new(
            Some(&CountingStore { route: Some(route), ..CountingStore::new(&store, &requests) }),
            None,
            false,
        )
    });
    use allfold_transport::{address::Route, wire::Wire};
    assert_eq!(entries[0].route, Route::BesideStore);
    let entries: Vec<_> = (entries.iter().enumerate())
        .map(|(rank, position)| {
            let info = super::super::entry::info(&Device(rank), Vec::new(), &options());
            let store = position.store.map(|address| SocketAddr::new(address, 0));
            Entry { info, alternatives: vec!["0.0.0.0:7".parse().unwrap()], store }.encode()
        })
        .collect();
    let dialled = [0, 1, 2].map(|rank| {
        let table = Outcome::Table { group: 0, entries: entries.clone() };
        let table = AddressTable::new(table, Device(rank).id(), Notes::default()).unwrap();
        table.endpoints[0].addresses[0].to_string()
    });
    assert_eq!(dialled, ["10.0.0.1:7", "10.0.0.1:7", "10.1.0.1:7"]);
}

#[test]
fn an_all_gather_of_equal_lengths_serves() {
    let run = |streams: [usize; 3]| {
        let (records, barrier) = (Mutex::new(vec![Vec::new(); 3]), Barrier::new(3));
        let tables = at_once(3, |rank| {
            let host_id = Some("h".repeat(1 + 127 * rank));
            let options = Options { streams: streams[rank], host_id, ..options() };
            through_all_gather(&Device(rank), rank, 3, &options, |bytes| {
                records.lock().unwrap()[rank] = bytes.to_vec();
                barrier.wait();
                Ok(records.lock().unwrap().clone())
            })
        });
        assert!(records.into_inner().unwrap().iter().all(|it| it.len() == 2048));
        tables
    };
    assert_formed(run([1, 1, 1]));
    assert_all_fail(run([1, 3, 1]), "ALLFOLD_STREAMS is 1 on rank 0, but 3 on rank 1");

    let broken = |gather: fn(&[u8]) -> Vec<Vec<u8>>| {
        vec![through_all_gather(&Device(0), 0, 2, &options(), |bytes| Ok(gather(bytes)))]
    };
    assert_all_fail(broken(|own| vec![own.to_vec()]), "gave 1 items for 2 ranks");
    assert_all_fail(broken(|own| vec![own.to_vec(), vec![1]]), "item 1 of the all-gather");
}
