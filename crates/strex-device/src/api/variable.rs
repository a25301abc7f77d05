//! A module's `__device__` and `__constant__` variables.
//!
//! All the variables of a module share one storage, which orders them as a buffer's does. A launch
//! counts as reading it and every access from the host as writing it. So an access is ordered against
//! the module's kernels, and kernels on different streams still overlap.
//!
//! The storage's lock is shared by every thread that launches from the module. So launches do not
//! declare the storage until a variable is first looked up. A captured launch always declares it,
//! since a variable may be looked up before a later replay.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::time::Duration;

use bytemuck::Pod;
use strex_bfc::halves::Locked;
use strex_platform::Result;

use crate::api::kernel::LoadedModule;
use crate::api::staging::zeroed_host_vec;
use crate::api::view::Span;
use crate::memory::{Access, Storage, Use};
use crate::order::Kind;
use crate::{Device, Module, Stream, View, ViewMut, invalid, scope};

/// How long a lookup in a raw scope waits for the storage's lock. A launch holds it for far less.
const PATIENCE: Duration = Duration::from_secs(1);

/// The storage that orders the uses of one module's variables.
#[derive(Debug)]
pub(super) struct Variables {
    storage: Arc<Storage>,
    is_tracked: AtomicBool,
}

impl Variables {
    pub(super) fn new(device: &Device) -> Self {
        let storage = Storage::empty(device);
        Self { storage, is_tracked: AtomicBool::new(false) }
    }

    /// Whether a launch has to declare [`by_launch`](Self::by_launch).
    #[inline]
    pub(super) fn is_tracked(&self) -> bool {
        self.is_tracked.load(SeqCst)
    }

    pub(super) fn by_launch(&self) -> Use<'_> {
        Use::token(&self.storage, false)
    }

    /// As `catch_up`, but in a raw scope it fails if it cannot get the lock in time. The scope
    /// holds other buffers' locks, and a replay on another thread may hold this lock while it waits
    /// for those.
    fn start_tracking(&self) -> Result<()> {
        let held = scope::forbid_raw().map(|()| self.storage.access.lock());
        held.or_else(|error| self.storage.access.try_lock_for(PATIENCE).ok_or(error))
            .map(|access| self.track(access))
    }

    /// Makes launches declare the variables from now on, and makes later uses follow the launches
    /// that did not. A launch that began before tracking started, and ended after, calls this
    /// again.
    #[cold]
    pub(super) fn catch_up(&self) {
        self.track(self.storage.access.lock());
    }

    fn track(&self, mut access: Locked<'_, Access>) {
        self.is_tracked.store(true, SeqCst);
        fence(SeqCst);
        access.join(&self.storage.device.timelines().all());
    }
}

/// A `__device__` or `__constant__` variable of a module, as an array of `T`.
///
/// [`Stream::write_variable`] and [`Stream::read_variable`] use it, on any stream of its device. Each
/// follows the module's launches that were queued before it, and later launches follow it. A launch
/// through [`Raw::function`](crate::Raw::function) is ordered only by its own stream.
///
/// It keeps its module loaded.
#[derive(Clone)]
pub struct Variable<T> {
    name: Arc<str>,
    span: Span,
    code: Arc<LoadedModule>,
    element: PhantomData<fn() -> T>,
}

impl Module {
    /// The `__device__` or `__constant__` variable of that name, such as `table` or `ops::table`.
    ///
    /// The variable must be neither `static` nor `const`. Only its size is checked against `T`.
    ///
    /// # Examples
    ///
    /// Change a filter's weights without compiling again:
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// let module = device.compile("__constant__ float weights[3] = {1, 2, 3};")?;
    /// let (stream, weights) = (device.stream(), module.variable::<f32>("weights")?);
    /// stream.write_variable(&weights, &[0.5])?;
    /// assert_eq!(stream.read_variable(&weights)?, [0.5, 2.0, 3.0]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the module has no such variable.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the variable is not a whole
    ///   number of aligned `T`s.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the backend cannot look up variables.
    pub fn variable<T: Pod>(&self, name: &str) -> Result<Variable<T>> {
        let code = &self.0;
        let range = code.device.hub().call(|executor| {
            let variables =
                executor.variables().ok_or_else(|| code.cannot_look_up("modules' variables"))?;
            // SAFETY: `code` keeps the module.
            unsafe { variables.variable(code.handle(), name) }
        })?;
        let span = Span { address: range.start, bytes: (range.end - range.start) as usize };
        let span = span.cast::<T>().map_err(|error| error.context(format_args!("`{name}`")))?;
        if !code.variables.is_tracked() {
            code.variables.start_tracking()?;
        }
        Ok(Variable { name: name.into(), span, code: code.clone(), element: PhantomData })
    }
}

impl<T: Pod> Variable<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len::<T>()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }

    /// Its memory, for work on `stream`. The view must not reach the user, since it does not keep the
    /// module for another stream's work.
    fn view_for(&self, stream: &Stream) -> Result<View<'_, T>> {
        self.code
            .prepare_use_on(stream)
            .map_err(|error| error.context(format_args!("`{}`", self.name)))?;
        Ok(View::new(&self.code.variables.storage, self.span))
    }
}

impl<T: Pod> fmt::Debug for Variable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.code.device.name());
        write!(f, "Variable<{element}>[{}] {} on {device}", self.len(), self.name)
    }
}

impl Stream {
    /// Queues copying `data` to the start of a variable. `data` is free again at once.
    ///
    /// In a capture, every replay writes the data as it is now.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `data` is longer than the
    /// variable, or the variable is on another device.
    pub fn write_variable<T: Pod>(&self, variable: &Variable<T>, data: &[T]) -> Result<()> {
        let start = variable.view_for(self)?.view(..data.len()).map_err(|_| {
            let (given, name, len) = (data.len(), &variable.name, variable.len());
            invalid(format_args!("cannot write {given} elements into `{name}`, which has {len}"))
        })?;
        self.upload_into(ViewMut(start), data)
    }

    /// Copies a variable to the host, and blocks until it is there.
    ///
    /// # Errors
    ///
    /// As for [`download`](Self::download). Also
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the variable is on another device.
    pub fn read_variable<T: Pod>(&self, variable: &Variable<T>) -> Result<Vec<T>> {
        self.outside_capture(|| self.read_variable_now(variable))
    }

    fn read_variable_now<T: Pod>(&self, variable: &Variable<T>) -> Result<Vec<T>> {
        let source = variable.view_for(self)?;
        let mut data = zeroed_host_vec::<T>(source.len())?;
        if !data.is_empty() {
            let mut operation = self.begin(source.used(true), Kind::Download)?;
            // SAFETY: the variable is as long as the data, and the stream is not being captured.
            unsafe {
                operation.download(bytemuck::cast_slice_mut(&mut data), source.address(), true)
            }?;
        }
        Ok(data)
    }
}
