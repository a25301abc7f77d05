//! The exported C functions. Each caller keeps the contract that the vendor documents for it.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use strex_platform::{DeviceInfo, NodeHandle};

use crate::model::{self, Driver, Fence};
use crate::status::{Fault, INVALID_VALUE, NOT_SUPPORTED, Result};
use crate::{Vendor, gate};

/// Exports functions that return a status. Each call passes the checks in `gate.rs`.
macro_rules! exports {
    ($vendor:expr; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(clippy::too_many_arguments)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            let arguments = || {
                let list: &[String] = &[$(format!(" {}={:?}", stringify!($argument), $argument)),*];
                list.concat()
            };
            $crate::gate::call($vendor, stringify!($name), arguments, || $body)
        }
    )*};
}

/// Exports, under a vendor's names, the calls that shape a graph during its capture.
macro_rules! node_exports {
    ($vendor:expr; $info:ident $update:ident $add_graph:ident $add_record:ident) => {
        exports! { $vendor;
            fn $info(
                stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<usize>,
                frontier: Out<*const super::NodeHandle>, count: Out<usize>
            ) {
                let mut driver = driver()?;
                let (state, building, nodes) = driver.capture_info(stream)?;
                status.set(state)?;
                id.offer(building as u64)?;
                graph.offer(building)?;
                frontier.offer(nodes.as_ptr())?;
                count.offer(nodes.len())
            }
            fn $update(stream: usize, nodes: *const super::NodeHandle, count: usize, flags: u32) {
                // SAFETY: the caller gives that many nodes.
                driver()?.set_frontier(stream, unsafe { super::array(nodes, count) }, flags)
            }
            fn $add_graph(
                node: Out<super::NodeHandle>, graph: usize, after: *const super::NodeHandle,
                count: usize, inner: usize
            ) {
                // SAFETY: the caller gives that many nodes.
                node.set(driver()?.add_graph(graph, unsafe { super::array(after, count) }, inner)?)
            }
            fn $add_record(
                node: Out<super::NodeHandle>, graph: usize, after: *const super::NodeHandle,
                count: usize, event: usize
            ) {
                // SAFETY: the caller gives that many nodes.
                node.set(driver()?.add_record(graph, unsafe { super::array(after, count) }, event)?)
            }
        }
    };
}

mod blas;
mod control;
mod cuda;
mod hip;
mod nccl;
mod rtc;

/// An output parameter. Rust code cannot construct one, so the pointer always comes from a C
/// caller, who vouches for it.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(&self, value: T) -> Result {
        rule!(!self.0.is_null(), "a result's pointer is null");
        // SAFETY: the caller gave a place for a `T`.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For a result that the caller may decline with a null pointer.
    fn offer(&self, value: T) -> Result {
        if self.0.is_null() { Ok(()) } else { self.set(value) }
    }
}

impl Out<u8> {
    /// # Safety
    ///
    /// The place has room for the bytes.
    unsafe fn write(&self, bytes: &[u8]) -> Result {
        rule!(!self.0.is_null(), "a result's pointer is null");
        // SAFETY: as the caller promises.
        unsafe { self.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Writes a C string, cut to the room that the C caller states.
    fn set_text(&self, text: &str, room: c_int) -> Result {
        let most = usize::try_from(room).ok().and_then(|room| room.checked_sub(1));
        let kept = &text.as_bytes()[..text.len().min(most.ok_or(INVALID_VALUE)?)];
        // SAFETY: with its NUL, the text fits the stated room.
        unsafe { self.write(&[kept, &[0]].concat()) }
    }
}

impl<T> fmt::Debug for Out<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

/// A C string. Only a C caller can make one, and it vouches for the pointer.
#[derive(Debug)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Result<&str> {
        rule!(!self.0.is_null(), "a string is null");
        // SAFETY: the caller gave a C string that outlives the call.
        let text = unsafe { CStr::from_ptr(self.0) };
        text.to_str().map_err(|error| Fault::Violation(error.to_string()))
    }
}

/// The array that a C caller gave with its length.
///
/// # Safety
///
/// Unless the count is zero, that many values are there for the length of the call.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Queues work, unless `STANDIN_IDLE` is set.
#[inline]
fn enqueue(vendor: Vendor, work: impl FnOnce(&mut Driver) -> Result) -> Result {
    if gate::is_idle() { Ok(()) } else { work(&mut *model::lock(vendor)?) }
}

/// Waits for a fence without holding the driver's lock, unless `STANDIN_IDLE` is set.
#[inline]
fn wait(vendor: Vendor, fence: impl FnOnce(&mut Driver) -> Result<Fence>) -> Result {
    if gate::is_idle() {
        return Ok(());
    }
    let fence = fence(&mut *model::lock(vendor)?)?;
    fence.wait()
}

fn elapsed(vendor: Vendor, start: usize, end: usize) -> Result<f32> {
    if gate::is_idle() { Ok(0.0) } else { model::lock(vendor)?.elapsed_milliseconds(start, end) }
}

/// A card's name, marked so that no report takes it for hardware.
fn card_name(info: &DeviceInfo) -> String {
    format!("{} (stand-in)", info.description.name())
}

/// The hexadecimal digits of a UUID such as `GPU-1f…`.
fn uuid_digits(info: &DeviceInfo) -> String {
    let text = info.uuid.as_deref().unwrap_or_default();
    text.trim_start_matches("GPU-").replace('-', "")
}

/// `CUmemLocation` and `hipMemLocation`.
#[derive(Debug)]
#[repr(C)]
struct Location {
    kind: u32,
    id: c_int,
}

impl Location {
    fn device(&self) -> Result<c_int> {
        rule!(self.kind == 1, "the location's type is {}, which is not a device", self.kind);
        Ok(self.id)
    }
}

/// `CUmemAllocationProp` and `hipMemAllocationProp`, up to the flags that both have.
#[derive(Debug)]
#[repr(C)]
struct AllocationProp {
    kind: u32,
    requested_handle_types: u32,
    location: Location,
    win32_handle_metadata: usize,
    compression_type: u8,
    is_rdma_capable: u8,
}

impl AllocationProp {
    fn device(&self) -> Result<c_int> {
        rule!(self.kind == 1, "the allocation's type is {}, which is not pinned", self.kind);
        rule!(self.win32_handle_metadata == 0, "Windows metadata must be null");
        if self.requested_handle_types != 0 || self.compression_type != 0 {
            return Err(NOT_SUPPORTED);
        }
        self.location.device()
    }

    fn granularity(&self, vendor: Vendor, option: u32) -> Result<usize> {
        rule!(option <= 1, "{option} is neither the minimum nor the recommended granularity");
        Ok(model::lock(vendor)?.page_size(self.device()?)?.ok_or(NOT_SUPPORTED)? as usize)
    }
}

/// `CUmemAccessDesc` and `hipMemAccessDesc`.
#[repr(C)]
struct AccessDesc {
    location: Location,
    flags: u32,
}

fn set_access(vendor: Vendor, address: u64, bytes: u64, list: &[AccessDesc]) -> Result {
    rule!(!list.is_empty(), "the list of locations is empty");
    list.iter().try_for_each(|AccessDesc { location, flags }| {
        rule!(matches!(flags, 0 | 3), "the stand-in knows no access and full access, not {flags}");
        model::lock(vendor)?.set_access(address, bytes, location.device()?, *flags == 3)
    })
}
