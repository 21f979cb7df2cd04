//! What differs between operating systems.

#[cfg(target_os = "linux")]
mod linux;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

#[cfg(target_os = "linux")]
pub use linux::*;
pub use os::*;

/// Whether a socket that is bound but does not listen lets a server bind its port.
pub const CAN_RESERVE_A_PORT: bool = cfg!(target_os = "linux");
