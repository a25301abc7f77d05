//! Loading and launching kernels.

use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;

use strex_compile::names;
use strex_platform::{
    Argument, Compiler, Error, ErrorKind, Function, FunctionHandle, Grid, ModuleHandle, Modules,
    Result, Source, StreamHandle, process,
};

use super::Vendor;
use super::device::GpuExecutor;
use super::streams::for_driver;
use crate::text;

/// A launch with more arguments than this allocates.
const INLINE_ARGUMENTS: usize = 64;
const LOG_BYTES: usize = 16 << 10;

/// Copies an image to aligned memory, with the NUL that drivers need after one that is text.
fn aligned(image: &[u8]) -> Vec<u128> {
    let mut copy = vec![0u128; image.len() / size_of::<u128>() + 1];
    // SAFETY: the new memory is longer than the image, and any bits are a number.
    unsafe { copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(image.as_ptr(), image.len()) };
    copy
}

impl<V: Vendor> GpuExecutor<V> {
    /// The kernel with exactly that symbol, if there is one.
    ///
    /// # Safety
    ///
    /// The module is live.
    unsafe fn function_at(&self, module: ModuleHandle, symbol: &str) -> Result<Option<Function>> {
        let (Ok(symbol), mut handle) = (CString::new(symbol), FunctionHandle(0)) else {
            return Ok(None);
        };
        // SAFETY: the caller gives a live module, and the pointers are to locals.
        let sizes = self.binding.run(|core| unsafe {
            core.function(&mut handle, module, symbol.as_ptr())?;
            self.vendor().prepare(handle, &self.info)
        });
        match sizes {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => Ok(Some(Function::new(handle, other?))),
        }
    }

    /// The symbols in a module's image that may be the C++ kernel of that name.
    fn mangled(&self, module: ModuleHandle, name: &str) -> Vec<String> {
        let images = self.images.lock();
        let words = images.get(&module).into_iter().flatten();
        let image: Vec<_> = words.flat_map(|word| word.to_ne_bytes()).collect();
        drop(images);
        names::symbols(&image, name).into_iter().map(str::to_owned).collect()
    }

    #[cold]
    fn explain_launch(&self, error: Error, grid: &Grid) -> Error {
        if error.kind() != ErrorKind::InvalidArgument {
            return error;
        }
        let Grid { blocks, threads, shared_bytes, .. } = grid;
        error.context(format_args!(
            "launching {blocks:?} blocks of {threads:?} threads with {shared_bytes} shared bytes, on \
             a device whose blocks have up to {} threads and {} shared bytes",
            self.info.max_threads_per_block, self.info.max_shared_bytes
        ))
    }
}

impl<V: Vendor> Modules for GpuExecutor<V> {
    unsafe fn load_module(&self, image: &[u8]) -> Result<ModuleHandle> {
        let (image, mut log) = (aligned(image), vec![0; LOG_BYTES]);
        // SAFETY: the caller gives a well-formed image, whose copy is kept below.
        let load = |_: &_| unsafe { self.vendor().load_module(image.as_ptr().cast(), &mut log) };
        let module = self.binding.run(load).map_err(|error| {
            let (architecture, log) = (self.info.description.architecture(), text(&log));
            let message = format!("loading an image on {architecture}: {error}\n{log}");
            Error::new(error.kind(), message.trim_end())
        })?;
        self.images.lock().insert(module, image);
        Ok(module)
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        self.binding.release("a module", |core| {
            // Taken out first, since another thread may get the same handle once it is unloaded.
            let image = self.images.lock().remove(&module);
            // SAFETY: the caller gives up an idle module.
            let unloaded = unsafe { core.unload_module(module) };
            unloaded.inspect_err(|_| self.images.lock().extend(image.map(|image| (module, image))))
        })
    }

    unsafe fn function(&self, module: ModuleHandle, name: &str) -> Result<Function> {
        // SAFETY: the caller gives a live module.
        let find = |symbol: &str| unsafe { self.function_at(module, symbol) };
        if let Some(function) = find(name)? {
            return Ok(function);
        }
        let symbols = self.mangled(module, name);
        let found = symbols.iter().filter_map(|symbol| find(symbol).transpose());
        match <[_; 1]>::try_from(found.collect::<Result<Vec<_>>>()?) {
            Ok([function]) => Ok(function),
            Err(_) => Err(names::unknown(name)),
        }
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        grid: &Grid,
        arguments: &[Argument],
    ) -> Result<()> {
        V::check_grid(grid)?;
        let count = arguments.len();
        let (mut few, mut many) = ([MaybeUninit::uninit(); INLINE_ARGUMENTS + 1], Vec::new());
        let values = few.get_mut(..=count).unwrap_or_else(|| {
            many.resize(count + 1, MaybeUninit::uninit());
            &mut many
        });
        for (value, argument) in values.iter_mut().zip(arguments) {
            value.write(argument.value);
        }
        // Newer compilers give a kernel the size of its dynamic shared memory in a hidden
        // parameter. HIP 6.0 mistakes that for an ordinary parameter, and reads one more argument
        // than the caller gave. No other driver reads this entry.
        values[count].write((&raw const grid.shared_bytes).cast::<c_void>());
        let (stream, values, extra) =
            (for_driver(stream), values.as_mut_ptr().cast(), std::ptr::null_mut());
        let Grid { blocks: [bx, by, bz], threads: [tx, ty, tz], shared_bytes, .. } = *grid;
        // SAFETY: the caller vouches for the kernel and its arguments, which the driver only reads.
        let launched = self.binding.run(|core| unsafe {
            core.launch(function, bx, by, bz, tx, ty, tz, shared_bytes, stream, values, extra)
        });
        launched.map_err(|error| self.explain_launch(error, grid))
    }
}

impl<V: Vendor> Compiler for GpuExecutor<V> {
    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        self.compile_source(&Source::new(source).with_options(options))
    }

    fn compile_source(&self, source: &Source) -> Result<Vec<u8>> {
        process::check()?;
        self.vendor().compile(&self.info, source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_of_any_length_is_followed_by_a_nul() {
        for length in 0..40 {
            let copy = aligned(&vec![b'x'; length]);
            let bytes: Vec<_> = copy.iter().flat_map(|word| word.to_ne_bytes()).collect();
            assert_eq!(bytes.iter().position(|&byte| byte == 0), Some(length));
        }
    }
}
