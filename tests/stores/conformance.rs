//! What every kind of store must do.

use std::thread;
use std::time::{Duration, Instant};

use allfold::Error;
use allfold::store::Store;

use crate::support::LONG;

/// Makes a test of each check. `$make` gives what must outlive the store, and an empty store.
///
/// A store that is not allfold's own may list, after `only`, which of the last two checks apply.
macro_rules! conformance {
    ($(#[$attribute:meta])* $kind:ident, $make:expr) => {
        conformance!($(#[$attribute])* $kind, $make,
            only add_refuses_what_it_cannot_sum, limits_are_reached_but_not_passed);
    };
    ($(#[$attribute:meta])* $kind:ident, $make:expr, only $($extra:ident),*) => {
        conformance!(@tests [$(#[$attribute])*] $kind, $make;
            values_are_kept_exactly, any_text_is_a_key_of_its_own, add_keeps_decimal_text,
            compare_set_follows_pytorch, delete_says_what_it_found, every_write_wakes_a_waiter,
            a_timed_out_wait_lists_the_missing_keys, concurrent_updates_are_atomic, $($extra),*);
    };
    (@tests $attributes:tt $kind:ident, $make:expr; $($check:ident),*) => {
        mod $kind {
            use super::*;
            $(conformance!(@test $attributes $check, $make);)*
        }
    };
    (@test [$($attribute:tt)*] $check:ident, $make:expr) => {
        #[test]
        $($attribute)*
        fn $check() {
            let (_kept, store) = $make;
            crate::conformance::$check(&store);
        }
    };
}

/// The longest key that also fits under a short prefix.
const LONG_KEY: usize = 8192 - 16;

pub fn values_are_kept_exactly(store: &dyn Store) {
    assert_eq!(store.get("key").unwrap(), None);
    let every_byte: Vec<u8> = (0..=255).collect();
    for value in [&every_byte[..], b"", b"\r\n", b"short"] {
        store.set("key", value).unwrap();
        assert_eq!(store.get("key").unwrap().unwrap(), value);
    }
}

pub fn any_text_is_a_key_of_its_own(store: &dyn Store) {
    let long = ["a", "b"].map(|end| "k".repeat(LONG_KEY - 1) + end);
    let odd = ["", ".", "..", "../up", "/", "/a", "a", "A", "a ", "a.", "a/b", "a\\b", "NUL", "c:"];
    let more = ["format", "0.lock", "*", "nul\0", "line\r\n", "\u{e9}", "e\u{301}", "'\"$(x)"];
    let keys = [&odd[..], &more, &[&long[0], &long[1]]].concat();
    for (index, key) in keys.iter().enumerate() {
        assert_eq!(store.get(key).unwrap(), None, "{key:?}");
        store.set(key, &[index as u8]).unwrap();
    }
    store.wait(&keys, Duration::ZERO).unwrap();
    for (index, key) in keys.iter().enumerate() {
        assert_eq!(store.get(key).unwrap().unwrap(), [index as u8][..], "{key:?}");
    }
}

pub fn add_keeps_decimal_text(store: &dyn Store) {
    assert_eq!(store.add("count", 5).unwrap(), 5);
    assert_eq!(store.add("count", -12).unwrap(), -7);
    assert_eq!(store.get("count").unwrap().unwrap(), "-7");
    store.set("count", b"9007199254740992").unwrap();
    assert_eq!(store.add("count", 1).unwrap(), 9_007_199_254_740_993);
    assert_eq!(store.add("zero", 0).unwrap(), 0);
    assert_eq!(store.get("zero").unwrap().unwrap(), "0");
}

pub fn add_refuses_what_it_cannot_sum(store: &dyn Store) {
    for (value, amount) in [("seven", 1), ("", 1), ("9223372036854775807", 1), ("-2", i64::MIN)] {
        store.set("key", value.as_bytes()).unwrap();
        let result = store.add("key", amount);
        assert!(matches!(result, Err(Error::Store { .. })), "{value:?} + {amount}: {result:?}");
        assert_eq!(store.get("key").unwrap().unwrap(), value);
    }
}

pub fn compare_set_follows_pytorch(store: &dyn Store) {
    let step = |expected: &str, desired: &str, returned: &str, held: Option<&str>| {
        let result = store.compare_set("key", expected.as_bytes(), desired.as_bytes());
        assert_eq!(result.unwrap(), returned);
        assert_eq!(store.get("key").unwrap().as_deref(), held.map(str::as_bytes));
    };
    step("guess", "a", "guess", None);
    step("", "a", "a", Some("a"));
    step("", "b", "a", Some("a"));
    step("wrong", "b", "a", Some("a"));
    step("a", "", "", Some(""));
    step("wrong", "b", "", Some(""));
    step("", "c", "c", Some("c"));
}

pub fn delete_says_what_it_found(store: &dyn Store) {
    store.set("key", b"").unwrap();
    assert!(store.delete("key").unwrap());
    assert!(!store.delete("key").unwrap());
    assert_eq!(store.get("key").unwrap(), None);
    assert!(store.wait(&["key"], Duration::ZERO).is_err());
}

pub fn a_timed_out_wait_lists_the_missing_keys(store: &dyn Store) {
    store.set("b", b"").unwrap();
    store.set("d", b"1").unwrap();
    for limit in [Duration::ZERO, Duration::from_millis(30)] {
        let start = Instant::now();
        let error = store.wait(&["b", "a", "d", "c"], limit).unwrap_err();
        assert!(start.elapsed() >= limit);
        assert_eq!(error, Error::store_timed_out(vec!["a".into(), "c".into()], limit));
        store.wait(&["d", "b", "d"], limit).unwrap();
        store.wait(&[], limit).unwrap();
    }
}

pub fn every_write_wakes_a_waiter(store: &dyn Store) {
    thread::scope(|scope| {
        let unlimited = scope.spawn(|| store.wait(&["swapped", "set", "added"], Duration::MAX));
        // Each side waits for the other, so each write is likely to find a waiter.
        scope.spawn(|| {
            for key in ["set", "added", "swapped"] {
                store.set(&format!("want {key}"), b"").unwrap();
                store.wait(&[key], LONG).unwrap();
            }
        });
        store.wait(&["want set"], LONG).unwrap();
        store.set("set", b"").unwrap();
        store.wait(&["want added"], LONG).unwrap();
        store.add("added", 1).unwrap();
        store.wait(&["want swapped"], LONG).unwrap();
        assert!(!unlimited.is_finished());
        store.compare_set("swapped", b"", b"x").unwrap();
        unlimited.join().unwrap().unwrap();
    });
}

pub fn concurrent_updates_are_atomic(store: &dyn Store) {
    let race = |racer: u8| {
        let round = |round| {
            let winner = store.compare_set(&format!("winner {round}"), b"", &[racer]).unwrap();
            (store.add("tickets", 1).unwrap(), winner)
        };
        (0..25).map(round).unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let results = thread::scope(|scope| {
        [0, 1, 2, 3].map(|racer| scope.spawn(move || race(racer))).map(|it| it.join().unwrap())
    });
    let mut tickets: Vec<_> = results.iter().flat_map(|(tickets, _)| tickets.clone()).collect();
    tickets.sort();
    assert_eq!(tickets, Vec::from_iter(1..=100));
    assert!(results.iter().all(|(_, winners)| *winners == results[0].1));
}

pub fn limits_are_reached_but_not_passed(store: &dyn Store) {
    let over: Vec<u8> = (0..=8 << 20).map(|index| (index % 251) as u8).collect();
    let (first, second) = (&over[1..], &over[..8 << 20]);
    store.set("large", first).unwrap();
    assert!(store.compare_set("large", first, second).unwrap() == second);

    let key = &"k".repeat(8193);
    for result in [
        store.set("large", &over),
        store.compare_set("large", second, &over).map(drop),
        store.compare_set("large", &over, b"").map(drop),
        store.set(key, b""),
        store.get(key).map(drop),
        store.wait(&[key], LONG),
        store.add(key, 1).map(drop),
        store.compare_set(key, b"", b"").map(drop),
        store.delete(key).map(drop),
    ] {
        assert!(matches!(result, Err(Error::Limit { .. })), "{result:?}");
    }
    assert!(store.get("large").unwrap().unwrap() == second);
}
