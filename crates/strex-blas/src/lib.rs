#![doc = include_str!("../README.md")]

mod cpu;
mod element;
mod gemm;
mod gpu;
mod plain;

use std::fmt;

pub use element::{Element, Output};
pub use gemm::Gemm;
pub use half::{bf16, f16};
use strex_device::{Error, ErrorKind, Result, Stream, View, ViewMut};

use crate::element::Types;
use crate::gemm::Shape;

/// Queues matrix products on one stream, as a cuBLAS handle does. See [`gemm`](Self::gemm) for an
/// example.
///
/// Make one for each stream and keep it: on a GPU it holds a handle of the vendor's library, and a
/// workspace of up to 32 MiB from the device's pool. Any thread may use it, and it may be dropped
/// while its products are queued or are part of a graph.
pub struct Blas {
    stream: Stream,
    engine: Engine,
}

enum Engine {
    Cpu(cpu::Engine),
    Gpu(gpu::Engine),
    Plain(plain::Engine),
}

impl Blas {
    /// Gets ready to multiply on a stream. The first call for a GPU loads the vendor's library.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Absent`] if the library is not installed, with advice on what to install.
    /// - [`ErrorKind::BrokenDriver`] if it is installed but does not start.
    /// - [`ErrorKind::OutOfMemory`] if there is no room for the workspace.
    /// - [`ErrorKind::InvalidArgument`] inside a capture. Call this before the capture starts.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_engine(stream, || match gpu::Vendor::of(stream.device()) {
            Some(vendor) => gpu::Engine::new(vendor, stream).map(Engine::Gpu),
            None => cpu::Engine::new(stream.device()).map(Engine::Cpu),
        })
    }

    /// As [`new`](Self::new), but with a plain kernel in place of the vendor's library.
    ///
    /// Use it where that library is not installed. The kernel has a thread for each element of `c`
    /// and no tiling, so it is many times slower.
    ///
    /// # Examples
    ///
    /// Prefer the vendor's library, but run without it:
    ///
    /// ```
    /// use strex::ErrorKind;
    /// use strex_blas::Blas;
    ///
    /// let stream = strex::open(0)?.stream();
    /// let blas = match Blas::new(&stream) {
    ///     Err(error) if error.kind() == ErrorKind::Absent => Blas::without_library(&stream)?,
    ///     result => result?,
    /// };
    /// # Ok::<(), strex::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Device::compile`](strex_device::Device::compile). Also
    /// [`ErrorKind::InvalidArgument`] inside a capture.
    pub fn without_library(stream: &Stream) -> Result<Self> {
        Self::with_engine(stream, || plain::Engine::new(stream.device()).map(Engine::Plain))
    }

    fn with_engine(stream: &Stream, make: impl FnOnce() -> Result<Engine>) -> Result<Self> {
        if stream.is_capturing() && stream.outside_capture(|| Ok(())).is_err() {
            return Err(invalid("a `Blas` cannot be made inside a capture; make it before"));
        }
        let engine = stream.outside_capture(make);
        let engine = engine.map_err(|error| error.context("preparing for matrix products"))?;
        Ok(Self { stream: stream.clone(), engine })
    }

    /// The stream that it queues products on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Queues the product that `gemm` describes: `c = alpha · a · b + beta · c`.
    ///
    /// Each matrix starts at the first element of its buffer or view, which may be longer than the
    /// matrix needs. `c` has the type of `a` and `b`, or is `f32` if they have 16 bits.
    ///
    /// ```
    /// # use strex_blas::{Blas, Gemm, bf16};
    /// # let stream = strex::open(0)?.stream();
    /// # let blas = Blas::new(&stream)?;
    /// // A linear layer for one token: the weights have a row for each of 3 outputs.
    /// let weights = stream.upload(&[1.0, 0.0, 0.0, 1.0, 1.0, 1.0].map(bf16::from_f32))?;
    /// let token = stream.upload(&[2.0, 3.0].map(bf16::from_f32))?;
    /// let mut scores = stream.alloc::<f32>(3)?;
    /// blas.gemm(Gemm::new(1, 3, 2).transpose_b(), &token, &weights, &mut scores)?;
    /// assert_eq!(stream.download(&scores)?, [2.0, 3.0, 5.0]);
    /// # Ok::<(), strex::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if a matrix does not fit its buffer, if a leading dimension
    ///   is less than a row, or if a size is above `i32::MAX`. Also if `c` overlaps `a`, `b` or
    ///   itself, or if a buffer is on another card.
    /// - [`ErrorKind::Unsupported`] if the card's library has no product of these types.
    /// - [The errors of any work on a stream](Stream#errors).
    pub fn gemm<'a, T: Element, O: Output<T>>(
        &self,
        gemm: Gemm,
        a: impl Into<View<'a, T>>,
        b: impl Into<View<'a, T>>,
        c: impl Into<ViewMut<'a, O>>,
    ) -> Result<()> {
        let types = Types { input: T::TYPE, output: O::TYPE };
        self.queue(&gemm, types, a.into().cast()?, b.into().cast()?, c.into().cast()?)
            .map_err(|error| error.context(format_args!("multiplying {gemm}")))
    }

    fn queue(
        &self,
        gemm: &Gemm,
        types: Types,
        a: View<'_, u8>,
        b: View<'_, u8>,
        c: ViewMut<'_, u8>,
    ) -> Result<()> {
        let (input, output) = (types.input.size(), types.output.size());
        let shape = Shape::new(gemm, [a.len() / input, b.len() / input, c.len() / output])?;
        let (a, b) = (a.view(..shape.a.len * input)?, b.view(..shape.b.len * input)?);
        let c = c.view_mut(..shape.c.len * output)?;
        if c.is_empty() {
            return Ok(());
        }
        for (name, read) in [("a", a), ("b", b)] {
            let end = (read.address() + read.len() as u64).min(c.address() + c.len() as u64);
            if read.address().max(c.address()) < end {
                return Err(invalid(format_args!("`c` overlaps `{name}`")));
            }
        }
        let bytes = (a.len() + b.len() + c.len()) as u64;
        let describe = || (format!("gemm {gemm}, {:?}", types.input).to_lowercase(), bytes);
        // SAFETY: each view holds its matrices, which have these types, and `c` shares no byte with
        // the others.
        self.stream.profiled_as("gemm", describe, || unsafe {
            match &self.engine {
                Engine::Cpu(engine) => engine.queue(&self.stream, &shape, types, (a, b, c)),
                Engine::Gpu(engine) => engine.queue(&self.stream, &shape, types, (a, b, c)),
                Engine::Plain(engine) => engine.queue(&self.stream, &shape, types, (a, b, c)),
            }
        })
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blas on {:?}", self.stream)
    }
}

/// The bytes of `a`, `b` and `c`.
type Operands<'a> = (View<'a, u8>, View<'a, u8>, ViewMut<'a, u8>);

fn invalid(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
