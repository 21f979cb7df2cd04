//! Stands in for what only Linux has.

use std::io;

use socket2::Socket;

use super::LocalStream;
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

pub const READS_OTHER_PROCESSES: bool = false;

pub fn read_process(_pid: u32, _parts: [(u64, &mut [u8]); 2]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn affinity() -> Option<Vec<usize>> {
    None
}

pub fn cpu_quota() -> Option<usize> {
    None
}

pub fn preemptions() -> Option<u64> {
    None
}

pub fn serve_locally(_answer: impl Fn(LocalStream) + Send + Sync + 'static) -> io::Result<()> {
    Ok(())
}

pub fn local_servers() -> io::Result<Vec<String>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "that works only on Linux"))
}

pub fn dial_locally(_name: &str) -> io::Result<LocalStream> {
    Err(io::ErrorKind::Unsupported.into())
}
