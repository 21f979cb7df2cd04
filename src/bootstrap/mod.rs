//! From a launcher and a store to a roster.
