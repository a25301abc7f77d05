//! Streams the events of a file in the Trace Event format, so that only one is in memory at a time.

use std::fmt;
use std::io::{BufReader, Read};
use std::marker::PhantomData;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::error::Category;

use crate::read::{Gap, ReadError, printable, shortened, unknown};

/// How the events of a file ended.
pub(crate) enum Ending {
    Whole,
    /// The file stops early. This is the error, for a reader that needs all of it.
    Cut(ReadError),
}

/// Shows `visit` each event of a list, or of an object that has the list under `traceEvents`. `visit`
/// says whether the value really was an event.
pub(crate) fn for_each_event<E: DeserializeOwned>(
    input: impl Read,
    mut visit: impl FnMut(E) -> Result<bool, ReadError>,
) -> Result<Ending, ReadError> {
    let (gap, mut any) = (Gap::default(), false);
    let input = BufReader::with_capacity(1 << 16, gap.watch(input));
    let mut json = serde_json::Deserializer::from_reader(input);
    let mut refusal = None;
    let take = |event| {
        gap.reset();
        visit(event).map(|is_event| any |= is_event).map_err(|error| refusal = Some(error))
    };
    let mut events = Events(take, PhantomData);
    let Err(error) = events.deserialize(&mut json).and_then(|()| json.end()) else {
        return if any {
            Ok(Ending::Whole)
        } else {
            Err(unknown("this JSON has no `traceEvents`"))
        };
    };
    let cause = printable(&shortened(&error.to_string(), 150));
    Err(match (refusal, error.classify()) {
        (Some(refusal), _) => refusal.within(&format!("near line {}", error.line())),
        (None, Category::Io) => ReadError::invalid(cause),
        (None, Category::Eof) => {
            return Ok(Ending::Cut(ReadError::invalid(format!("the JSON is truncated: {cause}"))));
        }
        (None, _) if any => ReadError::invalid(format!("the profile is damaged: {cause}")),
        (None, _) => unknown(&format!("this is not the JSON of a profile: {cause}")),
    })
}

/// Holds the function that takes each event. If that fails, the parser stops.
struct Events<E, F>(F, PhantomData<E>);

impl<'de, E: DeserializeOwned, F: FnMut(E) -> Result<(), ()>> DeserializeSeed<'de>
    for &mut Events<E, F>
{
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, E: DeserializeOwned, F: FnMut(E) -> Result<(), ()>> Visitor<'de> for &mut Events<E, F> {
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
