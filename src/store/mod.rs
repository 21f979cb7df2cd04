//! Where ranks meet.
