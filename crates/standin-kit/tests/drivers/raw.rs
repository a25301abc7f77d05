//! A child's own calls to the driver, as foreign code would make them.

use std::ffi::{CString, c_int};
use std::path::Path;

use standin_kit::Vendor;

use crate::Case;

pub(crate) struct Raw {
    vendor: Vendor,
    library: std::mem::ManuallyDrop<libloading::Library>,
}

/// An argument that points at a value.
pub(crate) fn at<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

impl Raw {
    /// Loads the driver that strex uses, and starts it.
    pub(crate) fn open(case: &Case) -> Self {
        let folder = std::env::var_os("STREX_DRIVER_PATH").unwrap();
        let path = Path::new(&folder).join(case.vendor.driver_file());
        // SAFETY: the file is the stand-in, which has no initialisers.
        let library = unsafe { libloading::Library::new(path) }.unwrap();
        let raw = Self { vendor: case.vendor, library: std::mem::ManuallyDrop::new(library) };
        raw.call(["cuInit", "hipInit"], &[0]);
        raw
    }

    /// Calls the vendor's function of the two with up to eight arguments, and gives its status.
    pub(crate) fn status(&self, names: [&str; 2], arguments: &[usize]) -> c_int {
        type Function =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> c_int;
        let [a, b, c, d, e, f, g, h] =
            std::array::from_fn(|i| arguments.get(i).copied().unwrap_or(0));
        // SAFETY: the tests give each function its arguments, all integers or pointers, and the C
        // calling convention lets it ignore the rest.
        unsafe {
            let function = self.library.get::<Function>(names[self.vendor as usize]).unwrap();
            function(a, b, c, d, e, f, g, h)
        }
    }

    #[track_caller]
    pub(crate) fn call(&self, names: [&str; 2], arguments: &[usize]) {
        assert_eq!(self.status(names, arguments), 0, "{names:?}");
    }

    /// Calls a function whose first parameter receives its result.
    #[track_caller]
    pub(crate) fn get(&self, names: [&str; 2], arguments: &[usize]) -> usize {
        let mut result = 0usize;
        self.call(names, &[&[(&raw mut result).expose_provenance()], arguments].concat());
        result
    }

    /// Makes a device current, with its primary context.
    pub(crate) fn select(&self, device: usize) {
        let current = match self.vendor {
            Vendor::Cuda => self.get(["cuDevicePrimaryCtxRetain", ""], &[device]),
            Vendor::Rocm => device,
        };
        self.call(["cuCtxSetCurrent", "hipSetDevice"], &[current]);
    }

    /// The current context or device.
    pub(crate) fn current(&self) -> usize {
        self.get(["cuCtxGetCurrent", "hipGetDevice"], &[])
    }

    pub(crate) fn stream(&self, flags: usize) -> usize {
        self.get(["cuStreamCreate", "hipStreamCreateWithFlags"], &[flags])
    }

    pub(crate) fn event(&self) -> usize {
        self.get(["cuEventCreate", "hipEventCreateWithFlags"], &[0])
    }

    pub(crate) fn allocate(&self, bytes: usize) -> usize {
        self.get(["cuMemAlloc_v2", "hipMalloc"], &[bytes])
    }

    pub(crate) fn fill(&self, address: usize, value: u8, bytes: usize, stream: usize) {
        self.call(["cuMemsetD8Async", "hipMemsetD8Async"], &[address, value.into(), bytes, stream]);
    }

    /// Makes a call return that status from now on, or work again if it is zero.
    pub(crate) fn fail(&self, names: [&str; 2], status: usize) {
        let name = CString::new(names[self.vendor as usize]).unwrap();
        self.call(["standinFail"; 2], &[at(name.as_c_str()), status]);
    }

    pub(crate) fn hold(&self, stream: &strex::Stream) {
        self.call(["standinHold"; 2], &[self.vendor as usize, stream.handle().0]);
    }

    pub(crate) fn release(&self, stream: &strex::Stream) {
        self.call(["standinRelease"; 2], &[self.vendor as usize, stream.handle().0]);
    }
}
