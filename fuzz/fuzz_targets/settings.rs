//! Environment variables, and each kind of value that they hold.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| allfold::fuzzing::settings(input));
