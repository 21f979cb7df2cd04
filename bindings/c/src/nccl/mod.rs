//! Collectives on GPU memory. Every build exports these functions, so that one header and one ABI
//! serve for all.

#![cfg_attr(not(feature = "nccl"), allow(unused))]

/// The body, or else the error of a build that lacks the feature.
macro_rules! built_in {
    ($($body:tt)*) => {{
        #[cfg(feature = "nccl")]
        let result = { $($body)* };
        #[cfg(not(feature = "nccl"))]
        let result = Err($crate::status::Failure::not_built_in("nccl"));
        result
    }};
}

#[cfg(feature = "nccl")]
mod call;
mod communicator;
mod operations;
mod window;
