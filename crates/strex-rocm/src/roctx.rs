//! Attaching to AMD's profilers, so that they show labels as ROCTx ranges.

use std::path::Path;

use strex_driver::gpu::Ranges;
use strex_driver::{Library, installed};
use strex_platform::{Error, Result};

/// The variable that each generation of profiler sets, and the library whose ranges it sees:
/// `rocprofv3` first, and then `rocprof` and `rocprofv2`.
const PROFILERS: [(&str, &[&str]); 2] = [
    ("ROCP_TOOL_LIBRARIES", &["librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0"]),
    ("HSA_TOOLS_LIB", &["libroctx64.so.4"]),
];

/// The calls that the attached profiler sees, if there is one. HIP's library is in `folder`.
pub(crate) fn attach(folder: &Path) -> Option<Ranges> {
    let is_set = |variable: &str| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
    let (_, files) = PROFILERS.into_iter().find(|(variable, _)| is_set(variable))?;
    let warn = |error: &Error| tracing::warn!("labels will not be ROCTx ranges: {error}");
    load(files, folder).inspect_err(warn).ok()
}

fn load(files: &[&str], folder: &Path) -> Result<Ranges> {
    let folders = [vec![folder.to_owned()], installed::rocm_libraries()].concat();
    // SAFETY: a library of that name is AMD's, whose two functions have these types. It is never unloaded.
    unsafe {
        let library = Library::find(files, &folders)?;
        Ok(Ranges::new(library.symbol("roctxRangePushA")?, library.symbol("roctxRangePop")?))
    }
}
