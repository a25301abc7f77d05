//! Products on a card, by the vendor's library, each in a raw scope.
//!
//! A library's handle is never destroyed. Both vendors wait for the whole card when they destroy one,
//! which would break other threads' captures, and a graph may outlive the `Blas` that it came from.
//! An idle handle goes to the next `Blas` on its card instead.

mod cublas;
mod rocblas;
mod sys;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use parking_lot::Mutex;
use strex_device::{Buffer, Device, Error, ErrorKind, Result, Stream, StreamHandle};
use strex_driver::{Failure, Outcome};

use self::sys::Handle;
use crate::Operands;
use crate::element::{Type, Types};
use crate::gemm::{Layout, Shape};

/// What differs between the two libraries. Each `unsafe` method requires that the card is current,
/// and that no other thread uses the handle.
trait Calls: Send + Sync {
    fn workspace_bytes(&self, device: &Device) -> usize;

    unsafe fn create(&self) -> Outcome<Handle>;

    /// Also requires that the matrices and the workspace are sound to use on that stream.
    unsafe fn gemm(&self, handle: Handle, place: Place, product: &Product) -> Outcome;

    /// Gives a handle its workspace, outside any capture, if the library needs that.
    unsafe fn prepare(&self, _handle: Handle, _place: Place) -> Outcome {
        Ok(())
    }

    fn diagnose(&self, status: c_int) -> (ErrorKind, &'static str);
}

/// Where a product runs.
#[derive(Clone, Copy)]
struct Place {
    stream: StreamHandle,
    workspace: *mut c_void,
    workspace_bytes: usize,
}

/// One of a product's matrices, as both libraries take it.
#[derive(Clone, Copy)]
struct Matrix {
    first: *mut c_void,
    is_transposed: bool,
    leading: c_int,
    stride: i64,
}

impl Matrix {
    fn new(first: *const u8, Layout { is_transposed, leading, stride, .. }: Layout) -> Self {
        let first = first.cast_mut().cast();
        Self { first, is_transposed, leading: leading as c_int, stride: stride as i64 }
    }
}

/// A product of column-major matrices.
struct Product {
    m: c_int,
    n: c_int,
    k: c_int,
    batch: c_int,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    /// Each points to a number of the type that the sums have.
    alpha: *const c_void,
    beta: *const c_void,
    types: Types,
    allows_tf32: bool,
}

pub(crate) struct Vendor {
    load: fn() -> Result<Box<dyn Calls>>,
    remedy: &'static str,
    calls: OnceLock<Result<Box<dyn Calls>>>,
    /// The handles that no `Blas` has, each with its card's ordinal.
    idle: Mutex<Vec<(usize, Handle)>>,
}

impl Vendor {
    const fn new(load: fn() -> Result<Box<dyn Calls>>, remedy: &'static str) -> Self {
        Self { load, remedy, calls: OnceLock::new(), idle: Mutex::new(Vec::new()) }
    }

    pub(crate) fn of(device: &Device) -> Option<&'static Self> {
        static NVIDIA: Vendor = Vendor::new(cublas::load, cublas::REMEDY);
        static AMD: Vendor = Vendor::new(rocblas::load, rocblas::REMEDY);
        match device.platform_name() {
            "cuda" => Some(&NVIDIA),
            "rocm" => Some(&AMD),
            _ => None,
        }
    }

    fn calls(&self) -> Result<&dyn Calls> {
        let advise =
            |error: &Error| Error::new(error.kind(), format_args!("{error}; {}", self.remedy));
        self.calls.get_or_init(self.load).as_deref().map_err(advise)
    }
}

fn explain(calls: &dyn Calls, failure: Failure) -> Error {
    match calls.diagnose(failure.status) {
        (kind, "") => Error::new(kind, failure),
        (kind, cause) => Error::new(kind, format_args!("{failure}: {cause}")),
    }
}

pub(crate) struct Engine {
    vendor: &'static Vendor,
    calls: &'static dyn Calls,
    /// The handle has a lock of its own. The workspace's lock cannot guard it, because a raw scope
    /// locks no buffer in a capture.
    handle: Mutex<Handle>,
    /// Every product declares a write to the workspace. So a graph keeps it alive, and a replay
    /// never overlaps other products.
    workspace: Buffer<u8>,
}

impl Engine {
    pub(crate) fn new(vendor: &'static Vendor, stream: &Stream) -> Result<Self> {
        let (calls, device) = (vendor.calls()?, stream.device());
        let workspace = stream.alloc(calls.workspace_bytes(device))?;
        let handle = stream.raw((), |_, ()| {
            let is_own = |&mut (ordinal, _): &mut _| ordinal == device.ordinal();
            let idle = vendor.idle.lock().extract_if(.., is_own).next();
            // SAFETY: the card is current.
            idle.map_or_else(|| unsafe { calls.create() }, |(_, handle)| Ok(handle))
        })?;
        let handle = handle.map_err(|failure| explain(calls, failure))?;
        let engine = Self { vendor, calls, handle: Mutex::new(handle), workspace };
        // SAFETY: the card is current, and nobody else has the handle.
        let prepared = stream
            .raw((), |raw, ()| unsafe { calls.prepare(handle, engine.place(raw.stream())) })?;
        prepared.map_err(|failure| explain(calls, failure))?;
        Ok(engine)
    }

    fn place(&self, stream: StreamHandle) -> Place {
        let workspace = self.workspace.address() as *mut c_void;
        Place { stream, workspace, workspace_bytes: self.workspace.len() }
    }

    /// # Safety
    ///
    /// The operands hold matrices of that shape and those types. `c` has elements, and overlaps
    /// neither of the others.
    pub(crate) unsafe fn queue(
        &self,
        stream: &Stream,
        shape: &Shape,
        types: Types,
        operands: Operands<'_>,
    ) -> Result<()> {
        let (wide, narrow) = ([shape.alpha, shape.beta], [shape.alpha as f32, shape.beta as f32]);
        let scalar = |index: usize| match types.input {
            Type::F64 => (&raw const wide[index]).cast(),
            _ => (&raw const narrow[index]).cast(),
        };
        let uses = (operands, self.workspace.shared_mut());
        let outcome = stream.raw(uses, |raw, ((a, b, c), workspace)| {
            // An empty buffer has no address, and a library may refuse a null even if it reads nothing.
            let [a, b] = if shape.k == 0 { [workspace.cast_const(); 2] } else { [a, b] };
            // A row-major matrix is its own transpose in column-major order, and cᵀ = bᵀ · aᵀ.
            let product = Product {
                m: shape.n as c_int,
                n: shape.m as c_int,
                k: shape.k as c_int,
                batch: shape.batch as c_int,
                a: Matrix::new(b, shape.b),
                b: Matrix::new(a, shape.a),
                c: Matrix::new(c, shape.c),
                alpha: scalar(0),
                beta: scalar(1),
                types,
                allows_tf32: shape.allows_tf32,
            };
            let handle = self.handle.lock();
            // SAFETY: the scope makes the card current and orders the buffers, the handle is locked,
            // and the caller vouches for the matrices.
            unsafe { self.calls.gemm(*handle, self.place(raw.stream()), &product) }
        })?;
        outcome.map_err(|failure| explain(self.calls, failure))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let idle = (self.workspace.device().ordinal(), *self.handle.get_mut());
        // In a forked child, a thread that no longer exists may hold the lock.
        if strex_platform::process::check().is_ok() {
            self.vendor.idle.lock().push(idle);
        }
    }
}
