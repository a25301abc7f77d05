//! Streams the events of a file in the Trace Event format, so that only one is in memory at a time.

use std::fmt;
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::error::Category;

use crate::read::{Gap, ReadError, printable, shortened, unknown};

/// The keys that matter. A key that is absent is null. Types vary with the kind of event and with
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

/// Shows `visit` each event of a list, or of an object that has the list under `traceEvents`.
pub(super) fn for_each_event(
    input: impl Read,
    mut visit: impl FnMut(Event) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let (gap, mut any) = (Gap::default(), false);
    let input = BufReader::with_capacity(1 << 16, gap.watch(input));
    let mut json = serde_json::Deserializer::from_reader(input);
    let mut refusal = None;
    let mut events = Events(|event: Event| {
        gap.reset();
        any |= !event.ts.is_null();
        visit(event).map_err(|error| refusal = Some(error))
    });
    let Err(error) = events.deserialize(&mut json).and_then(|()| json.end()) else {
        return if any { Ok(()) } else { Err(unknown("this JSON has no `traceEvents`")) };
    };
    let cause = printable(&shortened(&error.to_string(), 150));
    Err(match (refusal, error.classify()) {
        (Some(refusal), _) => refusal.within(&format!("near line {}", error.line())),
        (None, Category::Io) => ReadError::invalid(cause),
        (None, Category::Eof) => ReadError::invalid(format!("the JSON is truncated: {cause}")),
        (None, _) if any => ReadError::invalid(format!("the profile is damaged: {cause}")),
        (None, _) => unknown(&format!("this is not the JSON of a profile: {cause}")),
    })
}

/// Holds the function that takes each event. If that fails, the parser stops.
struct Events<F>(F);

impl<'de, F: FnMut(Event) -> Result<(), ()>> DeserializeSeed<'de> for &mut Events<F> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, F: FnMut(Event) -> Result<(), ()>> Visitor<'de> for &mut Events<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(event) = list.next_element()? {
            self.0(event).map_err(|()| de::Error::custom("stopped"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            if key == "traceEvents" {
                object.next_value_seed(&mut *self)?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
