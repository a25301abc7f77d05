//! The file: a JSON array in the Trace Event format, with one event on each line.
//!
//! Each write replaces the closing bracket and ends with a new one, so the file is whole between writes.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::clock::Nanos;
use crate::setup::numbered_path;

/// The version of what strex puts in the events.
const VERSION: u32 = 1;

const ENDING: &[u8] = b"\n]\n";

/// Events are written as soon as this many bytes of them are waiting.
const MOST_WAITING: usize = 64 << 10;

/// Names and labels are cut to this many characters.
const MOST_CHARACTERS: usize = 1000;

/// The process that holds the host's threads.
pub(super) const HOST: u32 = 1;

/// A stream or a thread.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) pid: u32,
    pub(super) tid: u32,
}

/// A user's text, which is written with a bounded length.
#[derive(Clone, Copy)]
pub(super) struct Text<'a>(pub(super) &'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_long = self.0.len() > MOST_CHARACTERS;
        let cut = is_long.then(|| self.0.char_indices().nth(MOST_CHARACTERS)).flatten();
        serializer.serialize_str(cut.map_or(self.0, |(end, _)| &self.0[..end]))
    }
}

/// The format counts in microseconds. Perfetto multiplies by 1,000 and rounds down, so the nearest
/// number could come out a nanosecond short, and make two neighbours overlap.
fn micros(time: Nanos) -> f64 {
    let nearest = time as f64 / 1e3;
    if nearest * 1e3 < time as f64 { nearest.next_up() } else { nearest }
}

/// An event's category and name.
pub(super) type Title<'a> = (&'static str, &'a str);

pub(super) struct TraceFile {
    /// `None` after a failed write.
    file: Option<File>,
    path: PathBuf,
    /// The length of the file without its ending.
    written: u64,
    waiting: Vec<u8>,
    /// Why the profile has stopped, until that is logged.
    failure: Option<String>,
    /// The last number that a process or a row got.
    rows: u32,
    arrows: u64,
}

impl TraceFile {
    /// Creates or empties the file. If another process is writing it, this one's id joins the name.
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        let mut path = path.to_owned();
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            path = numbered_path(&path, std::process::id() as usize);
            file = File::create(&path)?;
        }
        file.set_len(0)?;
        let first = format!(
            r#"[{{"ph":"M","name":"strex_profile","pid":{HOST},"args":{{"version":{VERSION}}}}}"#
        );
        let waiting = first.into_bytes();
        let mut this = Self {
            file: Some(file),
            path,
            written: 0,
            waiting,
            failure: None,
            rows: HOST,
            arrows: 0,
        };
        this.name("process_name", Row { pid: HOST, tid: 0 }, json!({ "name": "Host" }));
        this.write().map(|()| this)
    }

    /// Starts a device's group of rows.
    pub(super) fn add_process(&mut self, name: &str, is_virtual: bool) -> u32 {
        self.rows += 1;
        let facts = json!({ "name": Text(name), "virtual_time": is_virtual });
        self.name("process_name", Row { pid: self.rows, tid: 0 }, facts);
        self.rows
    }

    pub(super) fn add_row(&mut self, pid: u32, facts: impl Serialize) -> Row {
        self.rows += 1;
        let row = Row { pid, tid: self.rows };
        self.name("thread_name", row, facts);
        row
    }

    fn name(&mut self, key: &str, row: Row, facts: impl Serialize) {
        self.begin("M", ("", key), row, 0).field(r#","args":"#, facts).end();
    }

    pub(super) fn slice(
        &mut self,
        title: Title,
        row: Row,
        time: Range<Nanos>,
        args: impl Serialize,
    ) {
        self.begin("X", title, row, time.start).field(r#","dur":"#, micros(time.end - time.start));
        self.field(r#","args":"#, args).end();
    }

    pub(super) fn instant(&mut self, title: Title, row: Row, time: Nanos, args: impl Serialize) {
        self.begin("i", title, row, time).field(r#","args":"#, args).end();
    }

    pub(super) fn counter(&mut self, name: &str, pid: u32, time: Nanos, values: impl Serialize) {
        self.begin("C", ("memory", name), Row { pid, tid: 0 }, time);
        self.field(r#","args":"#, values).end();
    }

    /// An arrow between the two slices that those moments lie in.
    pub(super) fn arrow(&mut self, name: &str, from: (Row, Nanos), to: (Row, Nanos)) {
        self.arrows += 1;
        let id = self.arrows;
        self.begin("s", ("wait", name), from.0, from.1).field(r#","id":"#, id).end();
        self.begin("f", ("wait", name), to.0, to.1).field(r#","bp":"e","id":"#, id).end();
    }

    /// Starts an event. The fixed text is written as it is, because escaping it would take much of the
    /// profiler's time.
    fn begin(
        &mut self,
        phase: &'static str,
        (category, name): Title,
        row: Row,
        time: Nanos,
    ) -> &mut Self {
        for text in [",\n{\"ph\":\"", phase, r#"","cat":""#, category] {
            self.waiting.extend_from_slice(text.as_bytes());
        }
        self.field(r#"","name":"#, Text(name))
            .field(r#","pid":"#, row.pid)
            .field(r#","tid":"#, row.tid);
        self.field(r#","ts":"#, micros(time))
    }

    #[inline]
    fn field(&mut self, key: &'static str, value: impl Serialize) -> &mut Self {
        self.waiting.extend_from_slice(key.as_bytes());
        serde_json::to_writer(&mut self.waiting, &value).expect("every map has text for keys");
        self
    }

    fn end(&mut self) {
        self.waiting.push(b'}');
        if self.waiting.len() >= MOST_WAITING {
            self.flush();
        }
    }

    /// Writes the waiting events. A failure ends the profile with the events before.
    pub(super) fn flush(&mut self) {
        if !self.waiting.is_empty()
            && let Err(error) = self.write()
        {
            self.waiting.clear();
            // If this fails too, readers drop the half line.
            let _ = self.write().and_then(|()| self.cut());
            self.file = None;
            self.failure = Some(format!("stopped profiling to {}: {error}", self.path.display()));
        }
    }

    pub(super) fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }

    fn write(&mut self) -> io::Result<()> {
        let Some(file) = &mut self.file else {
            self.waiting.clear();
            return Ok(());
        };
        let length = self.waiting.len() as u64;
        self.waiting.extend(ENDING);
        file.seek(SeekFrom::Start(self.written))?;
        file.write_all(&self.waiting)?;
        self.written += length;
        self.waiting.clear();
        Ok(())
    }

    fn cut(&self) -> io::Result<()> {
        self.file.iter().try_for_each(|file| file.set_len(self.written + ENDING.len() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_rounds_down_gets_every_nanosecond_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for time in (0..10_000).chain((0..10_000).map(|_| random.u64(..1 << 48))) {
            assert_eq!((micros(time) * 1e3) as Nanos, time);
        }
    }
}
