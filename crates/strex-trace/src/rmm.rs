//! Reads the CSV logs of RMM, the memory manager of RAPIDS.
//!
//! Columns are found by name, because RMM has had three layouts:
//!
//! | Writer | Header |
//! |---|---|
//! | `logging_resource_adaptor` | `Thread,Time,Action,Pointer,Size,Stream` |
//! | Its first version | The same without `Thread` |
//! | `rmm.csv_log()`, which came before it | `Event Type,Device ID,Address,Stream,Size (bytes),…` |
//!
//! Rows are taken in the order of the file. RMM logs a free before it frees and an allocation after
//! it allocates, so that order is sound across threads. The times have no date, and are not used.

use std::collections::BTreeMap;
use std::io::Read;

use csv::StringRecord;

use crate::history::{Block, History, MAX_DEVICES, MAX_ENTRIES, Step, pick_device};
use crate::read::{BARE_RETURN, Gap, ONE_DEVICE, ReadError, printable, quoted, shortened};
use crate::trace::Trace;

/// The names that a column has had.
const ACTION: &[&str] = &["Action", "Event Type"];
const POINTER: &[&str] = &["Pointer", "Address"];
const SIZE: &[&str] = &["Size", "Size (bytes)"];

/// Whether `line` names RMM's columns. Other separators count, so that the error can name them.
pub(crate) fn is_header(line: &str) -> bool {
    let fields = || line.split([',', ';', '\t', '"']).map(str::trim);
    [ACTION, POINTER, SIZE].iter().all(|names| position(fields(), names).is_some())
}

fn position<'a>(mut fields: impl Iterator<Item = &'a str>, names: &[&str]) -> Option<usize> {
    fields.position(|field| names.iter().any(|name| field.eq_ignore_ascii_case(name)))
}

pub(crate) fn parse(input: impl Read, wanted: Option<u32>) -> Result<Trace, ReadError> {
    let gap = Gap::default();
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .terminator(csv::Terminator::Any(b'\n'))
        .trim(csv::Trim::All)
        .from_reader(gap.watch(input));
    let (mut row, mut columns) = (StringRecord::new(), None);
    let (mut devices, mut entries) = (BTreeMap::<u64, History>::new(), 0);
    let mut short_line = None;
    while reader.read_record(&mut row).map_err(|error| ReadError::invalid(error.to_string()))? {
        if row.iter().all(str::is_empty) {
            continue;
        }
        if let Some(line) = short_line {
            return Err(ReadError::at_line(
                line,
                "the row has fewer fields than the header".into(),
            ));
        }
        // If blank lines come before a row, the row's position is that of the first of them. So the
        // reader's position is used too.
        let line = row.position().map_or(0, csv::Position::line).max(reader.position().line() - 1);
        let at_line = |message| ReadError::at_line(line, message);
        let Some(columns) = &columns else {
            columns = Some(Columns::find(&row).map_err(at_line)?);
            continue;
        };
        if row.len() < columns.count {
            short_line = Some(line);
            continue;
        }
        // RMM does not quote a location, which may hold commas. Any other comma shifts the columns.
        if columns.location.is_none() && row.iter().skip(columns.count).any(|own| !own.is_empty()) {
            return Err(at_line("the row has more fields than the header".into()));
        }
        let history = devices.entry(columns.device(&row).map_err(at_line)?).or_default();
        if let Some(step) = columns.step(&row, history).map_err(at_line)? {
            history.push(step)?;
        }
        entries += 1;
        if entries > MAX_ENTRIES || devices.len() > MAX_DEVICES {
            let limits = format!("a log may have {MAX_ENTRIES} rows and {MAX_DEVICES} devices");
            return Err(at_line(limits + " at most"));
        }
        gap.reset();
    }

    let complete = |mut history: History| history.infer_earlier_blocks().map(|()| history);
    let mut trace = match devices.first_entry() {
        None => return Err(ReadError::invalid("RMM's log has no rows; flush it before exit")),
        Some(_) if columns.is_some_and(|columns| columns.device.is_some()) => {
            pick_device("log", devices, wanted, complete)?
        }
        Some(_) if wanted.is_some() => return Err(ReadError::invalid(ONE_DEVICE)),
        Some(only) => complete(only.remove())?.into_trace()?,
    };
    // RMM buffers its log, so a process that dies leaves part of a row.
    trace.notes.extend(short_line.map(|line| {
        format!("The log may be cut short: line {line} lacks some fields, and is left out.")
    }));
    Ok(trace)
}

/// Where each column is in a row.
struct Columns {
    count: usize,
    action: usize,
    pointer: usize,
    size: usize,
    stream: Option<usize>,
    device: Option<usize>,
    /// The file and line of the call.
    location: Option<usize>,
}

impl Columns {
    fn find(header: &StringRecord) -> Result<Self, String> {
        if header.iter().any(|name| name.contains('\r')) {
            return Err(BARE_RETURN.into());
        }
        let find = |names: &[&str]| position(header.iter(), names);
        let require = |names| {
            find(names)
                .ok_or("RMM's log must start with its header, with commas between the columns")
        };
        Ok(Self {
            count: header.len(),
            action: require(ACTION)?,
            pointer: require(POINTER)?,
            size: require(SIZE)?,
            stream: find(&["Stream"]),
            device: find(&["Device ID"]),
            location: find(&["Location"]),
        })
    }

    fn device(&self, row: &StringRecord) -> Result<u64, String> {
        let text = self.device.map_or("0", |column| &row[column]);
        text.parse().map_err(|_| format!("the device {} is not a number", quoted(text)))
    }

    /// `None` for the null pointer that stands for a block of zero bytes.
    fn step(&self, row: &StringRecord, history: &mut History) -> Result<Option<Step>, String> {
        let (action, pointer, size) = (&row[self.action], &row[self.pointer], &row[self.size]);
        let step = match &*action.to_ascii_lowercase() {
            "allocate" | "alloc" => Step::Alloc,
            "free" | "deallocate" => Step::Free,
            "allocate failure" => Step::Refused,
            _ => {
                let known = "`allocate`, `free` or `allocate failure`";
                return Err(format!("the action {} is not {known}", quoted(action)));
            }
        };
        let address = address(pointer).ok_or_else(|| {
            format!("the pointer {} is not an address such as 0x7f00", quoted(pointer))
        })?;
        let bytes = size.parse().map_err(|_| {
            format!("the size {} is not a whole number of bytes below 2^64", quoted(size))
        })?;
        let text =
            |column: Option<usize>| printable(&shortened(column.map_or("", |c| &row[c]), 200));
        let stream = text(self.stream).to_ascii_lowercase();
        let is_default = stream.is_empty() || self::address(&stream) == Some(0);
        let stream = history.builder.streams.number(if is_default { "0" } else { &stream });
        let label = history.builder.labels.number(&text(self.location));
        let step = step(Block { address, bytes, stream, label });
        Ok((address != 0 || matches!(step, Step::Refused(_))).then_some(step))
    }
}

/// A pointer as C++ prints it. A null pointer is `0`, `0x0` or `(nil)`, depending on the release.
fn address(text: &str) -> Option<u64> {
    match &*text.to_ascii_lowercase() {
        "0" | "(nil)" => Some(0),
        text => u64::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
    }
}
