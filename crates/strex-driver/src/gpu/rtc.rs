//! Run-time compilers with the shape that NVRTC and hipRTC have in common.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr::null;

pub use strex_compile::pipeline::Backend;
use strex_compile::pipeline::{self, Target};
use strex_compile::{names, prelude};
use strex_platform::{Error, ErrorKind, Result, Source};

use crate::{Library, Outcome, symbols, text};

/// A source on its way through the compiler.
pub type Program = usize;

symbols! {
    /// A compiler's calls.
    pub struct RtcCalls(RtcNames) {
        fn create(
            program: *mut Program,
            source: *const c_char,
            name: *const c_char,
            header_count: c_int,
            headers: *const *const c_char,
            header_names: *const *const c_char
        );
        fn destroy(program: *mut Program);
        fn add_name(program: Program, name: *const c_char);
        fn compile(program: Program, count: c_int, options: *const *const c_char);
        fn lowered_name(program: Program, name: *const c_char, symbol: *mut *const c_char);
        fn log_size(program: Program, bytes: *mut usize);
        fn log(program: Program, text: *mut c_char);
        fn image_size(program: Program, bytes: *mut usize);
        fn image(program: Program, image: *mut c_char);
    }
}

/// A run-time compiler for one kind of image. Its results are kept in the user's cache.
#[derive(Debug)]
pub struct Rtc {
    calls: RtcCalls,
    backend: Backend,
    /// Identifies this compiler in the cache, by its file's path, size and time. A version number
    /// would not do, because hipRTC's never changes.
    identity: String,
}

/// An image, and the symbol of each kernel that was asked for.
pub type Compiled = (Vec<u8>, Vec<String>);

impl Rtc {
    /// Finds the compiler's symbols.
    ///
    /// # Safety
    ///
    /// The library's symbols of these names have the signatures and meanings of [`RtcCalls`].
    pub unsafe fn load(library: &Library, names: &RtcNames, backend: Backend) -> Result<Self> {
        let path = library.path().canonicalize().unwrap_or_else(|_| library.path().to_owned());
        let file = path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
        // SAFETY: the caller's promise.
        let calls = unsafe { RtcCalls::load(library, names) }?;
        Ok(Self { calls, backend, identity: format!("{path:?} {file:?}") })
    }

    /// Compiles a source in the dialect. Its options must select `target`. `toolkit` has the folders
    /// of a CUDA toolkit's headers.
    ///
    /// # Safety
    ///
    /// The compiler survives these options: hipRTC crashes on a target that it does not know.
    pub unsafe fn compile(
        &self,
        source: &Source,
        target: &str,
        wave_width: u32,
        toolkit: &[PathBuf],
    ) -> Result<Vec<u8>> {
        let (backend, compiler) = (self.backend, self.identity.as_str());
        let described =
            Target { backend, compiler, name: target, wave_width, toolkit, settings: &[] };
        pipeline::compile(source, &described, |unit| {
            let (options, kernels) = (c_strings(&unit.options)?, c_strings(source.kernels())?);
            // SAFETY: the caller's promise.
            let (image, log) = unsafe { self.run(&c_string(&unit.text)?, &options, &kernels) };
            let cause = match image {
                Ok((mut image, symbols)) if !image.is_empty() => {
                    tracing::debug!(target, log, "compiled a kernel");
                    names::append(&mut image, source.kernels(), &symbols);
                    return Ok(image);
                }
                Ok(_) => "these options give no image".to_owned(),
                Err(failure) => failure.to_string(),
            };
            let message = format!("the source did not compile for {target}: {cause}\n{log}");
            Err(Error::new(ErrorKind::Compile, message.trim_end()))
        })
    }

    /// Compiles a text exactly as given, without the cache. The second result is the compiler's
    /// log.
    ///
    /// # Safety
    ///
    /// As for [`compile`](Self::compile).
    pub unsafe fn run(
        &self,
        source: &CStr,
        options: &[CString],
        kernels: &[CString],
    ) -> (Outcome<Compiled>, String) {
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let name = CString::new(prelude::FILE_NAME).unwrap_or_default();
        let (calls, mut program) = (&self.calls, 0);
        // SAFETY: the strings outlive the program, which is used only while it is live. A symbol is a
        // string that the program owns.
        unsafe {
            let created =
                calls.create(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null());
            if let Err(failure) = created {
                return (Err(failure), String::new());
            }
            let compiled = (kernels.iter())
                .try_for_each(|kernel| calls.add_name(program, kernel.as_ptr()))
                .and_then(|()| calls.compile(program, options.len() as c_int, options.as_ptr()));
            let log = self.read(program, RtcCalls::log_size, RtcCalls::log).unwrap_or_default();
            let symbol = |kernel: &CString| {
                let mut symbol = c"".as_ptr();
                calls.lowered_name(program, kernel.as_ptr(), &mut symbol)?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
            };
            let image = compiled.and_then(|()| {
                let image = self.read(program, RtcCalls::image_size, RtcCalls::image)?;
                Ok((image, kernels.iter().map(symbol).collect::<Outcome<_>>()?))
            });
            let _ = calls.destroy(&mut program);
            (image, text(&log))
        }
    }

    /// # Safety
    ///
    /// The program is live, and `size` tells how much `get` writes.
    unsafe fn read(
        &self,
        program: Program,
        size: unsafe fn(&RtcCalls, Program, *mut usize) -> Outcome,
        get: unsafe fn(&RtcCalls, Program, *mut c_char) -> Outcome,
    ) -> Outcome<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the caller's promise. The spare byte is for a NUL that the size leaves out.
        unsafe {
            size(&self.calls, program, &mut length)?;
            let mut bytes = vec![0u8; length + 1];
            if length > 0 {
                get(&self.calls, program, bytes.as_mut_ptr().cast())?;
            }
            bytes.truncate(length);
            Ok(bytes)
        }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, format!("{text:?} has a NUL character"))
    })
}

fn c_strings(texts: &[String]) -> Result<Vec<CString>> {
    texts.iter().map(|text| c_string(text)).collect()
}

/// The same source with other options.
pub fn with_options(source: &Source, options: &[&str]) -> Source {
    let bare = Source::new(source.text()).with_options(options);
    let named = source.kernels().iter().fold(bare, Source::with_kernel);
    source.headers().fold(named, |source, (name, text)| source.with_header(name, text))
}

/// Splits off the options that choose a target, written `flag=value` or `flag value`, and gives the
/// last value with the other options.
pub fn split_target<'a>(
    options: &'a [impl AsRef<str>],
    flags: &[&str],
) -> (Option<&'a str>, Vec<&'a str>) {
    let (mut target, mut rest) = (None, Vec::new());
    let mut options = options.iter().map(|option| option.as_ref().trim()).filter(|o| !o.is_empty());
    while let Some(option) = options.next() {
        match option.split_once(['=', ' ']) {
            Some((flag, value)) if flags.contains(&flag) => target = Some(value.trim()),
            None if flags.contains(&option) => target = Some(options.next().unwrap_or_default()),
            _ => rest.push(option),
        }
    }
    (target, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_found_however_it_is_written() {
        for options in
            [&["-arch=a", "-DN=1"][..], &["-DN=1", "", " -arch a"], &["-arch", "a", "-DN=1"]]
        {
            assert_eq!(split_target(options, &["-arch"]), (Some("a"), vec!["-DN=1"]));
        }
        assert_eq!(split_target(&["-archive"], &["-arch"]), (None, vec!["-archive"]));
    }
}
