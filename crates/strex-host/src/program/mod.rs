//! Compiling kernels for the CPU and running them on the calling thread, with no device.
//!
//! This is for backends that run real kernels in their own way, as the simulator does.

mod build;
mod checked;
mod clang;
mod compiler;
mod coroutine;
mod elf;
mod events;
mod head;
mod image;
mod layout;
mod level;
mod native;
mod options;
mod source;

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

pub(crate) use checked::GAP;
pub use compiler::{compile, compile_source, target};
pub(crate) use compiler::{compile_checked, compile_for_device};
pub(crate) use coroutine::Stacks;
pub(crate) use events::{Event, Frame, Listener, Listening, Trusted};
pub(crate) use head::Head;
pub(crate) use layout::{Layout, Line};
use native::{Globals, Native};
use strex_compile::names;
use strex_platform::{Error, ErrorKind, Grid, Parameter, Result, RustKernel};

pub(crate) const MAX_THREADS: u32 = 1024;
pub(crate) const MAX_SHARED_BYTES: u32 = 256 << 10;

/// CUDA's limits, which also keep the number of blocks within a `u64`.
const MAX_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

fn scratch_error(error: std::io::Error) -> Error {
    let folder = std::env::temp_dir();
    let message =
        format!("cannot use {} for a kernel's files: {error}; set TMPDIR", folder.display());
    Error::new(ErrorKind::Driver, message)
}

/// Loaded kernels, and their variables.
#[derive(Clone, Debug)]
pub struct Program {
    kernels: Vec<Kernel>,
    globals: Option<Arc<Globals>>,
}

impl Program {
    /// Loads what [`compile`] gave, and runs none of its code. An image of another kind is an error.
    ///
    /// # Safety
    ///
    /// An image that came from [`compile`] is whole and unchanged.
    pub unsafe fn load(image: &[u8]) -> Result<Self> {
        let kernel = |code: Native| Kernel::new(code.name(), code.parameters(), Code::Native(code));
        // SAFETY: the caller vouches for the image.
        let (kernels, globals) = unsafe { native::load(image) }?;
        Ok(Self {
            kernels: kernels.into_iter().map(kernel).collect(),
            globals: Some(globals.into()),
        })
    }

    /// A program whose one kernel answers to any name.
    pub fn from_rust(kernel: RustKernel) -> Self {
        let kernel = Kernel::new("rust".into(), kernel.parameters().into(), Code::Rust(kernel));
        Self { kernels: vec![kernel], globals: None }
    }

    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.find(name).cloned()
    }

    /// The addresses of the writable global variable of that name, which last as long as the program.
    pub fn variable(&self, name: &str) -> Result<Range<u64>> {
        let find = |symbol: String| self.globals.as_ref()?.places.get(symbol.as_bytes()).cloned();
        names::variable_symbol(name).and_then(find).ok_or_else(|| names::unknown_variable(name))
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Kernel> {
        let canonical = names::canonical(name);
        let answers =
            |kernel: &&Kernel| kernel.name() == canonical || matches!(kernel.0.code, Code::Rust(_));
        self.kernels.iter().find(answers).ok_or_else(|| {
            if self.globals.as_ref().is_some_and(|globals| globals.overloaded.contains(&canonical))
            {
                return names::ambiguous(name);
            }
            let known = self.kernels.iter().map(Kernel::name).collect::<Vec<_>>();
            let message = format!("{}. Its kernels are {known:?}", names::unknown(name));
            Error::new(ErrorKind::NotFound, message)
        })
    }
}

/// A kernel, which keeps its code loaded. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    parameters: Vec<Parameter>,
    code: Code,
    cost: crate::pool::Cost,
    head: OnceLock<Head>,
}

#[derive(Debug)]
enum Code {
    Native(Native),
    Rust(RustKernel),
}

impl Kernel {
    fn new(name: String, parameters: Vec<Parameter>, code: Code) -> Self {
        Self(Arc::new(Inner {
            name,
            parameters,
            code,
            cost: Default::default(),
            head: OnceLock::new(),
        }))
    }

    /// Its name in the source, or `rust`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its signature. A pointer's constness comes from its type.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0.parameters
    }

    /// Maps the stacks that this thread needs to run such a grid, unless it has them already.
    ///
    /// This is optional. A shortage of memory is [`ErrorKind::OutOfMemory`] here, and a fault in
    /// [`run`](Self::run).
    pub fn prepare(&self, grid: &Grid) -> Result<()> {
        match self.stacks(grid) {
            0 => Ok(()),
            count => coroutine::with_stacks(count, drop),
        }
    }

    /// How many coroutine stacks a block needs.
    pub(crate) fn stacks(&self, grid: &Grid) -> usize {
        match self.0.code {
            Code::Native(_) => grid.threads.into_iter().fold(1, u32::saturating_mul) as usize,
            Code::Rust(_) => 0,
        }
    }

    /// Runs every block, in order, on this thread.
    ///
    /// A trap, a failed assertion or a panic stops it, and is [`ErrorKind::DeviceLost`].
    ///
    /// # Safety
    ///
    /// Each value is readable for its parameter's size, at any alignment, and the kernel is sound for
    /// them.
    pub unsafe fn run(&self, grid: &Grid, values: &[*const c_void]) -> Result<()> {
        let blocks = self.check(grid, values.len())?;
        // SAFETY: the launch was checked, and the caller vouches for the values.
        unsafe { self.run_blocks(grid, values, 0..blocks, Listening::default()) }
    }

    /// If it was compiled for the sanitizer, its library's layout and its parameters' C++ types.
    pub(crate) fn checked(&self) -> Option<&(Arc<Layout>, Vec<String>)> {
        match &self.0.code {
            Code::Native(code) => code.checked.as_ref(),
            Code::Rust(_) => None,
        }
    }

    /// The most threads that its `__launch_bounds__` allow. Only a kernel that was compiled for the
    /// sanitizer has any.
    pub fn launch_bounds(&self) -> Option<u32> {
        self.head().most_threads
    }

    pub(crate) fn head(&self) -> &Head {
        self.0.head.get_or_init(|| Head::of(self))
    }

    pub(crate) fn cost(&self) -> &crate::pool::Cost {
        &self.0.cost
    }

    /// Checks a launch's shape and its number of arguments, and counts its blocks.
    pub(crate) fn check(&self, grid: &Grid, arguments: usize) -> Result<u64> {
        let Grid { blocks, threads, shared_bytes, .. } = *grid;
        let [x, y, z] = threads;
        let problem = if arguments != self.parameters().len() {
            format!("it takes {} arguments, but was given {arguments}", self.parameters().len())
        } else if !(1..=MAX_THREADS).contains(&x.saturating_mul(y).saturating_mul(z)) {
            format!("a block has 1 to {MAX_THREADS} threads, not {threads:?}")
        } else if (0..3).any(|axis| blocks[axis] == 0 || blocks[axis] > MAX_BLOCKS[axis]) {
            format!("a grid has [1, 1, 1] to {MAX_BLOCKS:?} blocks, not {blocks:?}")
        } else if shared_bytes > MAX_SHARED_BYTES {
            format!("a block has at most {MAX_SHARED_BYTES} shared bytes, not {shared_bytes}")
        } else {
            return Ok(u64::from(blocks[0]) * u64::from(blocks[1]) * u64::from(blocks[2]));
        };
        Err(self.refusal(&problem))
    }

    pub(crate) fn refusal(&self, problem: &str) -> Error {
        Error::new(
            ErrorKind::InvalidArgument,
            format!("cannot launch `{}`: {problem}", self.name()),
        )
    }

    /// Runs the blocks with those numbers, counted with `x` fastest.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the blocks are among those that [`check`](Self::check) counted.
    pub(crate) unsafe fn run_blocks(
        &self,
        grid: &Grid,
        values: &[*const c_void],
        blocks: Range<u64>,
        listening: Listening<'_>,
    ) -> Result<()> {
        let outcome = match &self.0.code {
            // SAFETY: the caller's promise is the same.
            Code::Native(code) => unsafe { code.run(grid, values, blocks, listening) },
            Code::Rust(code) => catch_unwind(AssertUnwindSafe(|| {
                let (width, height) = (u64::from(grid.blocks[0]), u64::from(grid.blocks[1]));
                for block in blocks {
                    let (x, row) = (block % width, block / width);
                    let index = [x as u32, (row % height) as u32, (row / height) as u32];
                    // SAFETY: the caller vouches for the values.
                    unsafe { code.run(grid, index, values) };
                }
            }))
            .map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                let cause = format!("it panicked: {}", text.unwrap_or("(no message)"));
                // Dropping the payload can panic too, which would end the stream's thread.
                std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
                cause
            }),
        };
        outcome.map_err(|cause| {
            Error::new(ErrorKind::DeviceLost, format!("kernel `{}` faulted: {cause}", self.name()))
        })
    }
}
