//! GPU tensors, through NCCL.
