//! The lender of a system that cannot lend pages.

use std::io;

use socket2::Socket;

#[derive(Debug, Default)]
pub struct Lender(());

impl Lender {
    pub fn is_willing(&self) -> bool {
        false
    }

    pub fn lend(&mut self, _socket: &Socket, _head: &[u8], _body: &[u8]) -> io::Result<usize> {
        Ok(0)
    }

    pub fn flush(&mut self, _socket: &Socket) -> io::Result<bool> {
        Ok(true)
    }
}
