//! Frame headers, and the control messages that follow them.
#![no_main]

use allfold_transport::fuzzing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    fuzzing::header(input);
    fuzzing::control(input);
});
