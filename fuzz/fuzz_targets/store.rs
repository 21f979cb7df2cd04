//! The TCP store's requests and replies, and what a rendezvous reads from a store or a launcher.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, rest @ ..] => allfold::fuzzing::request(rest),
    [1, rest @ ..] => allfold::fuzzing::reply(rest),
    [2, rest @ ..] => allfold::fuzzing::records(rest),
    [3, rest @ ..] => allfold::fuzzing::registrations(rest),
    [4, rest @ ..] => allfold::fuzzing::launcher(rest),
    _ => {}
});
