//! Reductions and their kernels.
