#![doc = include_str!("../../README.md")]
#![doc = include_str!("../../docs/guide.md")]
#![doc = include_str!("../../docs/gloo.md")]
#![doc = include_str!("../../docs/recipes.md")]
