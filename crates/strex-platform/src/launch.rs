//! The description of a kernel launch.

use std::ffi::c_void;

use crate::FunctionHandle;

/// The shape of a launch: its blocks, the threads in each, and their dynamic shared memory.
///
/// # Examples
///
/// Cover a vector with one thread for each element, and a matrix with tiles in shared memory:
///
/// ```
/// # use strex_platform::Grid;
/// assert_eq!(Grid::linear(1000), Grid::new([4, 1, 1], [256, 1, 1]));
///
/// let (rows, columns) = (100u32, 200u32);
/// let tiles = Grid::new([columns.div_ceil(16), rows.div_ceil(16), 1], [16, 16, 1])
///     .with_shared_bytes(16 * 16 * 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Grid {
    /// CUDA's `gridDim`.
    pub blocks: [u32; 3],
    /// CUDA's `blockDim`.
    pub threads: [u32; 3],
    /// The size of each block's `extern __shared__` array, in bytes.
    pub shared_bytes: u32,
}

impl Grid {
    /// A grid in three dimensions.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// At least `n` threads, in blocks of 256 along `x`.
    pub fn linear(n: usize) -> Self {
        // No device takes `u32::MAX` blocks, so too large a count fails at the launch.
        Self::new([u32::try_from(n.div_ceil(256)).unwrap_or(u32::MAX), 1, 1], [256, 1, 1])
    }

    /// Gives each block dynamic shared memory.
    #[must_use]
    pub const fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// One argument of a launch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Argument {
    /// Where the value is, as an entry of CUDA's `kernelParams`. It need not be aligned.
    pub value: *const c_void,
    /// The size of the value, in bytes.
    pub size: usize,
    /// For a pointer to a buffer, the bytes from there to the buffer's end, if they are known. It
    /// says nothing of reading or writing, and only a checking backend has a use for it.
    pub extent: Option<u64>,
}

impl Argument {
    /// The argument whose value is at that place.
    pub fn new(value: *const c_void, size: usize) -> Self {
        Self { value, size, extent: None }
    }

    /// The argument whose value is behind that reference, which must outlive the launch call.
    pub fn of<T>(value: &T) -> Self {
        Self::new(std::ptr::from_ref(value).cast(), size_of::<T>())
    }

    /// Says how many bytes lie behind a pointer argument.
    #[must_use]
    pub fn with_extent(self, bytes: u64) -> Self {
        Self { extent: Some(bytes), ..self }
    }
}

/// A kernel that a backend found in a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Its handle.
    pub handle: FunctionHandle,
    /// The size of each parameter, if the driver tells. The safe API checks launches against them.
    pub parameter_sizes: Option<Vec<usize>>,
}

impl Function {
    /// Describes a kernel.
    pub fn new(handle: FunctionHandle, parameter_sizes: Option<Vec<usize>>) -> Self {
        Self { handle, parameter_sizes }
    }
}

/// The largest block that a kernel can be launched with, and what its compiler gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelLimits {
    /// The most threads in a block. Registers or `__launch_bounds__` can put it below the device's.
    pub max_threads_per_block: u32,
    /// The most dynamic shared memory for a block, in bytes.
    pub max_dynamic_shared_bytes: u32,
    /// The size of the kernel's own `__shared__` variables, if the backend knows it.
    pub static_shared_bytes: Option<u32>,
    /// The registers of each thread, if the backend knows them.
    pub registers: Option<u32>,
    /// The local memory of each thread, where registers spill, if the backend knows it.
    pub local_bytes: Option<u32>,
}

impl KernelLimits {
    /// Limits with nothing else known.
    pub fn new(max_threads_per_block: u32, max_dynamic_shared_bytes: u32) -> Self {
        Self {
            max_threads_per_block,
            max_dynamic_shared_bytes,
            static_shared_bytes: None,
            registers: None,
            local_bytes: None,
        }
    }
}
