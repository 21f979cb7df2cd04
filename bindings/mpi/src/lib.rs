//! An MPI library over allfold. It exports each function as `MPI_Name` and `PMPI_Name` with MPICH's
//! ABI, and as `MPIABI_Name` with MPItrampoline's.
//!
//! It has no Rust interface. See docs/mpi.md.
//!
//! Each module imports only those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `constants`, `error`, `handle` | MPI's numbers, error codes, and the objects behind handles |
//! | `long_double` | arithmetic that Rust lacks |
//! | `abi` | the pointers that C passes, in either ABI |
//! | `attribute`, `datatype`, `group`, `handler`, `topology`, `comm` | MPI's objects |
//! | `buffer` | a caller's typed memory as one run of bytes |
//! | `reduce` | MPI's operations as allfold's reductions |
//! | `message`, `collective` | one call, described once for its blocking and other forms |
//! | `request` | calls that have started |
//! | `world`, `raise` | the start and the end of the job, and what becomes of an error |
//! | `functions` | the exported functions |

mod abi;
mod attribute;
mod buffer;
mod collective;
mod comm;
mod constants;
mod datatype;
mod error;
mod functions;
mod group;
mod handle;
mod handler;
mod long_double;
mod message;
mod raise;
mod reduce;
mod request;
mod topology;
mod world;
