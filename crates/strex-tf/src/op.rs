//! Kernels for TensorFlow's ops, written against strex's streams and views.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::{fmt, ptr};

use parking_lot::Mutex;
use strex::{Device, Error, ErrorKind, Kernel, Pod, Result, Stream, View, ViewMut};

use crate::abi::*;
use crate::boundary::{attempt, invalid, with_status};
use crate::memory::Place;
use crate::plugin::DEVICE_TYPE;

/// The kernel of one of TensorFlow's ops, on every strex device.
pub trait OpKernel {
    /// The op's name, such as `Relu`.
    const NAME: &CStr;

    /// Allocates the outputs, and queues the work on the context's stream.
    ///
    /// An error or a panic fails the op.
    fn compute(context: &OpContext) -> Result<()>;
}

mod sealed {
    pub trait Typed {
        const DATA_TYPE: super::c_uint;
    }
}

/// A type of a tensor's elements.
pub trait Element: Pod + sealed::Typed {}

macro_rules! elements {
    ($($type:ty = $code:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Typed for $type {
            const DATA_TYPE: c_uint = $code.0;
        }
    )*};
}

elements!(f32 = TF_FLOAT, f64 = TF_DOUBLE, i32 = TF_INT32, i64 = TF_INT64, u8 = TF_UINT8);

/// Registers `O` for the case where the op's attribute `T` is `E`. Call it from `TF_InitKernel`.
///
/// # Errors
///
/// If the process has no TensorFlow, or that refuses the kernel.
pub fn register<O: OpKernel, E: Element>() -> Result<()> {
    // SAFETY: the builder and the status are live, and TensorFlow copies the name.
    register_with::<O>(|api, kernel, status| unsafe {
        (api.TF_KernelBuilder_TypeConstraint)(
            kernel,
            c"T".into(),
            TF_DataType(E::DATA_TYPE),
            status,
        )
    })
}

pub(crate) fn register_with<O: OpKernel>(
    configure: impl FnOnce(&Api, *mut TF_KernelBuilder, Status),
) -> Result<()> {
    let name = O::NAME.into();
    let builder = with_status(|api, status| {
        // SAFETY: the texts are static, and a kernel without state needs no constructor.
        let builder = unsafe {
            (api.TF_NewKernelBuilder)(name, DEVICE_TYPE.into(), None, compute::<O>, None)
        };
        configure(api, builder, status);
        builder
    })?;
    // SAFETY: the builder is live, and goes to TensorFlow.
    with_status(|api, status| unsafe { (api.TF_RegisterKernelBuilder)(name, builder, status) })
}

/// # Safety
///
/// `raw` is the context of a running op on a strex device.
unsafe extern "C" fn compute<O: OpKernel>(_state: *mut c_void, raw: *mut TF_OpKernelContext) {
    let run = || {
        // SAFETY: the context is live, and its stream is one that this plugin made.
        let stream = with_status(|api, status| unsafe { (api.TF_GetStream)(raw, status) })?;
        let stream = stream.ok_or_else(|| invalid("the op has no stream"))?.clone();
        O::compute(&OpContext { raw, stream })
    };
    // A failure goes to the context, so the copy of it that comes back is of no use.
    drop(with_status(|api, status| {
        if attempt(status, run).is_none() {
            // SAFETY: the context and the status are live.
            unsafe { (api.TF_OpKernelContext_Failure)(raw, status) };
        }
    }));
}

/// One run of an op.
#[derive(Debug)]
pub struct OpContext {
    raw: *mut TF_OpKernelContext,
    stream: Stream,
}

impl OpContext {
    /// The stream to queue the work on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// A kernel from [`Device::compile`], which is called once for each device.
    pub fn kernel(&self, source: &'static str, name: &str) -> Result<Kernel> {
        static LOADED: Mutex<Vec<(Device, &str, Kernel)>> = Mutex::new(Vec::new());
        let (device, mut loaded) = (self.stream.device(), LOADED.lock());
        let same = |(there, text, kernel): &&(Device, &str, Kernel)| {
            there == device && kernel.name() == name && (ptr::eq(*text, source) || *text == source)
        };
        if let Some((.., kernel)) = loaded.iter().find(same) {
            return Ok(kernel.clone());
        }
        let kernel = device.compile(source)?.kernel(name)?;
        loaded.push((device.clone(), source, kernel.clone()));
        Ok(kernel)
    }

    /// An input, which must be in device memory and have this type.
    pub fn input<T: Element>(&self, index: u16) -> Result<Tensor<'_, T>> {
        let mut tensor = ptr::null_mut();
        // SAFETY: the context is live, and TensorFlow checks the index.
        with_status(|api, status| unsafe {
            (api.TF_GetInput)(self.raw, index.into(), &mut tensor, status)
        })?;
        // SAFETY: the call succeeded, so this is a new handle.
        self.tensor(unsafe { inspect::<T>(tensor) }?)
    }

    /// Allocates an output, with unspecified contents.
    pub fn output<T: Element>(&self, index: u16, shape: &[usize]) -> Result<Tensor<'_, T>> {
        self.tensor(self.allocate::<T>(index, shape)?)
    }

    pub(crate) fn allocate<T: Element>(&self, index: u16, shape: &[usize]) -> Result<Parts> {
        let (api, index, kind) = (api()?, c_int::from(index), TF_DataType(T::DATA_TYPE));
        // SAFETY: the context is live, and the index is checked before it is used.
        let is_expected = unsafe {
            index < (api.TF_NumOutputs)(self.raw)
                && (api.TF_ExpectedOutputDataType)(self.raw, index) == kind
        };
        if !is_expected {
            let element = std::any::type_name::<T>();
            return Err(invalid(format_args!("the op has no output {index} of {element}")));
        }
        let bytes = bytes_of::<T>(shape)?;
        let sides: Vec<i64> = shape.iter().map(|&side| side as i64).collect();
        // SAFETY: the context is live, and the shape is one that TensorFlow can hold.
        let tensor = with_status(|api, status| unsafe {
            let rank = sides.len() as c_int;
            (api.TF_AllocateOutput)(self.raw, index, kind, sides.as_ptr(), rank, bytes, status)
        })?;
        // SAFETY: the call succeeded, so this is a new handle.
        unsafe { inspect::<T>(tensor) }
    }

    fn tensor<T: Element>(&self, (shape, data): Parts) -> Result<Tensor<'_, T>> {
        let place = Place::find(&self.stream, data, bytes_of::<T>(&shape)? as u64)?;
        Ok(Tensor { shape, place, context: PhantomData })
    }
}

/// A tensor's shape and address.
type Parts = (Vec<usize>, *mut c_void);

/// Reads a handle and deletes it. The context keeps the tensor itself.
///
/// # Safety
///
/// The caller owns the handle.
unsafe fn inspect<T: Element>(tensor: *mut TF_Tensor) -> Result<Parts> {
    let api = api()?;
    // SAFETY: the handle is live until the last call.
    let (kind, parts) = unsafe {
        let sides = (0..(api.TF_NumDims)(tensor)).map(|axis| (api.TF_Dim)(tensor, axis) as usize);
        let all = ((api.TF_TensorType)(tensor), (sides.collect(), (api.TF_TensorData)(tensor)));
        (api.TF_DeleteTensor)(tensor);
        all
    };
    if kind.0 != T::DATA_TYPE {
        return Err(invalid(format_args!(
            "the tensor does not hold {}",
            std::any::type_name::<T>()
        )));
    }
    Ok(parts)
}

/// The size of a tensor. TensorFlow aborts on the shapes that this refuses.
fn bytes_of<T>(shape: &[usize]) -> Result<usize> {
    const MOST_AXES: usize = 254;
    let grow = |bytes: i64, &side: &usize| bytes.checked_mul(side.try_into().ok()?);
    let bytes = shape.iter().try_fold(size_of::<T>() as i64, grow);
    bytes.filter(|_| shape.len() <= MOST_AXES).map(|bytes| bytes as usize).ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, format!("no tensor can have the shape {shape:?}"))
    })
}

/// An input or an output of an op, in device memory.
pub struct Tensor<'a, T> {
    shape: Vec<usize>,
    place: Place,
    context: PhantomData<&'a T>,
}

impl<T: Element> Tensor<'_, T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, for work to read.
    pub fn view(&self) -> Result<View<'_, T>> {
        self.place.view()
    }

    /// Its elements, for work to write. Other ops may share an input's.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        self.place.view_mut()
    }
}

impl<T> fmt::Debug for Tensor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{}>{:?}", std::any::type_name::<T>(), self.shape)
    }
}
