//! Reads the events of a profile that strex wrote.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;

use crate::json::{self, Ending};
use crate::read::{ReadError, printable, shortened};

/// The newest version of the events that this reads.
const VERSION: u32 = 1;

/// The process that holds the host's threads.
const HOST: u32 = 1;

const MOST_DEVICES: usize = 4096;

pub(super) type Nanos = u64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A kernel, a replay, a matrix product, a collective or a raw scope.
    Compute,
    Fill,
    Copy,
    /// A stream stands still until another's work ends. The name says all that is known of it.
    Wait,
    Blocked,
    Label,
}

pub(super) struct Slice {
    pub(super) kind: Kind,
    pub(super) name: Arc<str>,
    pub(super) start: Nanos,
    pub(super) end: Nanos,
}

/// A device, or the host.
#[derive(Default)]
pub(super) struct Process {
    pub(super) name: String,
    pub(super) is_virtual: bool,
    pub(super) slices: Vec<Slice>,
    /// How much work has no time, and the name of the first with the reason.
    pub(super) untimed: Option<(usize, String)>,
    pub(super) peak_memory: Option<[u64; 2]>,
}

#[derive(Default)]
pub(super) struct Events {
    pub(super) host: Process,
    pub(super) devices: BTreeMap<u32, Process>,
    pub(super) is_cut: bool,
    rows: HashMap<u32, String>,
    /// Each name is held once.
    names: HashMap<String, Arc<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event")]
struct Event {
    ph: String,
    cat: String,
    name: String,
    pid: u32,
    tid: u32,
    ts: f64,
    dur: f64,
    args: Facts,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's `args`")]
struct Facts {
    version: u32,
    name: String,
    virtual_time: bool,
    cause: String,
    work: Option<String>,
    stream: Option<u64>,
    untimed: String,
    in_use: u64,
    reserved: u64,
}

pub(super) fn read(input: impl Read) -> Result<Events, ReadError> {
    let mut events = Events::default();
    let ending = json::for_each_event(input, |event| events.add(event).map(|()| true))?;
    events.is_cut = matches!(ending, Ending::Cut(_));
    Ok(events)
}

/// A name from the file, made short and safe for a terminal.
fn shown(name: &str) -> String {
    printable(&shortened(name, 120))
}

impl Events {
    fn add(&mut self, event: Event) -> Result<(), ReadError> {
        let Event { ph, cat, name, pid, tid, ts, dur, args } = event;
        if self.devices.len() > MOST_DEVICES {
            return Err(ReadError::invalid(format!(
                "a profile may have {MOST_DEVICES} devices at most"
            )));
        }
        let process =
            if pid == HOST { &mut self.host } else { self.devices.entry(pid).or_default() };
        match (&*ph, &*name) {
            ("M", "strex_profile") if args.version > VERSION => {
                let version = args.version;
                let message =
                    format!("this profile has version {version}, which needs a newer strex");
                return Err(ReadError::invalid(message));
            }
            ("M", "process_name") => {
                (process.name, process.is_virtual) = (shown(&args.name), args.virtual_time);
            }
            ("M", "thread_name") => {
                self.rows.try_reserve(1).map_err(ReadError::no_room)?;
                self.rows.insert(tid, shown(&args.name));
            }
            ("C", _) => {
                let [in_use, reserved] = process.peak_memory.unwrap_or_default();
                process.peak_memory = Some([in_use.max(args.in_use), reserved.max(args.reserved)]);
            }
            ("i", _) => {
                let first = || (0, format!("`{}` ({})", shown(&name), shown(&args.untimed)));
                process.untimed.get_or_insert_with(first).0 += 1;
            }
            ("X", _) => {
                let (kind, name) = match &*cat {
                    "copy" => (Kind::Copy, name),
                    "fill" => (Kind::Fill, name),
                    "blocked" => (Kind::Blocked, name),
                    "label" => (Kind::Label, name),
                    "wait" => (Kind::Wait, describe_wait(self.rows.get(&tid), &args)),
                    _ => (Kind::Compute, name),
                };
                self.names.try_reserve(1).map_err(ReadError::no_room)?;
                let show =
                    |name: &String| if kind == Kind::Wait { name.clone() } else { shown(name) };
                let name =
                    self.names.entry(name).or_insert_with_key(|name| show(name).into()).clone();
                let [start, length] = [ts, dur].map(|micros| (micros * 1e3).round() as Nanos);
                process.slices.try_reserve(1).map_err(ReadError::no_room)?;
                process.slices.push(Slice { kind, name, start, end: start.saturating_add(length) });
            }
            _ => {}
        }
        Ok(())
    }
}

fn describe_wait(row: Option<&String>, facts: &Facts) -> String {
    let (row, cause) = (row.map_or("a stream", String::as_str), shown(&facts.cause));
    match facts.work.as_deref().zip(facts.stream) {
        Some((work, stream)) => {
            format!("{row} waited for {cause}, behind `{}` on stream {stream}", shown(work))
        }
        None => format!("{row} waited for {cause}"),
    }
}
