//! The keys of `torch.profiler`'s events that matter.

use serde::Deserialize;
use serde_json::Value;

/// A key that is absent is null. Types vary with the kind of event and with
/// PyTorch's release, so they are checked only where a value is used.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event")]
pub(super) struct Event {
    pub(super) name: Value,
    pub(super) cat: Value,
    pub(super) pid: Value,
    pub(super) tid: Value,
    pub(super) ts: Value,
    pub(super) dur: Value,
    pub(super) args: Option<Args>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's `args`")]
pub(super) struct Args {
    #[serde(rename = "Device Type")]
    pub(super) device_type: Value,
    #[serde(rename = "Device Id")]
    pub(super) device_id: Value,
    #[serde(rename = "Addr")]
    pub(super) address: Value,
    #[serde(rename = "Bytes")]
    pub(super) bytes: Value,
    #[serde(rename = "Total Allocated")]
    pub(super) allocated: Value,
    #[serde(rename = "Total Reserved")]
    pub(super) reserved: Value,
}
