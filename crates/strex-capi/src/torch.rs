//! The callbacks of PyTorch's `CUDAPluggableAllocator`.
//!
//! PyTorch does not check an allocation for null, but it does turn a C++ exception into a Python one.
//! So where it can take one, an error is thrown as a `std::runtime_error`, by a function of the C++
//! library. That happens outside `attempt`, with no lock held, and is the only unwinding out of here.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::sync::LazyLock;

use libloading::Library;
use strex::{Error, ErrorKind, StreamHandle};

use crate::allocator;
use crate::status::{attempt, c_string, invalid};

/// `std::__throw_runtime_error(const char*)`, which is part of libstdc++'s stable ABI.
type Throw = unsafe extern "C-unwind" fn(*const c_char) -> !;

static THROW: LazyLock<Option<(Throw, Library)>> = LazyLock::new(|| {
    // SAFETY: this is the system's C++ library, and the mangled name gives the signature.
    unsafe {
        let library = Library::new("libstdc++.so.6").ok()?;
        Some((*library.get("_ZSt21__throw_runtime_errorPKc").ok()?, library))
    }
});

/// Throws the error or, without a C++ library, prints it and returns.
fn throw(error: Error) {
    let Some((throw, _)) = &*THROW else { return print(&error) };
    // Libraries that retry with a smaller batch look for PyTorch's own words.
    let lead = if error.kind() == ErrorKind::OutOfMemory { "CUDA out of memory. " } else { "" };
    let message = c_string(&format!("{lead}strex: {error}"));
    // SAFETY: the message is copied, and every frame up to the caller may unwind.
    unsafe { throw(message.as_ptr()) }
}

fn print(error: &Error) {
    // A closed standard error is no reason to fail.
    drop(writeln!(std::io::stderr(), "strex: error: {error}"));
}

/// # Safety
///
/// As [`strex_alloc`](crate::strex_alloc).
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn strex_torch_alloc(
    size: usize,
    device: c_int,
    stream: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller's promise is the same.
    let address =
        attempt(|| unsafe { allocator::allocate(size, device, StreamHandle(stream as _)) });
    address.map_err(throw).unwrap_or(0) as _
}

/// This runs in destructors, so it cannot throw. At exit and in a forked child it does nothing.
#[unsafe(no_mangle)]
extern "C" fn strex_torch_free(pointer: *mut c_void, _size: usize, _device: c_int, _: *mut c_void) {
    match attempt(|| allocator::free(pointer as u64)) {
        Err(error) if error.kind() != ErrorKind::ProcessGone => print(&error),
        _ => {}
    }
}

/// PyTorch also passes tensors on memory that it does not own, which its own allocator ignores too.
///
/// # Safety
///
/// As [`strex_record_stream`](crate::strex_record_stream).
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn strex_torch_record_stream(pointer: *mut c_void, stream: *mut c_void) {
    // SAFETY: the caller's promise is the same.
    let record = || unsafe { allocator::record_stream(pointer as u64, StreamHandle(stream as _)) };
    attempt(record).map(drop).unwrap_or_else(throw);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn strex_torch_empty_cache() {
    attempt(|| allocator::devices_in_use().iter().try_for_each(|device| device.trim().map(drop)))
        .unwrap_or_else(throw);
}

/// Without this hook, PyTorch would accept the limit and ignore it.
#[unsafe(no_mangle)]
extern "C-unwind" fn strex_torch_refuse_fraction(fraction: f64, _device: c_int) {
    throw(invalid(format_args!(
        "the memory limit is fixed at the start; set STREX_MEMORY_FRACTION={fraction} instead"
    )));
}

/// PyTorch calls this before a capture begins. Without it, memory that a graph replays into would
/// go to other tensors. It reads none of the hook's C++ arguments, which the caller destroys.
#[unsafe(no_mangle)]
extern "C-unwind" fn strex_torch_refuse_pool() {
    throw(invalid(
        "this allocator has no private pools, which CUDA graphs (torch.cuda.graph, torch.compile's \
         \"reduce-overhead\") and MemPool need; turn those off, or use PyTorch's allocator",
    ));
}
