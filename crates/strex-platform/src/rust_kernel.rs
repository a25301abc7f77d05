//! Rust functions as kernels, for backends whose device memory is the host's.

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Grid;

/// What a kernel's signature says of one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// A value of this many bytes.
    Value(usize),
    /// A pointer to constant memory, which the kernel only reads.
    ConstPointer,
    /// A pointer to memory that the kernel may write.
    MutPointer,
}

impl Parameter {
    /// The size of its argument, in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Value(size) => size,
            Self::ConstPointer | Self::MutPointer => size_of::<u64>(),
        }
    }
}

/// The block that one call of a Rust kernel stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadBlock {
    /// CUDA's `blockIdx`.
    pub index: [u32; 3],
    /// The shape of the launch.
    pub grid: Grid,
}

impl ThreadBlock {
    /// The elements below `n` that this block covers in a one-dimensional grid.
    pub fn range(&self, n: usize) -> Range<usize> {
        let (index, width) = (self.index[0] as usize, self.grid.threads[0] as usize);
        (index * width).min(n)..((index + 1) * width).min(n)
    }
}

/// A type that a Rust kernel can take: a number or a raw pointer, or a struct of them.
///
/// # Safety
///
/// `PARAMETER` has the type's size, and every bit pattern is a valid value.
pub unsafe trait RustParameter: Copy + 'static {
    /// What it is to a backend.
    const PARAMETER: Parameter = Parameter::Value(size_of::<Self>());
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        // SAFETY: the default has the type's size, and any bits are a number.
        unsafe impl RustParameter for $number {}
    )*};
}
numbers!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64);

const _: () = assert!(size_of::<usize>() == size_of::<u64>(), "strex needs a 64-bit target");

// SAFETY: a thin pointer has eight bytes, and any bits are a raw pointer.
unsafe impl<T: 'static> RustParameter for *const T {
    const PARAMETER: Parameter = Parameter::ConstPointer;
}

// SAFETY: as for `*const T`.
unsafe impl<T: 'static> RustParameter for *mut T {
    const PARAMETER: Parameter = Parameter::MutPointer;
}

mod sealed {
    use super::{Parameter, c_void};

    pub trait Tuple {
        const PARAMETERS: &[Parameter];

        /// # Safety
        ///
        /// There is one readable value of the right size for each parameter.
        unsafe fn read(values: &[*const c_void]) -> Self;
    }
}

/// A tuple of up to twelve [`RustParameter`]s.
pub trait RustParameters: sealed::Tuple {}

macro_rules! tuples {
    () => {
        impl RustParameters for () {}
        impl sealed::Tuple for () {
            const PARAMETERS: &[Parameter] = &[];
            unsafe fn read(_: &[*const c_void]) {}
        }
    };
    ($head:ident $($tail:ident)*) => {
        impl<$head: RustParameter, $($tail: RustParameter),*> RustParameters for ($head, $($tail),*) {}
        impl<$head: RustParameter, $($tail: RustParameter),*> sealed::Tuple for ($head, $($tail),*) {
            const PARAMETERS: &[Parameter] = &[$head::PARAMETER, $($tail::PARAMETER),*];

            unsafe fn read(values: &[*const c_void]) -> Self {
                #[allow(non_snake_case)]
                let &[$head, $($tail),*] = values else { panic!("the launch has the wrong number of arguments") };
                // SAFETY: the caller gives values of the right sizes, and any bits are valid.
                unsafe { ($head.cast::<$head>().read_unaligned(), $($tail.cast::<$tail>().read_unaligned()),*) }
            }
        }
        tuples!($($tail)*);
    };
}
tuples!(A B C D E F G H I J K L);

type Body = dyn Fn(ThreadBlock, &[*const c_void]) + Send + Sync;

/// A Rust function that runs as a kernel: once for each block, on any thread.
///
/// A panic in it is a device fault.
#[derive(Clone)]
pub struct RustKernel {
    parameters: &'static [Parameter],
    body: Arc<Body>,
}

impl RustKernel {
    /// Wraps a function of a block and a tuple of arguments.
    pub fn new<P: RustParameters>(
        function: impl Fn(ThreadBlock, P) + Send + Sync + 'static,
    ) -> Self {
        // SAFETY: only `run` calls the body, and its caller vouches for the values.
        let body =
            move |block, values: &[*const c_void]| function(block, unsafe { P::read(values) });
        Self { parameters: P::PARAMETERS, body: Arc::new(body) }
    }

    /// Its signature.
    pub fn parameters(&self) -> &[Parameter] {
        self.parameters
    }

    /// Runs the block with that index.
    ///
    /// # Safety
    ///
    /// There is one readable value of the right size for each parameter.
    pub unsafe fn run(&self, grid: &Grid, index: [u32; 3], values: &[*const c_void]) {
        (self.body)(ThreadBlock { index, grid: *grid }, values);
    }
}

impl fmt::Debug for RustKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RustKernel").field(&self.parameters).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Argument;

    #[test]
    fn a_function_gets_its_block_and_typed_arguments() {
        let kernel = RustKernel::new(|block, (value, out, n): (u8, *mut u8, usize)| {
            // SAFETY: `out` has `n` bytes.
            block.range(n).for_each(|i| unsafe { *out.add(i) = value });
        });
        assert_eq!(
            kernel.parameters(),
            [Parameter::Value(1), Parameter::MutPointer, Parameter::Value(8)]
        );
        let mut out = [0u8; 300];
        let (pointer, n) = (out.as_mut_ptr(), 290usize);
        let values =
            [Argument::of(&7u8).value, Argument::of(&pointer).value, Argument::of(&n).value];
        // SAFETY: the values match the parameters.
        unsafe { kernel.run(&Grid::linear(n), [1, 0, 0], &values) };
        assert!(
            out.iter().enumerate().all(|(i, &x)| x == if (256..290).contains(&i) { 7 } else { 0 })
        );
    }
}
