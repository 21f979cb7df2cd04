//! A stream whose other end is the fuzzer.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use allfold_transport::engine::{Engine, LinkId};
use allfold_transport::link::{Capabilities, Link, LinkKind};

use crate::script::Script;
use crate::user::RETURNED;

#[derive(Default)]
struct State {
    unread: Vec<u8>,
    closed: bool,
    /// How many more bytes it takes, if that is limited.
    room: Option<usize>,
    /// The longest read, if that is limited.
    sip: Option<usize>,
}

impl State {
    /// Never [`RETURNED`], since what is put into a window may rightly be sent back.
    fn say(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes.iter().map(|&byte| byte - u8::from(byte == RETURNED)));
    }
}

#[derive(Clone)]
pub struct Wire {
    state: Arc<Mutex<State>>,
    id: LinkId,
    stripes: bool,
}

impl Wire {
    /// A stream that `stripes` carries its frames in blocks. Also gives the engine's end.
    pub fn new(id: LinkId, zero_copy_from: usize, stripes: bool) -> (Self, Box<dyn Link>) {
        let wire = Self { state: Arc::default(), id, stripes };
        (wire.clone(), Box::new(End { wire, zero_copy_from, window: Vec::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn act(&self, script: &mut Script<'_>, engine: &mut Engine) {
        let mut state = self.state();
        match script.below(30) {
            0 => state.say(script.bytes()),
            kind @ 1..=25 => {
                let frame = frame(kind as u64, script);
                if self.stripes {
                    state.say(&(frame.len() as u64 | script.word(2) << 32).to_le_bytes());
                }
                state.say(&frame);
            }
            26 => state.room = Some(script.below(128)),
            27 => state.room = None,
            28 => state.sip = Some(1 + script.below(64)),
            _ => state.closed = true,
        }
        drop(state);
        engine.handle_readable(self.id);
    }
}

/// A header of six words, and most of the time the payload that it announces.
fn frame(kind: u64, script: &mut Script<'_>) -> Vec<u8> {
    let (len, payload) = match kind {
        1 | 2 | 5 | 6 | 15 | 17 => {
            let len = script.word(40);
            (len, vec![kind as u8; len.min(40) as usize])
        }
        13 => {
            let control = script.bytes();
            (control.len() as u64, control.to_vec())
        }
        _ => (script.word(40), Vec::new()),
    };
    let first = kind | (script.below(8) as u64) << 8 | len << 24;
    let bounds = match kind {
        5 | 6 => [4, 3, 40, 2, 1],
        12 | 20 | 22 => [200, 200, 1, 1, 1],
        15 | 16 | 18 => [4, 40, 40, 3, 3],
        _ => [4, 3, 2, 2, 1],
    };
    let [a, b, c, d, e] = bounds.map(|bound| script.word(bound));
    let words = [first, a, b, c, d, e];
    [words.map(u64::to_le_bytes).as_flattened(), &payload].concat()
}

struct End {
    wire: Wire,
    zero_copy_from: usize,
    window: Vec<u8>,
}

impl Link for End {
    fn capabilities(&self) -> Capabilities {
        let (stripes, zero_copy_from) = (self.wire.stripes, self.zero_copy_from);
        Capabilities { stripes, zero_copy_from, ..Capabilities::socket(LinkKind::Tcp) }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        assert!(!body.contains(&RETURNED), "it reads a buffer that it has given back");
        let (mut state, offered) = (self.wire.state(), head.len() + body.len());
        if state.closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let len = state.room.map_or(offered, |room| room.min(offered));
        state.room = state.room.map(|room| room - len);
        Ok(len)
    }

    fn peek(&mut self, _wanted: usize) -> io::Result<&[u8]> {
        let state = self.wire.state();
        if state.closed && state.unread.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.window.clear();
        self.window.extend(state.unread.iter().take(state.sip.unwrap_or(128)));
        Ok(&self.window)
    }

    fn consume(&mut self, len: usize) {
        assert!(len <= self.window.len(), "it consumes more than it has seen");
        self.wire.state().unread.drain(..len);
    }
}
