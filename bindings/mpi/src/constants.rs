//! MPI's constants, with MPICH's values. Those of datatypes are in `datatype/predefined.rs`.
//!
//! A program has MPICH's compiled in. MPItrampoline reads each from a variable when it loads us.

#![allow(dead_code, reason = "many are only exported")]

use std::ffi::c_int;

/// The number by which a program knows an object.
pub type Handle = u32;

/// Exports a variable that MPItrampoline or a program reads.
macro_rules! variable {
    ($name:expr, $type:ty, $value:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            static VARIABLE: $type = $value;
        };
    };
}

pub(crate) use variable;

macro_rules! constants {
    ($type:ty as $exported:ty; $($name:ident = $value:expr,)*) => {$(
        pub const $name: $type = $value;
        variable!(concat!("MPIABI_", stringify!($name)), $exported, $name as _);
    )*};
}

/// Error classes are constants whose names are also needed as text.
macro_rules! classes {
    ($($name:ident = $value:expr,)*) => {
        constants! { c_int as c_int; $($name = $value,)* }

        pub const CLASS_NAMES: &[(c_int, &str)] = &[$(($name, concat!("MPI_", stringify!($name)))),*];
    };
}

classes! {
    SUCCESS = 0, ERR_BUFFER = 1, ERR_COUNT = 2, ERR_TYPE = 3, ERR_TAG = 4, ERR_COMM = 5,
    ERR_RANK = 6, ERR_ROOT = 7, ERR_GROUP = 8, ERR_OP = 9, ERR_TOPOLOGY = 10, ERR_DIMS = 11,
    ERR_ARG = 12, ERR_UNKNOWN = 13, ERR_TRUNCATE = 14, ERR_OTHER = 15, ERR_INTERN = 16,
    ERR_IN_STATUS = 17, ERR_PENDING = 18, ERR_REQUEST = 19, ERR_ACCESS = 20, ERR_AMODE = 21,
    ERR_BAD_FILE = 22, ERR_CONVERSION = 23, ERR_DUP_DATAREP = 24, ERR_FILE_EXISTS = 25,
    ERR_FILE_IN_USE = 26, ERR_FILE = 27, ERR_INFO = 28, ERR_INFO_KEY = 29, ERR_INFO_VALUE = 30,
    ERR_INFO_NOKEY = 31, ERR_IO = 32, ERR_NAME = 33, ERR_NO_MEM = 34, ERR_NOT_SAME = 35,
    ERR_NO_SPACE = 36, ERR_NO_SUCH_FILE = 37, ERR_PORT = 38, ERR_QUOTA = 39, ERR_READ_ONLY = 40,
    ERR_SERVICE = 41, ERR_SPAWN = 42, ERR_UNSUPPORTED_DATAREP = 43, ERR_UNSUPPORTED_OPERATION = 44,
    ERR_WIN = 45, ERR_BASE = 46, ERR_LOCKTYPE = 47, ERR_KEYVAL = 48, ERR_RMA_CONFLICT = 49,
    ERR_RMA_SYNC = 50, ERR_SIZE = 51, ERR_DISP = 52, ERR_ASSERT = 53, ERR_RMA_RANGE = 55,
    ERR_RMA_ATTACH = 56, ERR_RMA_SHARED = 57, ERR_RMA_FLAVOR = 58, ERR_SESSION = 75,
    ERR_PROC_ABORTED = 76, ERR_VALUE_TOO_LARGE = 77, ERR_ERRHANDLER = 80, ERR_ABI = 81,
    ERR_LASTCODE = 0x3fff_ffff,
}

constants! {
    c_int as c_int;
    // Messages
    PROC_NULL = -1, ANY_SOURCE = -2, ROOT = -3, ANY_TAG = -1, UNDEFINED = -32766,
    BSEND_OVERHEAD = 96,
    // Communicators
    IDENT = 0, CONGRUENT = 1, SIMILAR = 2, UNEQUAL = 3, GRAPH = 1, CART = 2, DIST_GRAPH = 3,
    COMM_TYPE_SHARED = 1,
    // Attributes
    KEYVAL_INVALID = 0x2400_0000, TAG_UB = 0x6440_0001, HOST = 0x6440_0003, IO = 0x6440_0005,
    WTIME_IS_GLOBAL = 0x6440_0007, UNIVERSE_SIZE = 0x6440_0009, LASTUSEDCODE = 0x6440_000b,
    APPNUM = 0x6440_000d,
    // Datatypes
    COMBINER_NAMED = 1, COMBINER_DUP = 2, COMBINER_CONTIGUOUS = 3, COMBINER_VECTOR = 4,
    COMBINER_HVECTOR = 6, COMBINER_INDEXED = 7, COMBINER_HINDEXED = 9, COMBINER_INDEXED_BLOCK = 10,
    COMBINER_STRUCT = 12, COMBINER_SUBARRAY = 13, COMBINER_DARRAY = 14, COMBINER_F90_REAL = 15,
    COMBINER_F90_COMPLEX = 16, COMBINER_F90_INTEGER = 17, COMBINER_RESIZED = 18,
    COMBINER_HINDEXED_BLOCK = 19, TYPECLASS_REAL = 1, TYPECLASS_INTEGER = 2, TYPECLASS_COMPLEX = 3,
    ORDER_C = 56, ORDER_FORTRAN = 57, DISTRIBUTE_DFLT_DARG = -49767, DISTRIBUTE_BLOCK = 121,
    DISTRIBUTE_CYCLIC = 122, DISTRIBUTE_NONE = 123,
    // Threads
    THREAD_SINGLE = 0, THREAD_FUNNELED = 1, THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3,
    // Files and windows
    MODE_CREATE = 1, MODE_RDONLY = 2, MODE_WRONLY = 4, MODE_RDWR = 8, MODE_DELETE_ON_CLOSE = 16,
    MODE_UNIQUE_OPEN = 32, MODE_EXCL = 64, MODE_APPEND = 128, MODE_SEQUENTIAL = 256,
    MODE_NOCHECK = 1024, MODE_NOSTORE = 2048, MODE_NOPUT = 4096, MODE_NOPRECEDE = 8192,
    MODE_NOSUCCEED = 16384, SEEK_SET = 600, SEEK_CUR = 602, SEEK_END = 604, LOCK_EXCLUSIVE = 234,
    LOCK_SHARED = 235, WIN_BASE = 0x6600_0001, WIN_SIZE = 0x6600_0003, WIN_DISP_UNIT = 0x6600_0005,
    WIN_CREATE_FLAVOR = 0x6600_0007, WIN_MODEL = 0x6600_0009, WIN_FLAVOR_CREATE = 1,
    WIN_FLAVOR_ALLOCATE = 2, WIN_FLAVOR_DYNAMIC = 3, WIN_FLAVOR_SHARED = 4, WIN_SEPARATE = 1,
    WIN_UNIFIED = 2,
}

constants! {
    usize as c_int;
    // The sizes of texts, with their final zero
    MAX_PROCESSOR_NAME = 128, MAX_LIBRARY_VERSION_STRING = 8192, MAX_ERROR_STRING = 512,
    MAX_OBJECT_NAME = 128, MAX_INFO_KEY = 255, MAX_INFO_VAL = 1024,
}

constants! {
    Handle as usize;
    // Objects
    COMM_NULL = 0x0400_0000, COMM_WORLD = 0x4400_0000, COMM_SELF = 0x4400_0001,
    GROUP_NULL = 0x0800_0000, GROUP_EMPTY = 0x4800_0000, DATATYPE_NULL = 0x0c00_0000,
    REQUEST_NULL = 0x2c00_0000, MESSAGE_NULL = 0x2c00_0000, MESSAGE_NO_PROC = 0x6c00_0000,
    INFO_NULL = 0x1c00_0000, INFO_ENV = 0x5c00_0001, WIN_NULL = 0x2000_0000, FILE_NULL = 0,
    ERRHANDLER_NULL = 0x1400_0000, ERRORS_ARE_FATAL = 0x5400_0000, ERRORS_RETURN = 0x5400_0001,
    ERRORS_ABORT = 0x5400_0003,
    // Operations
    OP_NULL = 0x1800_0000, MAX = 0x5800_0001, MIN = 0x5800_0002, SUM = 0x5800_0003,
    PROD = 0x5800_0004, LAND = 0x5800_0005, BAND = 0x5800_0006, LOR = 0x5800_0007,
    BOR = 0x5800_0008, LXOR = 0x5800_0009, BXOR = 0x5800_000a, MINLOC = 0x5800_000b,
    MAXLOC = 0x5800_000c, REPLACE = 0x5800_000d, NO_OP = 0x5800_000e,
}

constants! {
    usize as usize;
    // Addresses with a meaning of their own
    BOTTOM = 0, IN_PLACE = usize::MAX, STATUS_IGNORE = 1, STATUSES_IGNORE = 1, ERRCODES_IGNORE = 0,
    ARGV_NULL = 0, ARGVS_NULL = 0, F_STATUS_IGNORE = 1, F_STATUSES_IGNORE = 1, UNWEIGHTED = 4,
    WEIGHTS_EMPTY = 8,
    // Callbacks that do nothing
    NULL_COPY_FN = 0, NULL_DELETE_FN = 0, COMM_NULL_COPY_FN = 0, COMM_NULL_DELETE_FN = 0,
    TYPE_NULL_COPY_FN = 0, TYPE_NULL_DELETE_FN = 0, WIN_NULL_COPY_FN = 0, WIN_NULL_DELETE_FN = 0,
    CONVERSION_FN_NULL = 0,
}

constants! { i64 as i64; DISPLACEMENT_CURRENT = -54278278, }

// These four are variables in MPICH too.
variable!("MPI_UNWEIGHTED", usize, UNWEIGHTED);
variable!("MPI_WEIGHTS_EMPTY", usize, WEIGHTS_EMPTY);
variable!("MPI_F_STATUS_IGNORE", usize, F_STATUS_IGNORE);
variable!("MPI_F_STATUSES_IGNORE", usize, F_STATUSES_IGNORE);

// The versions of MPItrampoline's ABI that we follow.
variable!("mpiabi_version_major", c_int, 2);
variable!("mpiabi_version_minor", c_int, 9);
variable!("mpiabi_version_patch", c_int, 0);
variable!("mpiwrapper_version_major", c_int, 2);
variable!("mpiwrapper_version_minor", c_int, 10);
variable!("mpiwrapper_version_patch", c_int, 0);
