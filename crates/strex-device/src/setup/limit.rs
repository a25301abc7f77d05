//! Working out a device's memory limit.
//!
//! A virtual device's limit is its share of the card. Otherwise the limit is `memory_fraction` of
//! the card's total, if that is set, or else the available memory less a reserve. It never exceeds
//! `memory_cap`.

use strex_desc::ByteSize;
use strex_platform::{Error, ErrorKind, MemoryInfo, Result};

use super::notice::Notice;
use super::resolve::RUNNER_CAP;
use super::{DeviceEntry, Settings};

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    /// One sentence: where the limit comes from, and how to raise it.
    pub(super) hint: String,
}

impl Limit {
    /// Works out the limit, and warns if the card cannot meet it at present.
    pub(super) fn new(
        device: &DeviceEntry,
        memory: MemoryInfo,
        settings: &Settings,
    ) -> Result<Self> {
        // Drivers that take a card for unified memory report more free than there is.
        let (available, total) = (memory.free.min(memory.total), memory.total);
        let name = &device.name;
        let warn = |text: String| Notice::Warning(format!("{name}: {text}")).report();

        let mut limit = match device.share {
            Some(share) => Self::share(share.own, settings),
            None => {
                let reserve = settings.options.memory_reserve.filter(|reserve| {
                    let fits = reserve.0 < available;
                    if !fits && available > 0 {
                        let (source, all) =
                            (settings.source("memory_reserve"), ByteSize(available));
                        warn(format!("{source} is ignored: it is {reserve}, of {all} available"));
                    }
                    fits
                });
                Self::whole(available, total, reserve.map(u64::from), settings)
            }
        };
        let cap = settings.memory_cap();
        // A cap is also the explicit limit for a card that reports nothing free, as APUs do.
        if let Some(cap) = cap.filter(|&cap| cap <= limit.bytes || limit.bytes == 0) {
            limit = Self::cap(if total > 0 { cap.min(total) } else { cap }, settings);
        } else if device.share.zip(cap).is_some_and(|(share, cap)| share.all > cap) {
            // The card's devices can reach the cap together before any reaches its own limit.
            limit.hint = format!("{} {}", limit.hint, cap_hint(settings));
        }
        if limit.bytes == 0 {
            let (available, total) = (ByteSize(available), ByteSize(total));
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!(
                    "{name} has a memory limit of 0, with {available} available of {total}; \
                     free some, or give a limit with STREX_MEMORY_CAP"
                ),
            ));
        }
        let wanted =
            device.share.map_or(limit.bytes, |share| share.all.min(cap.unwrap_or(u64::MAX)));
        if wanted > available {
            let (wanted, available) = (ByteSize(wanted), ByteSize(available));
            warn(format!(
                "up to {wanted} may be allocated on its card, but only {available} is available. {}",
                limit.hint
            ));
        }
        Ok(limit)
    }

    /// With both a fraction and a reserve given, the lower limit holds.
    fn whole(available: u64, total: u64, reserve: Option<u64>, settings: &Settings) -> Self {
        let reserved = |reserve| Self::less_reserve(available, total, reserve, settings);
        match settings.options.memory_fraction {
            Some(fraction) => {
                let part = Self::fraction(fraction, total, settings);
                reserve.map(reserved).filter(|rest| rest.bytes < part.bytes).unwrap_or(part)
            }
            None => reserved(reserve.unwrap_or_else(|| default_reserve(available))),
        }
    }

    fn less_reserve(available: u64, total: u64, reserve: u64, settings: &Settings) -> Self {
        let source = settings.source("memory_reserve");
        // The driver and this process's context take some of every card.
        let is_shared = total - available > (total / 20).max((total / 4).min(1024 * MIB));
        let others = if is_shared { "stop other programs that use this memory, or " } else { "" };
        let hint = format!(
            "The limit is the {} that was available, less a reserve of {}; \
             to raise it, {others}lower the reserve with {source}.",
            ByteSize(available),
            ByteSize(reserve),
        );
        Self { bytes: available - reserve, hint }
    }

    fn fraction(fraction: f64, total: u64, settings: &Settings) -> Self {
        let (source, all) = (settings.source("memory_fraction"), ByteSize(total));
        let hint = format!("The limit is {fraction} of the card's {all}; {source} sets that.");
        Self { bytes: ((total as f64 * fraction) as u64).min(total), hint }
    }

    fn share(bytes: u64, settings: &Settings) -> Self {
        let (source, size) = (settings.source("virtual_devices"), ByteSize(bytes));
        Self {
            bytes,
            hint: format!("The limit is this virtual device's {size}; {source} sets that."),
        }
    }

    fn cap(bytes: u64, settings: &Settings) -> Self {
        Self { bytes, hint: cap_hint(settings) }
    }
}

/// The memory to leave for the driver and other libraries. If the card has no more than that
/// available, nothing is left.
fn default_reserve(available: u64) -> u64 {
    let reserve = if available < 2048 * MIB { 200 * MIB } else { (available / 20).max(300 * MIB) };
    if reserve < available { reserve } else { 0 }
}

fn cap_hint(settings: &Settings) -> String {
    let (source, cap) = (settings.source("memory_cap"), settings.memory_cap().unwrap_or(0));
    let start = format!("This process has a cap of {} on the card", ByteSize(cap));
    if source == RUNNER_CAP {
        let mebibytes = cap as f64 / MIB as f64;
        format!(
            "{start} ({source}={mebibytes}); raise it with `strex run --memory SIZE` or that variable."
        )
    } else {
        format!("{start}; raise it with {source}.")
    }
}
