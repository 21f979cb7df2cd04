//! Which address to listen on, and which to publish.
