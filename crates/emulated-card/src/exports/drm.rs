//! The functions of libdrm that ROCr calls, to name a card and to map pages on it.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::sync::Arc;

use libc::EINVAL;

use super::loaded_symbol;
use crate::driver::memory::{Buffer, PAGE_BYTES};
use crate::driver::{Driver, TICKS_PER_SECOND};
use crate::missing;

/// `cargo xtask test-rocm` tells the card from hardware by the last word.
const NAME: &CStr = c"AMD GPU (emulated)";

const LIBRARIES: [&CStr; 2] = [c"libdrm_amdgpu.so.1", c"libdrm.so.2"];
const DRM_VERSION: (u32, u32) = (3, 57);
const VEGA_FAMILY: u32 = 141;
const MMAP_COMMAND: c_ulong = 1;
const MAP: u32 = 1;
const UNMAP: u32 = 2;

/// What an `amdgpu_device_handle` points to.
struct Device {
    card: usize,
    fd: c_int,
}

/// What an `amdgpu_bo_handle` points to: a buffer that one card has imported.
struct Imported {
    card: usize,
    buffer: Arc<Buffer>,
}

/// `amdgpu_bo_import_result`.
#[repr(C)]
struct Import(*mut Imported, u64);

/// `amdgpu_gpu_info`, in words, with the places of the two fields that are not zero.
type GpuInfo = [u32; 104];
const FAMILY_WORD: usize = 3;
const COUNTER_KILOHERTZ_WORD: usize = 18;

/// Defines functions that take the running driver before their C arguments. Where no driver runs,
/// they call the real libdrm, whose handles are its own: so a pointer is followed only in a body.
macro_rules! export {
    ($(fn $name:ident($driver:pat, $($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            if let Some($driver) = Driver::running() {
                return $body;
            }
            let name = CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes());
            let real = name.ok().and_then(|name| loaded_symbol(&LIBRARIES, name));
            let real = real.unwrap_or_else(|| missing(concat!(stringify!($name), " without ROCr")));
            type Real = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: libdrm's function of this name has this signature, and the arguments are for it.
            unsafe { std::mem::transmute::<*mut std::ffi::c_void, Real>(real)($($argument),*) }
        }
    )*};
}

export! {
    fn drmOpenRender(driver, minor: c_int) -> c_int {
        driver.open_render_node(minor as usize).unwrap_or(-libc::ENOENT)
    }

    fn amdgpu_device_initialize(
        driver, fd: c_int, major: *mut u32, minor: *mut u32, device: *mut *mut Device
    ) -> c_int {
        let Some(card) = driver.card_of_render_node(fd) else { return -EINVAL };
        let made = Box::new(Device { card, fd: driver.memory.new_descriptor() });
        // SAFETY: the caller gives places for the three results.
        unsafe { ((*major, *minor), *device) = (DRM_VERSION, Box::into_raw(made)) };
        0
    }

    // libdrm counts references to a device, and ROCr goes on using one that it has given up.
    fn amdgpu_device_deinitialize(_, _device: *mut Device) -> c_int {
        0
    }

    fn amdgpu_device_get_fd(_, device: *const Device) -> c_int {
        // SAFETY: the handle is from `amdgpu_device_initialize`, and is never freed.
        unsafe { (*device).fd }
    }

    fn amdgpu_get_marketing_name(_, _device: *const Device) -> *const c_char {
        NAME.as_ptr()
    }

    fn amdgpu_query_gpu_info(_, _device: *const Device, place: *mut GpuInfo) -> c_int {
        let mut info: GpuInfo = [0; _];
        info[FAMILY_WORD] = VEGA_FAMILY;
        info[COUNTER_KILOHERTZ_WORD] = (TICKS_PER_SECOND / 1000) as u32;
        // SAFETY: the caller gives a place for it.
        unsafe { place.write(info) };
        0
    }

    fn amdgpu_bo_import(
        driver, device: *const Device, _kind: u32, fd: c_int, result: *mut Import
    ) -> c_int {
        let Some(buffer) = driver.memory.import(fd) else { return -EINVAL };
        // SAFETY: the handle is from `amdgpu_device_initialize`, and the caller gives a place.
        unsafe {
            let (card, bytes) = ((*device).card, buffer.bytes);
            result.write(Import(Box::into_raw(Box::new(Imported { card, buffer })), bytes));
        }
        0
    }

    fn amdgpu_bo_free(_, imported: *mut Imported) -> c_int {
        // SAFETY: the handle is from `amdgpu_bo_import`, and the caller gives it up.
        drop(unsafe { Box::from_raw(imported) });
        0
    }

    // ROCr takes a buffer's handle only to ask, with the next function, for its offset in the file.
    fn amdgpu_bo_export(_, imported: *const Imported, _kind: u32, handle: *mut u32) -> c_int {
        // SAFETY: the handle is from `amdgpu_bo_import`, and the caller gives a place.
        unsafe { *handle = ((&*imported).buffer.offset.unwrap_or(0) / PAGE_BYTES) as u32 };
        0
    }

    fn drmCommandWriteRead(
        _, _fd: c_int, command: c_ulong, data: *mut u64, _size: c_ulong
    ) -> c_int {
        if command != MMAP_COMMAND {
            missing(format_args!("DRM command {command:#x}"));
        }
        // SAFETY: this command's data is a 32-bit handle, which a 64-bit offset replaces.
        unsafe { *data = u64::from(*data as u32) * PAGE_BYTES };
        0
    }

    fn amdgpu_bo_va_op(
        driver, imported: *const Imported, offset: u64, bytes: u64, address: u64, _flags: u64,
        operation: u32
    ) -> c_int {
        // SAFETY: the handle is from `amdgpu_bo_import`.
        let Imported { card, buffer } = unsafe { &*imported };
        let pages = &driver.memory.cards[*card].pages;
        let is_done = match operation {
            MAP => pages.span(address).is_err() && buffer.map(pages, address, offset, bytes),
            UNMAP => pages.unmap(address, buffer.clone()),
            _ => missing(format_args!("operation {operation} of amdgpu_bo_va_op")),
        };
        if is_done { 0 } else { -EINVAL }
    }

    // ROCr shares memory between processes with these. The real ones would crash on our handles.
    fn amdgpu_bo_cpu_map(_, _imported: usize, _place: usize) -> c_int {
        refuse_sharing()
    }

    fn amdgpu_bo_query_info(_, _imported: usize, _place: usize) -> c_int {
        refuse_sharing()
    }

    fn amdgpu_bo_set_metadata(_, _imported: usize, _metadata: usize) -> c_int {
        refuse_sharing()
    }
}

fn refuse_sharing() -> c_int {
    missing("sharing memory between processes")
}
