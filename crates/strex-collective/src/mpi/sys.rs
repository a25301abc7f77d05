//! The MPI calls that the engine makes, in the two binary interfaces that implementations have.
//!
//! In Open MPI a handle is a pointer, and a constant is the address of a symbol. In MPICH and the
//! libraries that follow it, such as Intel's, both are integers. `tests/libraries.rs` checks the
//! declarations against both headers.

use std::ffi::{c_int, c_void};

pub(crate) const OPEN_MPI_FILES: &[&str] = &["libmpi.so.40"];
pub(crate) const MPICH_FILES: &[&str] = &["libmpi.so.12", "libmpich.so.12"];

/// Combines the first array into the second. The others point to their length and their type.
pub(crate) type Function = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_int, *mut c_void);

macro_rules! interface {
    ($module:ident, $handle:ty) => {
        pub(crate) mod $module {
            use super::{Function, c_int, c_void};

            type Comm = $handle;
            type Datatype = $handle;
            type Errhandler = $handle;
            type Op = $handle;
            type Request = $handle;
            type Status = c_void;

            strex_driver::symbols! {
                pub(crate) struct Calls {
                    fn MPI_Initialized(is_started: *mut c_int);
                    fn MPI_Finalized(is_ended: *mut c_int);
                    fn MPI_Init_thread(
                        count: *mut c_int, arguments: *mut *mut *mut u8, wanted: c_int, level: *mut c_int
                    );
                    fn MPI_Query_thread(level: *mut c_int);
                    fn MPI_Finalize();
                    fn MPI_Error_string(status: c_int, text: *mut u8, len: *mut c_int);
                    fn MPI_Comm_rank(comm: Comm, rank: *mut c_int);
                    fn MPI_Comm_size(comm: Comm, size: *mut c_int);
                    fn MPI_Comm_idup(comm: Comm, copy: *mut Comm, request: *mut Request);
                    fn MPI_Comm_set_errhandler(comm: Comm, handler: Errhandler);
                    fn MPI_Comm_free(comm: *mut Comm);
                    fn MPI_Op_create(function: Function, commutes: c_int, op: *mut Op);
                    fn MPI_Test(request: *mut Request, is_done: *mut c_int, status: *mut Status);
                    fn MPI_Iallreduce(
                        input: *const c_void, output: *mut c_void, count: c_int, of: Datatype, op: Op,
                        comm: Comm, request: *mut Request
                    );
                    fn MPI_Ireduce_scatter_block(
                        input: *const c_void, output: *mut c_void, count: c_int, of: Datatype, op: Op,
                        comm: Comm, request: *mut Request
                    );
                    fn MPI_Iallgather(
                        input: *const c_void, count: c_int, of: Datatype,
                        output: *mut c_void, output_count: c_int, output_of: Datatype,
                        comm: Comm, request: *mut Request
                    );
                    fn MPI_Ibcast(
                        data: *mut c_void, count: c_int, of: Datatype, root: c_int,
                        comm: Comm, request: *mut Request
                    );
                    fn MPI_Isend(
                        input: *const c_void, count: c_int, of: Datatype, to: c_int, tag: c_int,
                        comm: Comm, request: *mut Request
                    );
                    fn MPI_Irecv(
                        output: *mut c_void, count: c_int, of: Datatype, from: c_int, tag: c_int,
                        comm: Comm, request: *mut Request
                    );
                }
            }
        }
    };
}

interface!(open_mpi, usize);
interface!(mpich, c_int);

strex_driver::constants! {
    pub(crate) const CONSTANTS;
    MPI_THREAD_SERIALIZED: c_int = 2;
    MPI_THREAD_MULTIPLE: c_int = 3;
}

/// More than either header's `MPI_MAX_ERROR_STRING`.
pub(crate) const LONGEST_ERROR: usize = 2048;

/// The predefined handles: each one's name, Open MPI's symbol and MPICH's value.
pub(crate) const HANDLES: [(&str, &str, c_int); 6] = [
    ("MPI_COMM_WORLD", "ompi_mpi_comm_world", 0x4400_0000),
    ("MPI_ERRORS_RETURN", "ompi_mpi_errors_return", 0x5400_0001),
    ("MPI_UINT8_T", "ompi_mpi_uint8_t", 0x4c00_013b),
    ("MPI_UINT16_T", "ompi_mpi_uint16_t", 0x4c00_023c),
    ("MPI_UINT32_T", "ompi_mpi_uint32_t", 0x4c00_043d),
    ("MPI_UINT64_T", "ompi_mpi_uint64_t", 0x4c00_083e),
];

/// The special addresses: each one's name, and its value in Open MPI and in MPICH.
pub(crate) const ADDRESSES: [(&str, isize, isize); 2] =
    [("MPI_IN_PLACE", 1, -1), ("MPI_STATUS_IGNORE", 0, 1)];
