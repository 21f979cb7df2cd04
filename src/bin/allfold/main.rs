//! The `allfold` program.

fn main() {}
