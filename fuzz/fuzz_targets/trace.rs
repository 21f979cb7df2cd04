//! The files that `ALLFOLD_TRACE` makes.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    allfold::fuzzing::trace_file(input);
    allfold::fuzzing::trace_blocks(input);
});
