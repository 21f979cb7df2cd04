//! The job secret and TLS.
