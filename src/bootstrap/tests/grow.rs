use super::super::{apply, collect_applicants, own_info, welcome};
use super::*;
use crate::store::MemoryStore;

#[test]
fn newcomers_are_admitted_in_turn_and_one_that_gave_up_is_not() {
    let (store, options) = (MemoryStore::new(), options());
    let hasty = Options { timeout: Duration::from_millis(10), ..options.clone() };
    assert_all_fail(vec![apply(&Device(9), &store, &hasty)], "no group admitted");
    let error = collect_applicants(&store, 1, &options, hasty.timeout, || None).unwrap_err();
    assert!(error.to_string().contains("0 of 1 newcomers"), "{error}");

    let mut seen = at_once(4, |n| {
        if n > 0 {
            let table = apply(&Device(n), &store, &options).unwrap();
            assert_eq!((table.endpoints[0].id.0, table.endpoints[table.rank].id.0), (0, n as u128));
            return (table.group, table.rank, table.endpoints.len());
        }
        let mut endpoints = vec![own_info(&Device(0), Some(&store), &options).unwrap()];
        for (group, count) in [(70, 2), (80, 1)] {
            let applicants =
                collect_applicants(&store, count, &options, options.timeout, || None).unwrap();
            endpoints.extend(applicants.endpoints.clone());
            welcome(&Device(0), &store, &applicants, group, &endpoints, &options).unwrap();
        }
        (0, 0, 0)
    });
    seen.sort();
    assert_eq!(seen[1..], [(70, 1, 3), (70, 2, 3), (80, 3, 4)]);
    assert_eq!(store.len(), 0);
}

#[test]
fn a_newcomer_with_other_settings_fails_both_sides() {
    let store = MemoryStore::new();
    let errors = at_once(2, |n| match n {
        0 => collect_applicants(&store, 1, &options(), options().timeout, || None).unwrap_err(),
        _ => apply(&Device(1), &store, &Options { streams: 2, ..options() }).unwrap_err(),
    });
    assert_eq!(errors[0], errors[1]);
    assert!(
        errors[0].to_string().contains("ALLFOLD_STREAMS is 1 in the group, but 2 on a newcomer")
    );
}
