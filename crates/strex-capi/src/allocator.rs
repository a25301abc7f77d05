//! Allocation by bare pointer, for a framework whose work strex cannot see.
//!
//! - At allocation, the stream is made to follow the work that the memory inherits.
//! - At a free, all that is queued on the allocation's streams counts as using the memory.
//! - A pointer leaves `LIVE` before its memory returns to the pool, so it is never there twice.
//! - No map stays locked across a driver call that can block.

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use dashmap::DashMap;
use strex::{Buffer, Device, Environment, Error, ErrorKind, MemoryKind, Options, Origin};
use strex::{Registry, Result, Runtime, Stream, StreamHandle};

use crate::status::invalid;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static STREAMS: LazyLock<DashMap<(c_int, StreamHandle), Stream>> = LazyLock::new(DashMap::new);
static LIVE: LazyLock<DashMap<u64, Allocation>> = LazyLock::new(DashMap::new);

struct Allocation {
    buffer: Buffer<u8>,
    /// The stream that it was allocated for, until that is released.
    home: Option<Stream>,
    recorded: Vec<Stream>,
}

/// The runtime, made at the first call, and on `platform` if one is named.
pub(crate) fn runtime(platform: Option<&str>) -> Result<&'static Runtime> {
    static MAKING: Mutex<()> = Mutex::new(());
    let _only_maker = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = RUNTIME.get() {
        return check_platform(runtime, platform).map(|()| runtime);
    }
    let runtime = make(platform)?;
    check_platform(&runtime, platform)?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

fn make(platform: Option<&str>) -> Result<Runtime> {
    // The framework chooses the cards, so none is too old or too small.
    let mut options = Options::new().min_capability(0, 0).min_multiprocessors(0);
    if let Some(platform) = platform {
        options = options.platform(platform);
    }
    let with = |options| {
        let registry = Registry::new().with("cuda", strex::cuda::platform);
        Runtime::new(registry.with("rocm", strex::rocm::platform), options, &Environment::process())
    };
    let runtime = with(options.clone())?;
    let kind = runtime.settings().get("memory_kind").map(|setting| setting.origin());
    match runtime.devices().len() {
        // With no device, opening one gives an error that says what was tried.
        0 => runtime.open(0).map(|_| runtime),
        // With several cards, use regions. The framework may enable peer access, which covers plain
        // allocations but not pages.
        2.. if kind == Some(Origin::Default) => with(options.memory_kind(MemoryKind::Regions)),
        _ => Ok(runtime),
    }
}

fn check_platform(runtime: &Runtime, wanted: Option<&str>) -> Result<()> {
    let found = runtime.devices().first().map(|entry| entry.platform_name());
    match wanted.zip(found) {
        Some((wanted, found)) if !wanted.trim().eq_ignore_ascii_case(found) => {
            Err(invalid(format_args!(
                "the framework uses {wanted}, but STREX_PLATFORM or an earlier call chose {found}"
            )))
        }
        _ => Ok(()),
    }
}

/// The device on the card that the driver numbers `ordinal`.
pub(crate) fn device(ordinal: c_int) -> Result<Device> {
    let runtime = runtime(None)?;
    let ordinals = || runtime.devices().iter().map(|entry| entry.ordinal() as c_int);
    let index = ordinals().position(|other| other == ordinal).ok_or_else(|| {
        let known: Vec<_> = ordinals().collect();
        Error::new(
            ErrorKind::NotFound,
            format!("there is no device {ordinal}; strex has {known:?}"),
        )
    })?;
    runtime.open(index)
}

/// The devices that have allocated. Listing them puts a context on no other card.
pub(crate) fn devices_in_use() -> Vec<Device> {
    let mut devices: Vec<_> = STREAMS.iter().map(|stream| stream.device().clone()).collect();
    devices.sort_by_key(Device::ordinal);
    devices.dedup();
    devices
}

/// # Safety
///
/// The stream is alive, and not captured, until it is [released](release_stream).
unsafe fn stream(ordinal: c_int, handle: StreamHandle) -> Result<Stream> {
    if let Some(known) = STREAMS.get(&(ordinal, handle)) {
        return Ok(known.clone());
    }
    let device = device(ordinal)?;
    // SAFETY: the caller keeps the stream until `release_stream` has dropped every clone.
    let adopt = || unsafe { device.adopt_stream(handle) };
    Ok(STREAMS.entry((ordinal, handle)).or_try_insert_with(adopt)?.clone())
}

/// # Safety
///
/// As [`stream`].
pub(crate) unsafe fn allocate(bytes: usize, ordinal: c_int, handle: StreamHandle) -> Result<u64> {
    if bytes == 0 {
        return Ok(0);
    }
    // SAFETY: the caller's promise is the same.
    let home = unsafe { stream(ordinal, handle) }?;
    let mut buffer = home.alloc(bytes)?;
    home.raw(&mut buffer, |_, _| ())?;
    let address = buffer.address();
    LIVE.insert(address, Allocation { buffer, home: Some(home), recorded: Vec::new() });
    Ok(address)
}

/// Says whether the address is an allocation.
///
/// # Safety
///
/// As [`stream`].
pub(crate) unsafe fn record_stream(address: u64, handle: StreamHandle) -> Result<bool> {
    let ordinal = LIVE.get(&address).map(|live| live.buffer.device().ordinal() as c_int);
    let Some(ordinal) = ordinal else { return Ok(false) };
    // SAFETY: the caller's promise is the same.
    let adopt = |ordinal| unsafe { stream(ordinal, handle) };
    // The stream may be another card's. A default stream is taken to be the memory's own card's.
    let user = adopt(ordinal).or_else(|error| {
        let others = devices_in_use();
        others.iter().find_map(|other| adopt(other.ordinal() as c_int).ok()).ok_or(error)
    })?;
    let Some(mut live) = LIVE.get_mut(&address) else { return Ok(false) };
    if live.home.as_ref() != Some(&user) && !live.recorded.contains(&user) {
        live.recorded.push(user);
    }
    Ok(true)
}

pub(crate) fn free(address: u64) -> Result<()> {
    if address == 0 {
        return Ok(());
    }
    let (_, live) = LIVE.remove(&address).ok_or_else(|| foreign(address).context("not freed"))?;
    let mut users = live.home.iter().chain(&live.recorded);
    users.try_for_each(|stream| stream.record_use(&live.buffer))
}

pub(crate) fn foreign(address: u64) -> Error {
    invalid(format_args!("{address:#x} did not come from strex, or was freed already"))
}

/// Waits for a stream, and forgets it.
pub(crate) fn release_stream(ordinal: c_int, handle: StreamHandle) -> Result<()> {
    let Some((_, stream)) = STREAMS.remove(&(ordinal, handle)) else { return Ok(()) };
    // Once its work is complete, no allocation has to follow it.
    let waited = stream.synchronize();
    for mut live in LIVE.iter_mut() {
        live.home.take_if(|home| *home == stream);
        live.recorded.retain(|user| *user != stream);
    }
    // A free on another thread may have added an operation to the stream meanwhile. Wait for that
    // too, since its event must not outlive the stream.
    waited.and_then(|()| stream.synchronize())
}
