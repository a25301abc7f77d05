//! Asking whether there is a GPU that a test can use. Nothing here creates a context or fails.

use std::fmt;

use strex::{DeviceInfo, Runtime};
use strex_desc::Architecture;

/// Whether strex finds any GPU, real or simulated. The CPU does not count.
pub fn gpu_available() -> bool {
    Gpu::any().is_available()
}

/// The kind of GPU that a test needs.
///
/// It looks among the devices of [`strex::runtime`], so call [`strex::init`] first if the test has
/// options.
///
/// # Examples
///
/// Test the `bf16` path only on a card that has it:
///
/// ```
/// use strex_test::Gpu;
///
/// match Gpu::cuda_at_least(8, 0).find() {
///     Ok(index) => println!("testing bf16 on {}", strex::open(index)?),
///     Err(reason) => println!("not testing bf16: {reason}"),
/// }
/// # Ok::<(), strex::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The least CUDA capability, or `None` if any vendor will do.
    capability: Option<(u32, u32)>,
}

impl Gpu {
    /// A GPU of any vendor.
    pub const fn any() -> Self {
        Self { capability: None }
    }

    /// An NVIDIA GPU.
    pub const fn cuda() -> Self {
        Self::cuda_at_least(0, 0)
    }

    /// An NVIDIA GPU with at least this compute capability. No AMD GPU is one.
    pub const fn cuda_at_least(major: u32, minor: u32) -> Self {
        Self { capability: Some((major, minor)) }
    }

    /// Whether this device is such a GPU.
    pub fn matches(self, device: &DeviceInfo) -> bool {
        let architecture = device.description.architecture();
        let new_enough = |(major, minor)| architecture.is_cuda_at_least(major, minor);
        device.is_gpu && self.capability.is_none_or(new_enough)
    }

    /// Whether there is such a GPU. A missing or broken driver makes this false.
    pub fn is_available(self) -> bool {
        self.find().is_ok()
    }

    /// The index of the first such GPU, for [`strex::open`], or else a reason to skip the test.
    pub fn find(self) -> Result<usize, String> {
        match strex::runtime() {
            Ok(runtime) => self.find_in(runtime),
            Err(error) => Err(format!("needs {self}; {error}")),
        }
    }

    /// Like [`find`](Self::find), among the devices of `runtime`.
    pub fn find_in(self, runtime: &Runtime) -> Result<usize, String> {
        let devices = || runtime.devices().iter().map(|device| device.info());
        devices().position(|device| self.matches(device)).ok_or_else(|| {
            let mut reasons = vec![format!("needs {self}")];
            reasons.extend(devices().filter(|device| device.is_gpu).map(|device| {
                let name = device.description.name();
                match device.description.architecture() {
                    Architecture::Unknown => format!("found {name}"),
                    architecture => format!("found {name} ({architecture})"),
                }
            }));
            if reasons.len() == 1 {
                reasons.extend(runtime.ignored().iter().map(ToString::to_string));
                reasons.extend(runtime.unavailable().iter().map(ToString::to_string));
            }
            reasons.join("; ")
        })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.capability {
            None => f.write_str("a GPU"),
            Some((0, 0)) => f.write_str("a CUDA GPU"),
            Some((major, minor)) => write!(f, "a CUDA GPU of capability {major}.{minor} or more"),
        }
    }
}

/// Gives the index of a [`Gpu`], for [`strex::open`], or [`skip!`](crate::skip)s the test with what
/// was found instead. Without an argument, any GPU will do.
#[macro_export]
macro_rules! require_gpu {
    () => {
        $crate::require_gpu!($crate::Gpu::any())
    };
    ($gpu:expr $(,)?) => {
        match $crate::Gpu::find($gpu) {
            ::std::result::Result::Ok(index) => index,
            ::std::result::Result::Err(reason) => $crate::skip!("{reason}"),
        }
    };
}
