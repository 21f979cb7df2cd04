//! Borrowed elements.
