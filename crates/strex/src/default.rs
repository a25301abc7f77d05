//! The built-in platforms, and the one runtime that the whole process shares.

use std::sync::{Mutex, OnceLock, PoisonError};

use strex_device::{Device, Environment, Options, Registry, Result, Runtime};

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// The platforms that this build has, in order of preference: CUDA, ROCm, the CPU, and the
/// simulator, which is used only on request. Each loads on first use.
///
/// # Examples
///
/// Give a library settings of its own, apart from the process's:
///
/// ```
/// use strex::{Environment, Options, Runtime};
///
/// let options = Options::new().memory_cap(1 << 30);
/// let runtime = Runtime::new(strex::registry(), options, &Environment::process())?;
/// # Ok::<(), strex::Error>(())
/// ```
pub fn registry() -> Registry {
    let registry = Registry::new();
    #[cfg(feature = "cuda")]
    let registry = registry.with("cuda", strex_cuda::platform);
    #[cfg(feature = "rocm")]
    let registry = registry.with("rocm", strex_rocm::platform);
    #[cfg(feature = "host")]
    let registry = registry.with("host", strex_host::platform);
    #[cfg(feature = "sim")]
    let registry = registry.with("sim", strex_sim::platform);
    registry
}

/// Opens a device: a CUDA card, else a ROCm card, else the CPU. Most programs start here.
///
/// `STREX_PLATFORM=cuda|rocm|host|sim` insists on one platform. The device belongs to the process's
/// [`runtime`], so every call with that index gives a handle to the same device.
///
/// # Examples
///
/// Put data on the best device that the machine has:
///
/// ```
/// let device = strex::open(0)?;
/// println!("running on {device}");
/// let stream = device.stream();
/// let weights = stream.upload(&[0.5f32, 1.5])?;
/// assert_eq!(stream.download(&weights)?, [0.5, 1.5]);
/// # Ok::<(), strex::Error>(())
/// ```
///
/// # Errors
///
/// Those of [`runtime`] and [`Runtime::open`]. If there is no such device, the message has the
/// reason for each platform and card that was passed over.
pub fn open(index: usize) -> Result<Device> {
    runtime()?.open(index)
}

/// The process's runtime. Unless [`init`] came first, the first call makes it with the default
/// options and the environment as it is then.
///
/// # Examples
///
/// List the devices, and the cards that were left out:
///
/// ```
/// let runtime = strex::runtime()?;
/// runtime.devices().iter().for_each(|device| println!("{}", device.info().description));
/// runtime.ignored().iter().for_each(|card| println!("{card}"));
/// # Ok::<(), strex::Error>(())
/// ```
///
/// # Errors
///
/// As for [`Runtime::new`]. A later call tries again.
pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.get().map_or_else(|| get_or_make(Options::new()), Ok)
}

/// Makes the process's runtime with these options, which the environment overrides. Call it before
/// [`open`].
///
/// # Examples
///
/// Use at most a quarter of each card:
///
/// ```
/// use strex::Options;
///
/// let runtime = strex::init(Options::new().memory_fraction(0.25))?;
/// println!("{}", runtime.settings().get("memory_fraction").unwrap());
/// # Ok::<(), strex::Error>(())
/// ```
///
/// # Errors
///
/// As for [`Runtime::new`]. Also [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the
/// runtime exists already and has other settings. A library that needs its own settings makes its
/// own `Runtime` from [`registry`].
pub fn init(options: Options) -> Result<&'static Runtime> {
    let runtime = get_or_make(options.clone())?;
    runtime.confirm(options, &Environment::process())?;
    Ok(runtime)
}

/// Makes the runtime once, so that its warnings appear once. A failure is not kept.
fn get_or_make(options: Options) -> Result<&'static Runtime> {
    static MAKING: Mutex<()> = Mutex::new(());
    let _only_maker = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = Runtime::new(registry(), options, &Environment::process())?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;

    /// One test, since the runtime is made once for the process.
    #[test]
    fn the_first_options_that_are_valid_hold_and_others_are_an_error() {
        let options = Options::new().platform("sim").name_prefix("/job:first");
        assert!(init(options.clone().memory_fraction(2.0)).is_err());
        let device = init(options.clone()).unwrap().open(0).unwrap();
        assert_eq!(open(0).unwrap(), device);
        assert_eq!(init(options.clone()).unwrap().open(0).unwrap(), device);
        let late = init(options.name_prefix("/job:second")).unwrap_err().to_string();
        assert!(late.contains("name_prefix = /job:first (code) is in force"), "{late}");
    }
}
