//! Modules, kernels and launches.

use std::fmt;
use std::sync::Arc;

use strex_event::{Hub, release};
use strex_platform::{
    Argument, Declarations, Error, ErrorKind, Function, FunctionHandle, Grid, KernelLimits,
    ModuleHandle, Occupancy, Result, RustKernel, RustParameters, Source, StreamHandle, ThreadBlock,
    process,
};

use crate::api::arguments::ArgumentList;
use crate::api::variable::Variables;
use crate::memory::Use;
use crate::order::Kind;
use crate::profile::Task;
use crate::setup::Notice;
use crate::{Device, KernelArguments, Stream, capture, invalid};

/// Code in the driver, which is unloaded when nothing holds it.
#[derive(Debug)]
struct Loaded {
    handle: ModuleHandle,
    hub: Arc<Hub>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: a module's drop, and every graph's, hold this until their work is complete.
        release("unloading a module", || unsafe { self.hub.executor().unload_module(self.handle) });
    }
}

#[derive(Debug)]
pub(super) struct Code {
    loaded: Arc<Loaded>,
    pub(super) device: Device,
    pub(super) variables: Variables,
    /// Whether it was compiled for the sanitizer.
    is_checked: bool,
}

impl Code {
    pub(super) fn handle(&self) -> ModuleHandle {
        self.loaded.handle
    }

    /// Fails unless work on `stream` can use the module. A capture there keeps the module.
    #[inline]
    pub(super) fn admit(&self, stream: &Stream) -> Result<()> {
        if self.device != stream.device {
            let (there, here) = (self.device.name(), stream.device.name());
            return Err(invalid(format_args!(
                "it was loaded on {there}, but the stream is on another device, {here}"
            )));
        }
        capture::of(stream, |capture| capture.keep(&self.loaded));
        Ok(())
    }

    pub(super) fn lacks(&self, what: &str) -> Error {
        let platform = self.device.platform_name();
        Error::new(ErrorKind::Unsupported, format!("{platform} cannot look up {what}"))
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // Launches do not stamp their module. It waits for all of the device's work instead.
        if process::check().is_ok() {
            self.device.retire(self.device.work().all(), self.loaded.clone());
        }
    }
}

/// Kernels that are loaded on one device. It may be dropped while they run.
#[derive(Clone, Debug)]
pub struct Module(pub(super) Arc<Code>);

/// A kernel, ready for [`Stream::launch`] on its device. It keeps its module loaded.
#[derive(Clone)]
pub struct Kernel(Arc<Entry>);

struct Entry {
    name: Arc<str>,
    function: Function,
    code: Arc<Code>,
}

impl Device {
    /// Compiles and loads CUDA C++: by NVRTC, by hipRTC, or on the CPU by
    /// the system's C++ compiler. The result is cached on disk.
    ///
    /// A compile error carries the compiler's log.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &[])
    }

    /// As [`compile`](Self::compile), with compiler options such as `-DTILE=16`.
    pub fn compile_with(&self, source: &str, options: &[&str]) -> Result<Module> {
        self.compile_source(&Source::new(source).with_options(options))
    }

    /// As [`compile`](Self::compile), for a source with headers in memory or template kernels.
    pub fn compile_source(&self, source: &Source) -> Result<Module> {
        let _blocked = self.blocked("compiling kernels");
        let image = self.hub().call(|executor| match (self.sanitizer(), executor.compiler()) {
            (Some(sanitizer), _) => sanitizer.compile_checked(source),
            (None, Some(compiler)) => compiler.compile_source(source),
            (None, None) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} has no compiler", self.platform_name()),
            )),
        })?;
        // SAFETY: the device's own compiler made the image.
        let handle = self.hub().call(|executor| unsafe { executor.load_module(&image) })?;
        Ok(self.module(handle, self.is_sanitized()))
    }

    /// Loads precompiled code: PTX, a cubin, a fatbin or an AMD code object.
    ///
    /// # Safety
    ///
    /// The image is whole and well formed: drivers trust the sizes inside it.
    pub unsafe fn load(&self, image: &[u8]) -> Result<Module> {
        if self.is_sanitized() {
            let text = "the sanitizer does not check precompiled code; compile the source instead";
            Notice::Warning(text.into()).report();
        }
        let _blocked = self.blocked("loading kernels");
        // SAFETY: the caller vouches for the image.
        self.hub()
            .call(|executor| unsafe { executor.load_module(image) })
            .map(|handle| self.module(handle, false))
    }

    /// Makes a kernel of a Rust function, on the CPU or the simulator.
    ///
    /// The function runs once for each block, with a tuple of the launch's arguments, in which a
    /// buffer is a raw pointer. It must not call strex. A panic in it is a device fault.
    pub fn rust_kernel<P: RustParameters>(
        &self,
        name: &str,
        function: impl Fn(ThreadBlock, P) + Send + Sync + 'static,
    ) -> Result<Kernel> {
        if needs_drop(&function) {
            self.expect_owning_kernels();
        }
        let handle =
            self.hub().call(|executor| executor.load_rust_kernel(RustKernel::new(function)))?;
        self.module(handle, false).kernel(name)
    }

    fn module(&self, handle: ModuleHandle, is_checked: bool) -> Module {
        self.work().reap();
        Module(Arc::new(Code {
            loaded: Arc::new(Loaded { handle, hub: self.hub().clone() }),
            device: self.clone(),
            variables: Variables::new(self),
            is_checked,
        }))
    }
}

fn needs_drop<T>(_: &T) -> bool {
    std::mem::needs_drop::<T>()
}

impl Module {
    /// The kernel of that name.
    ///
    /// A C++ kernel is named with its namespaces, as in `ops::scale`. A template's instance must
    /// have been asked for with [`Source::with_kernel`].
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Code { loaded, device, .. } = &*self.0;
        // SAFETY: `loaded` keeps the module.
        let function =
            device.hub().call(|executor| unsafe { executor.function(loaded.handle, name) })?;
        Ok(Kernel(Arc::new(Entry { name: name.into(), function, code: self.0.clone() })))
    }
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The largest block that it can be launched with, and what its compiler gave it.
    pub fn limits(&self) -> Result<KernelLimits> {
        // SAFETY: the kernel keeps its module.
        self.ask(|occupancy, function| unsafe { occupancy.limits(function) })
    }

    /// Its occupancy: how many of its blocks one multiprocessor runs at once, if each has that many
    /// threads and bytes of dynamic shared memory.
    ///
    /// The answer is zero for a block that cannot be launched.
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// # let kernel = device.rust_kernel("k", |_, (_,): (u32,)| {})?;
    /// let threads = kernel.limits()?.max_threads_per_block.min(256);
    /// let blocks = kernel.blocks_per_multiprocessor(threads, 0)? * device.info().multiprocessors;
    /// let fills_the_device = strex_device::Grid::new([blocks, 1, 1], [threads, 1, 1]);
    /// # assert!(blocks > 0);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    pub fn blocks_per_multiprocessor(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let limits = self.limits()?;
        let fits = (1..=limits.max_threads_per_block).contains(&threads)
            && shared_bytes <= limits.max_dynamic_shared_bytes;
        if !fits {
            return Ok(0);
        }
        // SAFETY: the kernel keeps its module, and the block is within its limits.
        self.ask(|occupancy, function| unsafe {
            occupancy.blocks_per_multiprocessor(function, threads, shared_bytes)
        })
    }

    fn ask<T>(
        &self,
        question: impl FnOnce(&dyn Occupancy, FunctionHandle) -> Result<T>,
    ) -> Result<T> {
        let Entry { function, code, .. } = &*self.0;
        code.device.hub().call(|executor| {
            let occupancy = executor.occupancy().ok_or_else(|| code.lacks("kernels' limits"))?;
            question(occupancy, function.handle)
        })
    }

    /// Queues the kernel on a device that may have its sanitizer on.
    ///
    /// # Safety
    ///
    /// As for [`Modules::launch`](strex_platform::Modules::launch).
    #[cold]
    unsafe fn launch_watched(
        &self,
        stream: StreamHandle,
        grid: &Grid,
        arguments: &[Argument],
        describe: &dyn Fn(&mut Declarations),
    ) -> Result<()> {
        let (Code { device, is_checked, .. }, function) = (&*self.0.code, self.0.function.handle);
        // SAFETY: the caller's promise is the same, and `describe` gives the buffers of the launch.
        unsafe {
            let Some(sanitizer) = device.sanitizer().filter(|_| *is_checked) else {
                device.hub().executor().launch(stream, function, grid, arguments)?;
                return device.assume_all_written(stream, describe);
            };
            let (mut launch, checks) = (Declarations::default(), device.settings().sanitize());
            describe(&mut launch);
            sanitizer.launch_checked(stream, function, grid, arguments, launch, checks)
        }
    }

    /// Its function, for work on `stream`. A capture there keeps the module.
    #[inline]
    pub(crate) fn function_for(&self, stream: &Stream) -> Result<&Function> {
        self.0.code.admit(stream).map(|()| &self.0.function)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel {} on {}", self.name(), self.0.code.device.name())
    }
}

impl Stream {
    /// Queues a kernel, behind the work that its buffers wait for.
    ///
    /// `arguments` is a tuple of plain values, buffers to read (`&x`), buffers to write (`&mut y`)
    /// and views; see [`KernelArgument`](crate::KernelArgument). A wrong count or size is an error
    /// wherever the driver tells the kernel's signature. A grid without blocks does nothing.
    ///
    /// # Safety
    ///
    /// The arguments have the types of the kernel's parameters. The kernel has no race of its own,
    /// stays within the buffers and views that it is given, and writes only the mutable ones. In a
    /// [`capture`](Self::capture), that holds for every replay.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl KernelArguments,
    ) -> Result<()> {
        let mut list = ArgumentList::default();
        arguments.bind(&mut list);
        // SAFETY: the caller's promise is the same.
        unsafe { self.launch_list(kernel, &grid, &mut list, &|launch| arguments.describe(launch)) }
            .map_err(|error| error.context(format_args!("launching `{}`", kernel.name())))
    }

    unsafe fn launch_list<'a>(
        &'a self,
        kernel: &'a Kernel,
        grid: &Grid,
        list: &mut ArgumentList<'a>,
        describe: &dyn Fn(&mut Declarations),
    ) -> Result<()> {
        let function = kernel.function_for(self)?;
        if let Some(sizes) = &function.parameter_sizes {
            list.check_sizes(sizes)?;
        }
        self.check_reach(&list.uses)?;
        self.check_block(grid)?;
        if grid.blocks.contains(&0) {
            return self.device.hub().check();
        }
        let variables = &kernel.0.code.variables;
        let is_declared = variables.is_tracked() || capture::is_active();
        if is_declared {
            list.uses.push(variables.by_launch());
        }
        let task = |uses: &[Use<'_>]| Task::kernel(&kernel.0.name, grid, uses);
        self.submit(&mut list.uses, Kind::Compute, task, |executor, stream| {
            // SAFETY: the caller vouches for the kernel, and `submit` orders its buffers.
            unsafe {
                if self.device.is_watching() {
                    return kernel.launch_watched(stream, grid, &list.arguments, describe);
                }
                executor.launch(stream, function.handle, grid, &list.arguments)
            }
        })?;
        if !is_declared && variables.is_tracked() {
            variables.catch_up();
        }
        Ok(())
    }

    fn check_block(&self, grid: &Grid) -> Result<()> {
        let info = self.device.info();
        let threads = grid.threads.iter().fold(1u32, |threads, &side| threads.saturating_mul(side));
        if threads == 0 || threads > info.max_threads_per_block {
            let (shape, most) = (grid.threads, info.max_threads_per_block);
            return Err(invalid(format_args!(
                "a block of {shape:?} threads is not within 1 to {most}"
            )));
        }
        if grid.shared_bytes > info.max_shared_bytes {
            let (bytes, most) = (grid.shared_bytes, info.max_shared_bytes);
            return Err(invalid(format_args!(
                "{bytes} bytes of shared memory are more than a block's {most}"
            )));
        }
        Ok(())
    }
}
