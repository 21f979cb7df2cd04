//! The ranks' answers to a survey, and a device's to `allfold status`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, rest @ ..] => allfold::fuzzing::survey_answers(rest),
    [1, rest @ ..] => allfold::fuzzing::group_statuses(rest),
    _ => {}
});
