//! The TCP store's requests and replies, and what a rendezvous reads from a store or a launcher.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, rest @ ..] => allfold::store::fuzzing::request(rest),
    [1, rest @ ..] => allfold::store::fuzzing::reply(rest),
    [2, rest @ ..] => allfold::bootstrap_fuzzing::records(rest),
    [3, rest @ ..] => allfold::bootstrap_fuzzing::claims(rest),
    [4, rest @ ..] => allfold::bootstrap_fuzzing::launcher(rest),
    _ => {}
});
