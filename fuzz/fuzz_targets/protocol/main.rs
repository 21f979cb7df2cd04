//! An engine whose peers say anything, while its user posts, cancels, asks, shrinks and
//! uses windows.
//!
//! It must not panic, spin or hoard memory. It may touch a buffer only within its bounds and only
//! during its transfer, and every transfer ends exactly once.
#![no_main]

mod heap;
mod peer;
mod script;
mod user;
mod window;

use self::{script::Script, user::User};

/// The peers have 64 KiB of credit together. The rest is for the user's own transfers.
const MOST_MEMORY: usize = 10 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut script, before) = (Script(input), heap::in_use());
    let (mut user, wires) = User::new();
    while !script.0.is_empty() {
        match script.below(8) {
            stream @ 0..3 => wires[stream].act(&mut script, &mut user.engine),
            _ => user.act(&mut script),
        }
        user.take_events();
        assert!(heap::in_use().saturating_sub(before) < MOST_MEMORY, "it hoards memory");
    }
    user.finish();
});
