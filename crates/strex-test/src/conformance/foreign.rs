//! The calls that a framework makes to the vendor's driver by itself, with no part of strex between.
//! On a platform without such a driver, strex's own calls stand in for them.

use std::ffi::{c_int, c_uint};

use strex::{Priority, StreamHandle};
use strex_driver::Library;

use super::rig::{Checked, Rig, equal};

const NON_BLOCKING: c_uint = 1;

/// A vendor's files, and its calls to create a stream, destroy one, and wait for the whole device.
const DRIVERS: [(&str, &[&str], [&str; 3]); 2] = [
    (
        "cuda",
        &["libcuda.so.1", "libcuda.so"],
        ["cuStreamCreate", "cuStreamDestroy_v2", "cuCtxSynchronize"],
    ),
    (
        "rocm",
        &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
        ["hipStreamCreateWithFlags", "hipStreamDestroy", "hipDeviceSynchronize"],
    ),
];

struct Driver {
    create_stream: unsafe extern "C" fn(*mut StreamHandle, c_uint) -> c_int,
    destroy_stream: unsafe extern "C" fn(StreamHandle) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
}

impl Driver {
    /// The library that the platform has loaded, if it is CUDA or ROCm.
    fn find(rig: &Rig) -> Checked<Option<Self>> {
        let known = DRIVERS.iter().find(|driver| driver.0 == rig.suite.platform.name());
        let Some(&(_, files, [create, destroy, synchronize])) = known else { return Ok(None) };
        // SAFETY: the library is the driver that is running, and both vendors have these signatures.
        unsafe {
            let library = Library::find(files, &[])?;
            Ok(Some(Self {
                create_stream: library.symbol(create)?,
                destroy_stream: library.symbol(destroy)?,
                synchronize: library.symbol(synchronize)?,
            }))
        }
    }
}

pub(super) fn has_vendor_driver(rig: &Rig) -> bool {
    DRIVERS.iter().any(|driver| driver.0 == rig.suite.platform.name())
}

/// Waits for the whole device. During a capture the vendors' call fails, so its status says nothing.
pub(super) fn synchronize_device(rig: &Rig) -> Checked {
    let Some(driver) = Driver::find(rig)? else { return Ok(rig.device.synchronize()?) };
    rig.executor()?.make_current()?;
    // SAFETY: the call has no arguments.
    unsafe { (driver.synchronize)() };
    Ok(())
}

/// Runs `body` on a stream that strex did not make, and destroys the stream as soon as it returns.
pub(super) fn with_stream<T>(
    rig: &Rig,
    body: impl FnOnce(StreamHandle) -> Checked<T>,
) -> Checked<T> {
    let executor = rig.executor()?;
    let Some(driver) = Driver::find(rig)? else {
        let stream = executor.create_stream(Priority::Normal)?;
        let result = body(stream);
        // SAFETY: the stream is this function's, and `body` has let go of it.
        unsafe { executor.destroy_stream(stream) }?;
        return result;
    };
    let mut stream = StreamHandle(0);
    executor.make_current()?;
    // SAFETY: the pointer is to a local.
    let status = unsafe { (driver.create_stream)(&mut stream, NON_BLOCKING) };
    equal("the status of a new stream", status, 0)?;
    let result = body(stream);
    // SAFETY: as above. strex has left this device current.
    equal("the status of destroying it", unsafe { (driver.destroy_stream)(stream) }, 0)?;
    result
}
