//! What the stores need that differs between operating systems.

/// Unix refuses a port whose last connections still linger, unless `SO_REUSEADDR` is set. Windows
/// does not, and there the option would let two servers share a port.
pub(super) const REBINDING_NEEDS_REUSE_ADDRESS: bool = cfg!(unix);
