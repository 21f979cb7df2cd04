//! Stands in for zero-copy sends on a system that has none.

use std::io;

use socket2::Socket;

use crate::RawBytes;

#[derive(Debug, Default)]
pub struct ZeroCopySender(());

impl ZeroCopySender {
    pub fn is_available(&self) -> bool {
        false
    }

    pub fn refusal(&self) -> Option<&str> {
        Some("only Linux has it")
    }

    pub fn send(&mut self, _socket: &Socket, _head: &[u8], _body: RawBytes) -> io::Result<usize> {
        Ok(0)
    }

    pub fn flush(&mut self, _socket: &Socket) -> io::Result<bool> {
        Ok(true)
    }
}
