//! Labels, which name buffers and work in every tool that shows them.

use std::ffi::CString;
use std::sync::Arc;

use strex_platform::{LabelRanges, process};

use crate::Device;
use crate::profile::HostSpan;
use crate::scope::{self, Set};

/// A label that is in force on this thread until this is dropped.
struct Labelled<'a> {
    _label: Set<Arc<str>>,
    _span: Option<HostSpan<'a>>,
    ranges: Option<&'a dyn LabelRanges>,
}

impl Device {
    /// Runs `body`, and labels the buffers that this thread allocates meanwhile, and the work that it
    /// queues.
    ///
    /// ```
    /// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
    /// let weights = device.with_label("weights", || device.stream().zeros::<f32>(1024))?;
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// A recorded trace, a profile, the sanitizer's findings and the simulator's races all show the
    /// innermost label. Under NVIDIA's or AMD's profiler, `body` is also an NVTX or ROCTx range. With
    /// none of these, a label costs one branch.
    #[inline]
    pub fn with_label<R>(&self, label: &str, body: impl FnOnce() -> R) -> R {
        let _labelled = self.wants_labels().then(|| Labelled::new(self, label));
        body()
    }
}

impl<'a> Labelled<'a> {
    #[cold]
    fn new(device: &'a Device, label: &'a str) -> Self {
        let ranges = device.hub().executor().label_ranges().filter(|_| process::check().is_ok());
        if let Some(ranges) = ranges {
            ranges.push(&CString::new(label.replace('\0', " ")).expect("it has no NUL left"));
        }
        let span = device.profiler().and_then(|profiler| profiler.span("label", label));
        Self { _label: scope::set_label(label), _span: span, ranges }
    }
}

impl Drop for Labelled<'_> {
    fn drop(&mut self) {
        if let Some(ranges) = self.ranges.filter(|_| process::check().is_ok()) {
            ranges.pop();
        }
    }
}
