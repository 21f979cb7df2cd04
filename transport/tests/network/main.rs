//! Connectors and their links, over real sockets.

mod dialling;
mod links;
// Windows has no fork, SIGPIPE, SIGSTOP or descriptor limit.
#[cfg(unix)]
mod processes;
// The model of a device signals through a Unix socket.
#[cfg(unix)]
mod rdma;
mod rig;
mod security;
mod strays;
// Only Linux has network namespaces.
#[cfg(target_os = "linux")]
mod vanishing;
