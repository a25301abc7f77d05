//! Summing up a profile that strex wrote.

mod read;
mod sums;

use std::fmt::{self, Write as _};
use std::io::Read;

pub(crate) use self::sums::{DeviceSums, Total};
use crate::read::ReadError;

/// The name of a profile's first event.
pub(crate) const SIGNATURE: &str = "\"strex_profile\"";

/// How many kernels and stalls the answer names.
const NAMED: usize = 3;

/// Where the time of a job went, from the file that `STREX_PROFILE` names.
///
/// ```
/// use strex_trace::{Contents, Reader};
///
/// let file = r#"[{"ph":"M","name":"strex_profile","pid":1,"args":{"version":1}},
///     {"ph":"M","name":"process_name","pid":2,"args":{"name":"GPU 0"}},
///     {"ph":"X","cat":"kernel","name":"saxpy","pid":2,"tid":3,"ts":0,"dur":40}]"#;
/// let Contents::Timeline(timeline) = Reader::new().read_any(file.as_bytes())? else { panic!() };
/// assert!(timeline.answer().starts_with("GPU 0 was busy for 100% of 40.0 µs."));
/// # Ok::<(), strex_trace::ReadError>(())
/// ```
#[derive(Debug)]
pub struct Timeline {
    /// Those that ran any work.
    pub(crate) devices: Vec<DeviceSums>,
    /// Why threads blocked, costliest first.
    #[cfg_attr(not(feature = "report"), allow(dead_code))]
    pub(crate) blocked: Vec<Total>,
    is_cut: bool,
}

pub(crate) fn parse(input: impl Read, wanted: Option<u32>) -> Result<Timeline, ReadError> {
    let events = read::read(input)?;
    let mut devices = Vec::from_iter(events.devices.into_values());
    if let Some(index) = wanted {
        let name = format!("PU:{index} (");
        devices.retain(|device| device.name.contains(&name));
        if devices.is_empty() {
            return Err(ReadError::invalid(format!("the profile has no device {index}")));
        }
    }
    devices.retain(|device| !device.slices.is_empty() || device.untimed.is_some());
    Ok(Timeline {
        devices: devices.into_iter().map(|device| DeviceSums::new(device, &events.host)).collect(),
        blocked: sums::totals(&events.host, read::Kind::Blocked),
        is_cut: events.is_cut,
    })
}

impl Timeline {
    /// A line for each device: how busy it was, its costliest kernels, how much of its copying
    /// overlapped other work, and its longest stalls with their causes.
    pub fn answer(&self) -> String {
        let mut lines = Vec::from_iter(self.devices.iter().map(DeviceSums::answer));
        lines.extend(self.notes());
        lines.join("\n")
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let empty = self.devices.is_empty().then_some("The profile has no work on any device.");
        let cut =
            self.is_cut.then_some("The file stops in the middle, so its last events are missing.");
        empty.into_iter().chain(cut).map(String::from)
    }
}

impl DeviceSums {
    pub(crate) fn headline(&self) -> String {
        let (name, clock) = (&self.name, if self.is_virtual { " of virtual time" } else { "" });
        match self.span {
            0 => format!("{name} finished no work."),
            span => {
                format!("{name} was busy for {} of {}{clock}.", Share(self.busy, span), Time(span))
            }
        }
    }

    pub(crate) fn overlap(&self) -> Option<String> {
        let (share, time) = (Share(self.overlapped, self.copying), Time(self.copying));
        (self.copying > 0).then(|| format!("Of {time} of copying, {share} overlapped other work."))
    }

    pub(crate) fn unfinished(&self) -> Option<String> {
        self.untimed.as_ref().map(|(count, first)| match count {
            1 => format!("One operation has no time: {first}."),
            _ => format!(
                "{count} operations have no time, starting with {first}. Some may have finished."
            ),
        })
    }

    fn answer(&self) -> String {
        let (mut text, all) = (self.headline(), Total::sum(&self.kernels));
        for (index, Total { name, time, .. }) in self.kernels.iter().take(NAMED).enumerate() {
            let start = if index == 0 { " Costliest kernels:" } else { "," };
            let _ = write!(text, "{start} `{name}` {} ({})", Time(*time), Share(*time, all));
        }
        text.extend((!self.kernels.is_empty()).then_some('.'));
        text.extend(self.overlap().map(|sentence| format!(" {sentence}")));
        for (index, stall) in self.stalls.iter().take(NAMED).enumerate() {
            let start = if index == 0 { " Longest stalls:" } else { ";" };
            let _ = write!(
                text,
                "{start} {} as {}",
                Time(stall.time.end - stall.time.start),
                stall.cause
            );
        }
        text.push_str(if self.stalls.is_empty() { " Nothing stalled." } else { "." });
        text.extend(self.unfinished().map(|sentence| format!(" {sentence}")));
        text
    }
}

/// Nanoseconds, which print with three digits.
pub(crate) struct Time(pub(crate) u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0 as f64;
        let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        let Some((size, unit)) = units.into_iter().find(|(size, _)| nanos >= size * 0.9995) else {
            return write!(f, "{nanos} ns");
        };
        let decimals = [99.95, 9.995].iter().filter(|&&limit| nanos / size < limit).count();
        write!(f, "{:.decimals$} {unit}", nanos / size)
    }
}

/// A part and its whole, which print as a percentage that is 0 or 100 only if that is exact.
pub(crate) struct Share(pub(crate) u64, pub(crate) u64);

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (100.0 * self.0 as f64 / self.1.max(1) as f64).round() {
            0.0 if self.0 > 0 => f.write_str("under 1%"),
            100.0 if self.0 < self.1 => f.write_str("over 99%"),
            percent => write!(f, "{percent}%"),
        }
    }
}
