//! Frame headers, and the signals that follow them.
#![no_main]

use allfold_transport::engine::fuzzing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    fuzzing::header(input);
    fuzzing::signal(input);
});
