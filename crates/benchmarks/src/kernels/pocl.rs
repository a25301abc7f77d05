//! PoCL, an OpenCL implementation for CPUs, loaded at run time.
//!
//! No OpenCL object is released: there are few, and they last until the benchmark ends.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use strex_driver::Library;

use super::cases::Case;

/// Names a folder that has an OpenCL loader which finds PoCL. `ci/peer.sh pocl` prints one.
const VARIABLE: &str = "STREX_POCL";

type Handle = *mut c_void;
type Status = i32;
type Unused = *const c_void;

const PLATFORM_VERSION: u32 = 0x901;
const DEVICE_TYPE_CPU: u64 = 2;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const MEM_COPY_HOST_PTR: u64 = 32;

/// Declares the functions that are called, under OpenCL's names and with its signatures.
macro_rules! api {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[expect(non_snake_case, reason = "these are OpenCL's names")]
        struct Api { $($name: unsafe extern "C" fn($($parameter),*) -> $result,)* }

        impl Api {
            /// # Safety
            ///
            /// The library is an OpenCL loader.
            unsafe fn of(library: &Library) -> Result<Self> {
                // SAFETY: each field has the signature that OpenCL gives to its name.
                Ok(unsafe { Self { $($name: library.symbol(stringify!($name))?,)* } })
            }
        }
    };
}

api! {
    clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
    clGetPlatformInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
    clCreateContext(Unused, u32, &Handle, Unused, Unused, &mut Status) -> Handle;
    clCreateCommandQueue(Handle, Handle, u64, &mut Status) -> Handle;
    clCreateProgramWithSource(Handle, u32, &*const u8, &usize, &mut Status) -> Handle;
    clBuildProgram(Handle, u32, &Handle, *const c_char, Unused, Unused) -> Status;
    clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize) -> Status;
    clCreateKernel(Handle, *const c_char, &mut Status) -> Handle;
    clCreateBuffer(Handle, u64, usize, *const u32, &mut Status) -> Handle;
    clSetKernelArg(Handle, u32, usize, *const c_void) -> Status;
    clEnqueueNDRangeKernel(Handle, Handle, u32, Unused, &[usize; 3], &[usize; 3], u32, Unused, Unused) -> Status;
    clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut f32, u32, Unused, Unused) -> Status;
    clFinish(Handle) -> Status;
}

/// Build options with which PoCL may fuse a product with a sum, but keeps the order of a sum.
pub(super) const IN_ORDER: &CStr = c"-cl-std=CL3.0";

/// Build options with which PoCL may also reorder sums, which strex never does.
pub(super) const FAST_MATH: &CStr = c"-cl-std=CL3.0 -cl-fast-relaxed-math -w";

fn check(status: Status) -> Result<()> {
    ensure!(status == 0, "OpenCL gave the error {status}");
    Ok(())
}

fn create(call: impl FnOnce(&mut Status) -> Handle) -> Result<Handle> {
    let mut status = 0;
    let handle = call(&mut status);
    check(status).map(|()| handle)
}

/// The text that `query` writes, given the size and address of a buffer.
fn text(query: impl FnOnce(usize, *mut u8) -> Status) -> Result<String> {
    let mut bytes = vec![0; 1 << 16];
    check(query(bytes.len(), bytes.as_mut_ptr()))?;
    Ok(CStr::from_bytes_until_nul(&bytes)?.to_string_lossy().into_owned())
}

/// PoCL's CPU device, with one in-order queue.
pub(super) struct Pocl {
    api: Api,
    device: Handle,
    context: Handle,
    queue: Handle,
    /// With its version, as in `PoCL 7.1`.
    pub(super) name: String,
}

/// A program that has been built.
pub(super) struct Program(Handle);

/// A kernel with its arguments set.
pub(super) struct Launch<'a> {
    pocl: &'a Pocl,
    case: &'a Case,
    kernel: Handle,
    output: Handle,
}

impl Pocl {
    pub(super) fn load() -> Result<Self> {
        let Some(folder) = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()) else {
            bail!("{VARIABLE} is not set; set it to what `ci/peer.sh pocl` prints");
        };
        // SAFETY: a library of that name is an OpenCL loader. Each call gets handles that earlier
        // calls gave, and buffers of the sizes that it is told.
        unsafe {
            let api = Api::of(&Library::find_in(&["libOpenCL.so.1"], &PathBuf::from(folder))?)?;
            let (mut platforms, mut device) = ([null_mut(); 16], null_mut());
            check((api.clGetPlatformIDs)(16, platforms.as_mut_ptr(), null_mut()))?;
            let named = |platform: Handle| {
                let version = text(|size, to| {
                    (api.clGetPlatformInfo)(platform, PLATFORM_VERSION, size, to, null_mut())
                });
                let number = version.ok()?.split_once("PoCL ")?.1.split(' ').next()?.to_owned();
                Some((platform, format!("PoCL {number}")))
            };
            let (platform, name) = (platforms.into_iter().filter(|platform| !platform.is_null()))
                .find_map(named)
                .context("the OpenCL loader does not find PoCL")?;
            check((api.clGetDeviceIDs)(platform, DEVICE_TYPE_CPU, 1, &mut device, null_mut()))?;
            let context =
                create(|status| (api.clCreateContext)(null(), 1, &device, null(), null(), status))?;
            let queue = create(|status| (api.clCreateCommandQueue)(context, device, 0, status))?;
            Ok(Self { api, device, context, queue, name })
        }
    }

    /// Parses the source. PoCL generates a kernel's code at its first launch, for that block size.
    pub(super) fn build(&self, source: &str, options: &CStr) -> Result<Program> {
        let Self { api, device, context, .. } = self;
        // SAFETY: the handles are live, and each text has the length that is given or ends with NUL.
        unsafe {
            let program = create(|status| {
                (api.clCreateProgramWithSource)(
                    *context,
                    1,
                    &source.as_ptr(),
                    &source.len(),
                    status,
                )
            })?;
            if (api.clBuildProgram)(program, 1, device, options.as_ptr(), null(), null()) != 0 {
                let log = text(|size, to| {
                    (api.clGetProgramBuildInfo)(
                        program,
                        *device,
                        PROGRAM_BUILD_LOG,
                        size,
                        to,
                        null_mut(),
                    )
                });
                bail!("{} rejects the kernels:\n{}", self.name, log?);
            }
            Ok(Program(program))
        }
    }

    pub(super) fn prepare<'a>(&'a self, program: &Program, case: &'a Case) -> Result<Launch<'a>> {
        let (api, name) = (&self.api, CString::new(case.kernel)?);
        // SAFETY: the handles are live, and OpenCL copies each buffer and argument during its call.
        unsafe {
            let kernel = create(|status| (api.clCreateKernel)(program.0, name.as_ptr(), status))?;
            let (mut index, mut output) = (0, null_mut());
            for words in case.inputs.iter().chain([&vec![0; case.output_len]]) {
                let (size, from) = (size_of_val(&words[..]), words.as_ptr());
                output = create(|status| {
                    (api.clCreateBuffer)(self.context, MEM_COPY_HOST_PTR, size, from, status)
                })?;
                let value = (&raw const output).cast();
                check((api.clSetKernelArg)(kernel, index, size_of::<Handle>(), value))?;
                index += 1;
            }
            check((api.clSetKernelArg)(kernel, index, 4, (&raw const case.n).cast()))?;
            Ok(Launch { pocl: self, case, kernel, output })
        }
    }
}

impl Launch<'_> {
    /// Queues the kernel that many times, and waits for the last.
    pub(super) fn run(&self, times: usize) -> Result<()> {
        let (Pocl { api, queue, .. }, grid) = (self.pocl, self.case.grid);
        let local = grid.threads.map(|threads| threads as usize);
        let global = std::array::from_fn(|axis| local[axis] * grid.blocks[axis] as usize);
        // SAFETY: the handles are live, and the case's buffers fit its kernel and its grid.
        unsafe {
            for _ in 0..times {
                let enqueue = api.clEnqueueNDRangeKernel;
                check(enqueue(*queue, self.kernel, 3, null(), &global, &local, 0, null(), null()))?;
            }
            check((api.clFinish)(*queue))
        }
    }

    pub(super) fn output(&self) -> Result<Vec<f32>> {
        let Pocl { api, queue, .. } = self.pocl;
        let mut floats = vec![0f32; self.case.output_len];
        let (size, to) = (size_of_val(&floats[..]), floats.as_mut_ptr());
        // SAFETY: both buffers have that size, and the read blocks until it is done.
        check(unsafe {
            (api.clEnqueueReadBuffer)(*queue, self.output, 1, 0, size, to, 0, null(), null())
        })?;
        Ok(floats)
    }
}
