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

/// The driver's handle to a module. Dropping this unloads the module.
#[derive(Debug)]
struct DriverModule {
    handle: ModuleHandle,
    hub: Arc<Hub>,
}

impl Drop for DriverModule {
    fn drop(&mut self) {
        // SAFETY: a module's drop, and every graph's, hold this until their work is complete.
        release("unloading a module", || unsafe { self.hub.executor().unload_module(self.handle) });
    }
}

/// What a [`Module`], its kernels and its variables share.
#[derive(Debug)]
pub(super) struct LoadedModule {
    loaded: Arc<DriverModule>,
    pub(super) device: Device,
    pub(super) variables: Variables,
    /// Whether it was compiled for the sanitizer.
    is_checked: bool,
}

impl LoadedModule {
    pub(super) fn handle(&self) -> ModuleHandle {
        self.loaded.handle
    }

    /// Fails unless the module is on the stream's device. If the stream is being captured, the
    /// graph keeps the module loaded.
    #[inline]
    pub(super) fn prepare_use_on(&self, stream: &Stream) -> Result<()> {
        stream.check_device("it was loaded", &self.device)?;
        capture::of(stream, |capture| capture.keep(&self.loaded));
        Ok(())
    }

    pub(super) fn cannot_look_up(&self, what: &str) -> Error {
        let platform = self.device.platform_name();
        Error::new(ErrorKind::Unsupported, format!("{platform} cannot look up {what}"))
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // Nothing records which work uses a module, so it is unloaded once all the work that is now
        // queued on the device is complete.
        if process::check().is_ok() {
            self.device.retire(self.device.timelines().all(), self.loaded.clone());
        }
    }
}

/// Compiled code that is loaded on one device, like a `CUmodule`.
///
/// Get one from [`Device::compile`] or [`Device::load`], and look up its [kernels](Self::kernel)
/// and [variables](Self::variable) by name. It may be dropped while its kernels run.
#[derive(Clone, Debug)]
pub struct Module(pub(super) Arc<LoadedModule>);

/// A function that runs on a device, like a `CUfunction`. Pass it to [`Stream::launch`].
///
/// Get one from [`Module::kernel`] or [`Device::rust_kernel`]. It keeps its module loaded, and
/// clones are cheap.
#[derive(Clone)]
pub struct Kernel(Arc<LoadedKernel>);

struct LoadedKernel {
    name: Arc<str>,
    function: Function,
    code: Arc<LoadedModule>,
}

impl Device {
    /// Compiles CUDA C++ and loads it. The result is cached on disk.
    ///
    /// The compiler is NVRTC or hipRTC on a GPU, and the system's C++ compiler on the CPU and the
    /// simulator.
    ///
    /// # Examples
    ///
    /// Compile a kernel that scales a vector, and run it:
    ///
    /// ```
    /// use strex_device::Grid;
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    ///
    /// let module = device.compile(
    ///     r#"extern "C" __global__ void scale(float* x, float a, size_t n) {
    ///         size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    ///         if (i < n) x[i] *= a;
    ///     }"#,
    /// )?;
    /// let (scale, stream) = (module.kernel("scale")?, device.stream());
    /// let mut x = stream.upload(&[1.0f32, 2.0])?;
    /// let n = x.len();
    /// // SAFETY: the arguments match the kernel, which stays within `n` elements.
    /// unsafe { stream.launch(&scale, Grid::linear(n), (&mut x, 3.0f32, n)) }?;
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
    /// # assert_eq!(module.kernel("shift").unwrap_err().kind(), strex_device::ErrorKind::NotFound);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Compile`] if the source does not compile. The message holds the compiler's
    ///   log.
    /// - [`ErrorKind::Unsupported`] if no compiler is installed and there is no precompiled copy,
    ///   or if the compiler does not know this card.
    /// - [`ErrorKind::BrokenDriver`] if the compiler is installed but cannot be used.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &[])
    }

    /// As [`compile`](Self::compile), with compiler options such as `-DTILE=16`.
    pub fn compile_with(&self, source: &str, options: &[&str]) -> Result<Module> {
        self.compile_source(&Source::new(source).with_options(options))
    }

    /// As [`compile`](Self::compile), for a source with headers in memory or template kernels.
    ///
    /// # Errors
    ///
    /// As for `compile`. Also [`ErrorKind::InvalidArgument`] if a header or a kernel has a
    /// malformed name.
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
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the driver rejects the image, such as one for another
    /// architecture.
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
    ///
    /// # Examples
    ///
    /// Stand in for a GPU kernel in a test, with no C++ compiler:
    ///
    /// ```
    /// use strex_device::Grid;
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    ///
    /// let relu = device.rust_kernel("relu", |block, (x, n): (*mut f32, usize)| {
    ///     for i in block.range(n) {
    ///         // SAFETY: `x` has `n` elements, and each block has a range of its own.
    ///         unsafe { *x.add(i) = (*x.add(i)).max(0.0) };
    ///     }
    /// })?;
    /// let stream = device.stream();
    /// let mut x = stream.upload(&[-1.0f32, 2.0])?;
    /// // SAFETY: the arguments match the kernel.
    /// unsafe { stream.launch(&relu, Grid::linear(2), (&mut x, 2usize)) }?;
    /// assert_eq!(stream.download(&x)?, [0.0, 2.0]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] on a real GPU.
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
        self.timelines().sweep_if_due();
        Module(Arc::new(LoadedModule {
            loaded: Arc::new(DriverModule { handle, hub: self.hub().clone() }),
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
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the module has no such kernel.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let LoadedModule { loaded, device, .. } = &*self.0;
        // SAFETY: `loaded` keeps the module.
        let function =
            device.hub().call(|executor| unsafe { executor.function(loaded.handle, name) })?;
        Ok(Kernel(Arc::new(LoadedKernel { name: name.into(), function, code: self.0.clone() })))
    }
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The largest block that it can be launched with, and the registers and memory that it uses.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the backend cannot tell.
    pub fn limits(&self) -> Result<KernelLimits> {
        // SAFETY: the kernel keeps its module.
        self.query_occupancy(|occupancy, function| unsafe { occupancy.limits(function) })
    }

    /// Its occupancy: how many of its blocks one multiprocessor runs at once, if each has that many
    /// threads and bytes of dynamic shared memory.
    ///
    /// The answer is zero for a block that cannot be launched. The call fails as
    /// [`limits`](Self::limits) does.
    ///
    /// # Examples
    ///
    /// Choose a grid that just fills the device:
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
        self.query_occupancy(|occupancy, function| unsafe {
            occupancy.blocks_per_multiprocessor(function, threads, shared_bytes)
        })
    }

    fn query_occupancy<T>(
        &self,
        question: impl FnOnce(&dyn Occupancy, FunctionHandle) -> Result<T>,
    ) -> Result<T> {
        let LoadedKernel { function, code, .. } = &*self.0;
        code.device.hub().call(|executor| {
            let occupancy =
                executor.occupancy().ok_or_else(|| code.cannot_look_up("kernels' limits"))?;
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
        let (LoadedModule { device, is_checked, .. }, function) =
            (&*self.0.code, self.0.function.handle);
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

    /// The driver's function, once [`LoadedModule::prepare_use_on`] has accepted the stream.
    #[inline]
    pub(crate) fn function_for(&self, stream: &Stream) -> Result<&Function> {
        self.0.code.prepare_use_on(stream).map(|()| &self.0.function)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel {} on {}", self.name(), self.0.code.device.name())
    }
}

impl Stream {
    /// Queues a kernel. It runs after the earlier work on its buffers, whichever stream has that
    /// work.
    ///
    /// `arguments` is a tuple of plain values, buffers to read (`&x`), buffers to write (`&mut y`)
    /// and views. [`KernelArgument`](crate::KernelArgument) lists them all. A grid without blocks
    /// does nothing.
    ///
    /// # Examples
    ///
    /// Add one vector to another:
    ///
    /// ```
    /// use strex_device::{ErrorKind, Grid};
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// # let add = device.rust_kernel("add", |block, (y, x, n): (*mut f32, *const f32, usize)| {
    /// #     block.range(n).for_each(|i| unsafe { *y.add(i) += *x.add(i) })
    /// # })?;
    /// # let stream = device.stream();
    ///
    /// let (x, mut y) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[10.0f32, 20.0])?);
    /// let grid = Grid::linear(x.len());
    /// // SAFETY: the kernel is `add(float* y, const float* x, size_t n)`, and stays within `n`.
    /// unsafe { stream.launch(&add, grid, (&mut y, &x, x.len())) }?;
    /// assert_eq!(stream.download(&y)?, [11.0, 22.0]);
    ///
    /// // SAFETY: this backend knows the signature, so it refuses an `i32` for a `size_t`.
    /// let refused = unsafe { stream.launch(&add, grid, (&mut y, &x, 2i32)) };
    /// assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] in [the cases that all work shares](Stream#errors), and if:
    ///
    /// - the kernel was loaded on another device;
    /// - the arguments have the wrong count or sizes, wherever the driver tells the kernel's
    ///   signature;
    /// - a block has no threads, or the grid exceeds the limits of the device or the kernel.
    ///
    /// A fault in the kernel is [`ErrorKind::DeviceLost`], from a later call.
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
