//! The profile, whose times come from the device's own events.

use std::time::Duration;

use serde_json::Value;
use strex::Device;

use super::rig::{Check, Checked, MIB, Rig, Slow, ensure, equal, fail, ramp};

pub(super) const CHECKS: &[Check] = &[("profile/work-and-waits", work_and_waits)];

/// Enough for the profiler to reuse its events.
const TURNS: usize = 140;

/// Two streams take turns on one buffer, so each kernel must lie after the one before.
fn work_and_waits(rig: &Rig) -> Checked {
    let folder = tempfile::tempdir().map_err(fail)?;
    let path = folder.path().join("profile.json");
    let bracket = take_turns(rig, &rig.open(16 * MIB, rig.options().profile(&path))?)?;
    let text = std::fs::read(&path).map_err(fail)?;
    let events: Vec<Value> = serde_json::from_slice(&text).map_err(fail)?;

    if let Some(event) = events.iter().find(|event| event["ph"] == "i") {
        return Err(fail(format_args!("the device gave no time for {event}")));
    }
    let number = |event: &Value, key| event[key].as_f64().unwrap_or(f64::NAN);
    let mut kernels = Vec::from_iter(events.iter().filter(|event| event["cat"] == "kernel"));
    kernels.sort_by(|a, b| number(a, "ts").total_cmp(&number(b, "ts")));
    equal("the number of kernels", kernels.len(), TURNS + 1)?;
    ensure(
        kernels.windows(2).all(|pair| pair[0]["tid"] != pair[1]["tid"]),
        "they did not take turns",
    )?;
    // Work gets one nanosecond if its events give it none, and timestamps are good to a few microseconds.
    let (slow, most) = (number(kernels[TURNS], "dur"), bracket.as_secs_f64() * 1e6 + 5.0);
    ensure((0.002..most).contains(&slow), format_args!("a kernel took {slow} µs of {bracket:?}"))?;

    let waits = events.iter().filter_map(|event| event["args"]["waits"].as_array()).flatten();
    let causes = Vec::from_iter(waits.map(|wait| wait["cause"].as_str()));
    let are_named =
        causes.iter().all(|cause| cause.is_some_and(|name| name.starts_with("shared (")));
    ensure(are_named && !causes.is_empty(), format_args!("the waits are for {causes:?}"))?;
    equal("the number of arrows", events.iter().filter(|e| e["ph"] == "f").count(), causes.len())
}

/// Ends with a slow kernel, and gives the time between two timestamps around that.
fn take_turns(rig: &Rig, device: &Device) -> Checked<Duration> {
    let (streams, slow) = ([device.stream(), device.new_stream()?], rig.slow_on(device)?);
    let shared = device.with_label("shared", || streams[0].upload(&ramp(0)))?;
    for stream in streams.iter().cycle().take(TURNS) {
        let arguments = (&shared, shared.shared_mut(), 1u32, 0u32, 0u32);
        // SAFETY: the arguments match the kernel, whose one thread adds to the first element.
        unsafe { stream.launch(&slow.0, Slow::GRID, arguments) }?;
    }
    let before = streams[0].timestamp()?;
    slow.bump(&streams[0], &shared)?;
    let bracket = streams[0].timestamp()?.since(&before)?;
    equal("the count of kernels", streams[0].download(&shared)?[0], TURNS as u32 + 1)?;
    Ok(bracket)
}
