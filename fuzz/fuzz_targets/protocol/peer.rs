//! A stream whose other end is the fuzzer.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use allfold_transport::engine::{Engine, StreamId};
use allfold_transport::link::{Link, LinkKind};

use crate::script::Script;
use crate::user::RETURNED;

#[derive(Default)]
struct State {
    id: Option<StreamId>,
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

#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<State>>);

impl Wire {
    pub fn new(lends: bool, attach: impl FnOnce(Box<dyn Link>) -> Option<StreamId>) -> Self {
        let wire = Self::default();
        let id = attach(Box::new(End { wire: wire.clone(), lends, window: Vec::new() }));
        wire.state().id = id;
        wire
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn act(&self, script: &mut Script<'_>, engine: &mut Engine) {
        let mut state = self.state();
        match script.below(25) {
            0 => state.say(script.bytes()),
            kind @ 1..=20 => state.say(&frame(kind as u64, script)),
            21 => state.room = Some(script.below(128)),
            22 => state.room = None,
            23 => state.sip = Some(1 + script.below(64)),
            _ => state.closed = true,
        }
        let id = state.id.expect("it was attached");
        drop(state);
        engine.handle_readable(id);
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
            let signal = script.bytes();
            (signal.len() as u64, signal.to_vec())
        }
        _ => (script.word(40), Vec::new()),
    };
    let first = kind | (script.below(8) as u64) << 8 | len << 24;
    let bounds = match kind {
        5 | 6 => [4, 3, 40, 2, 1],
        15 | 16 | 18 => [4, 40, 40, 3, 3],
        _ => [4, 3, 2, 2, 1],
    };
    let [a, b, c, d, e] = bounds.map(|bound| script.word(bound));
    let words = [first, a, b, c, d, e];
    [words.map(u64::to_le_bytes).as_flattened(), &payload].concat()
}

struct End {
    wire: Wire,
    lends: bool,
    window: Vec<u8>,
}

impl Link for End {
    fn kind(&self) -> LinkKind {
        LinkKind::Tcp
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

    fn lends(&self, len: usize) -> bool {
        self.lends && len >= 16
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
