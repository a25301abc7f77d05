//! strex buffers in cudarc's calls, and so in its cuBLAS, cuDNN, cuRAND and NCCL.
//!
//! A [`Bridge`] shows cudarc one strex stream, and [`Bridge::scope`] lends it buffers as one tracked
//! operation. cudarc owns neither: it never frees the memory or destroys the stream. The types here
//! are those of cudarc 0.19.
//!
//! ```no_run
//! use strex::cudarc::Bridge;
//!
//! let stream = strex::open(0)?.stream();
//! let (x, mut y) = (stream.upload(&[1.0f32, 2.0])?, stream.alloc::<f32>(2)?);
//! // SAFETY: no clone of cudarc's stream is kept.
//! let bridge = unsafe { Bridge::new(&stream) }?;
//! bridge.scope((&x, &mut y), |cuda, (x, mut y)| cuda.memcpy_dtod(&x, &mut y))??;
//! assert_eq!(stream.download(&y)?, [1.0, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// What the sealed trait's method takes cannot be named outside this module.
#![allow(private_interfaces)]

use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg,
    SyncOnDrop,
};
use strex_device::{Buffer, Error, ErrorKind, Pod, Result, Stream, Uses, View, ViewMut};

/// A strex stream, as cudarc sees it. Make one for each stream, and keep it.
#[derive(Clone, Debug)]
pub struct Bridge {
    cuda: Arc<CudaStream>,
    stream: Stream,
}

impl Bridge {
    /// Wraps a stream, in the primary context that strex and cudarc share.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Unsupported`] if the stream is on another platform than CUDA.
    /// - [`ErrorKind::BrokenDriver`] if cudarc has loaded another driver than strex has.
    /// - [`ErrorKind::Driver`] if cudarc cannot open the card.
    ///
    /// # Safety
    ///
    /// cudarc's streams can be cloned, but do not keep strex's alive. Nothing that holds one, such as
    /// a `CudaBlas` or a `CudaSlice`, is used or dropped once the bridge and its stream are gone. The
    /// stream that a scope gets in a [capture](Stream::capture) lasts only for that scope, and is the
    /// only one to use there. A graph keeps only the buffers that were lent, so whatever else a
    /// recorded call uses, such as a host slice, a `CudaSlice` or a module, is valid for every replay.
    pub unsafe fn new(stream: &Stream) -> Result<Self> {
        let device = stream.device();
        if device.platform_name() != "cuda" {
            let message = format!("cudarc needs a CUDA device, not {device}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let context = stream.raw((), |raw, ()| match CudaContext::new(device.ordinal()) {
            Ok(context) if context.cu_ctx() == raw.context().as_ptr() => Ok(context),
            Ok(_) => {
                Err(Error::new(ErrorKind::BrokenDriver, "cudarc and strex load different drivers"))
            }
            Err(error) => {
                Err(Error::new(ErrorKind::Driver, format!("cudarc cannot open {device}: {error}")))
            }
        })??;
        // SAFETY: the stream is this context's. `self` keeps it, and the caller sees to the clones.
        let cuda = unsafe { context.wrap_borrowed_stream(stream.handle().as_ptr()) };
        Ok(Self { cuda, stream: stream.clone() })
    }

    /// cudarc's stream, to make a library's handle with.
    pub fn cuda_stream(&self) -> &Arc<CudaStream> {
        &self.cuda
    }

    /// Runs cudarc's calls as one tracked operation, under the rules of [`Stream::raw`].
    ///
    /// `body` gets the stream to queue them on and, in the shape of `buffers`, a [`Slice`] for each
    /// buffer to read and a [`SliceMut`] for each to write. That stream is
    /// [`cuda_stream`](Self::cuda_stream), except in a capture.
    ///
    /// A call on another of cudarc's streams is ordered too, by blocking until it is complete. A
    /// kernel launch on such a stream is not ordered.
    ///
    /// # Errors
    ///
    /// Those of [`Stream::raw`]. Also [`ErrorKind::InvalidArgument`] if, in a capture, a call went
    /// to another stream and so was not recorded.
    pub fn scope<B: Buffers, R>(
        &self,
        buffers: B,
        body: impl for<'s> FnOnce(&'s Arc<CudaStream>, B::Slices<'s>) -> R,
    ) -> Result<R> {
        let scope = Scope {
            live: self.cuda.clone(),
            recording: OnceCell::new(),
            strayed: Cell::new(false),
        };
        let slices = buffers.lend(&scope);
        let result = self.stream.raw(buffers, |raw, _| {
            if raw.stream() != self.stream.handle() {
                // SAFETY: the stream is this context's, and lasts for the scope, as `new` requires.
                scope.recording.get_or_init(|| unsafe {
                    self.cuda.context().wrap_borrowed_stream(raw.stream().as_ptr())
                });
            }
            body(scope.stream(), slices)
        })?;
        if scope.strayed.get() {
            let message = "a cudarc call in a capture was on another stream than the scope's, so it \
                           was not recorded; give the library's handle the scope's stream";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(result)
    }
}

/// What the slices of one scope share.
#[derive(Debug)]
struct Scope {
    live: Arc<CudaStream>,
    recording: OnceCell<Arc<CudaStream>>,
    /// Whether a call in a capture went to another stream.
    strayed: Cell<bool>,
}

impl Scope {
    fn stream(&self) -> &Arc<CudaStream> {
        self.recording.get().unwrap_or(&self.live)
    }

    /// Orders a call that cudarc is about to queue on `stream` with the scope's own.
    fn order<'a>(&self, stream: &'a CudaStream) -> SyncOnDrop<'a> {
        if stream.cu_stream() == self.stream().cu_stream() {
            return SyncOnDrop::Sync(None);
        }
        if self.recording.get().is_some() {
            self.strayed.set(true);
        } else {
            stream.context().record_err(stream.join(&self.live));
        }
        SyncOnDrop::sync_stream(stream)
    }
}

/// A buffer that cudarc may read, inside [`Bridge::scope`]. It is a `DevicePtr`, and a reference to it
/// is an argument for `launch_builder`.
#[derive(Debug)]
pub struct Slice<'s, T> {
    address: CUdeviceptr,
    len: usize,
    scope: &'s Scope,
    element: PhantomData<T>,
}

/// A buffer that cudarc may also write: a `DevicePtrMut`.
#[derive(Debug)]
pub struct SliceMut<'s, T>(Slice<'s, T>);

impl<T> DeviceSlice<T> for Slice<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.scope.stream()
    }
}

impl<T> DeviceSlice<T> for SliceMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }
}

impl<T> DevicePtr<T> for Slice<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.address, self.scope.order(stream))
    }
}

impl<T> DevicePtr<T> for SliceMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for SliceMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

// SAFETY: the argument is the device address, which is borrowed until the launch.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Slice<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, slice: &'b Slice<'_, T>) -> &mut Self {
        self.arg(&slice.address)
    }
}

// SAFETY: as for a `Slice`.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut SliceMut<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, slice: &'b mut SliceMut<'_, T>) -> &mut Self {
        self.arg(&slice.0)
    }
}

/// What [`Bridge::scope`] can lend: `&Buffer` or a [`View`] to read, `&mut Buffer` or a [`ViewMut`] to
/// write, or a tuple of up to twelve, a `Vec` or an `Option` of those.
pub trait Buffers: Uses {
    /// Their slices, in the same shape.
    type Slices<'s>;

    #[doc(hidden)]
    fn lend<'s>(&self, scope: &'s Scope) -> Self::Slices<'s>;
}

macro_rules! buffers {
    ($($type:ty => $slice:ident, $wrap:expr;)*) => {$(
        impl<T: Pod> Buffers for $type {
            type Slices<'s> = $slice<'s, T>;

            fn lend<'s>(&self, scope: &'s Scope) -> $slice<'s, T> {
                $wrap(Slice { address: self.address(), len: self.len(), scope, element: PhantomData })
            }
        }
    )*};
}

buffers! {
    &Buffer<T> => Slice, std::convert::identity;
    View<'_, T> => Slice, std::convert::identity;
    &mut Buffer<T> => SliceMut, SliceMut;
    ViewMut<'_, T> => SliceMut, SliceMut;
    &mut ViewMut<'_, T> => SliceMut, SliceMut;
}

impl<B: Buffers> Buffers for Vec<B> {
    type Slices<'s> = Vec<B::Slices<'s>>;

    fn lend<'s>(&self, scope: &'s Scope) -> Self::Slices<'s> {
        self.iter().map(|buffers| buffers.lend(scope)).collect()
    }
}

impl<B: Buffers> Buffers for Option<B> {
    type Slices<'s> = Option<B::Slices<'s>>;

    fn lend<'s>(&self, scope: &'s Scope) -> Self::Slices<'s> {
        self.as_ref().map(|buffers| buffers.lend(scope))
    }
}

macro_rules! tuples {
    () => {};
    ($head:ident $($tail:ident)*) => {
        impl<$head: Buffers, $($tail: Buffers),*> Buffers for ($head, $($tail),*) {
            type Slices<'s> = ($head::Slices<'s>, $($tail::Slices<'s>),*);

            #[allow(non_snake_case)]
            fn lend<'s>(&self, scope: &'s Scope) -> Self::Slices<'s> {
                let ($head, $($tail),*) = self;
                ($head.lend(scope), $($tail.lend(scope)),*)
            }
        }
        tuples!($($tail)*);
    };
}
tuples!(A B C D E F G H I J K L);
