//! Reading a profile as a viewer does, and the same waits from the simulator's log. The tests of the
//! digits example include this file by its path.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use strex_sim::{Call, Sim};

pub(crate) fn read(path: &Path) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub(crate) fn slices<'a>(events: &'a [Value], category: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["ph"] == "X" && event["cat"] == category).collect()
}

pub(crate) fn is_work(event: &&Value) -> bool {
    event["ph"] == "X" && !event["args"]["bytes"].is_null()
}

/// In nanoseconds, as Perfetto reads them.
pub(crate) fn time(event: &Value) -> std::ops::Range<u64> {
    let nanos = |key| (event[key].as_f64().unwrap_or(0.0) * 1e3).round() as u64;
    nanos("ts")..nanos("ts") + nanos("dur")
}

/// A stream's handle, and the place of a piece of work among that stream's.
pub(crate) type Place = (u64, usize);

/// Each arrow's two ends, found as a viewer finds them: by the slice that its moment lies in.
pub(crate) fn arrows(events: &[Value]) -> Vec<(Place, Place)> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(is_work) {
        rows.entry(event["tid"].as_u64()).or_default().push(time(event));
    }
    assert!(rows.values().all(|row| row.windows(2).all(|pair| pair[0].end <= pair[1].start)));
    let end = |phase| {
        events.iter().filter(move |event| event["ph"] == phase).map(|end| {
            let is_row = |row: &&Value| row["name"] == "thread_name" && row["tid"] == end["tid"];
            let handle = events.iter().find(is_row).unwrap()["args"]["handle"].as_u64().unwrap();
            let row = &rows[&end["tid"].as_u64()];
            let index = row.iter().position(|slice| slice.contains(&time(end).start)).unwrap();
            (&end["id"], (handle, index), row[index].clone())
        })
    };
    let both = end("s").zip(end("f")).map(|(from, to)| {
        assert!(from.0 == to.0 && from.2.end <= to.2.start);
        (from.1, to.1)
    });
    let mut arrows = Vec::from_iter(both);
    arrows.sort();
    arrows
}

/// The same from the driver's side: the last work before each awaited event, and the first behind the wait.
pub(crate) fn logged_waits(sim: &Sim) -> Vec<(Place, Place)> {
    let (mut counts, mut events, mut waits) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for record in sim.calls() {
        let Some(stream) = record.stream.map(|stream| stream.0 as u64) else { continue };
        let count: &mut usize = counts.entry(stream).or_default();
        match record.call {
            Call::Launch | Call::Copy | Call::Fill | Call::LaunchGraph | Call::CopyFromPeer => {
                *count += 1
            }
            Call::RecordEvent => drop(events.insert(record.handle, (stream, *count))),
            Call::WaitEvent => {
                let (producer, queued) = events[&record.handle];
                waits.push(((producer, queued - 1), (stream, *count)));
            }
            _ => {}
        }
    }
    waits.sort();
    waits
}
