//! Opens a trace of any kind: tells the kinds apart by their start, and calls the right reader.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::TryReserveError;
use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::timeline::{self, Timeline};
use crate::trace::Trace;
use crate::{dump, profile, rmm, text};

const GZIP: &[u8] = b"\x1f\x8b";
/// The first byte of a pickle of protocol 2 or later.
const PICKLE: u8 = 0x80;
/// The most that a file may hold, once decompressed.
const MAX_BYTES: u64 = 4 << 30;
/// A gzipped file may always expand to this much. Beyond it, the file's size may grow by a factor
/// of at most [`MAX_RATIO`].
const FREE_EXPANSION: u64 = 64 << 20;
const MAX_RATIO: u64 = 200;
/// The most text between two events. It stops a flood of comments early, and bounds one value.
pub(crate) const MAX_GAP: usize = 16 << 20;
/// How much text is looked at to tell its kind.
const HEAD: u64 = 64 << 10;

pub(crate) const BARE_RETURN: &str = "lines end in a bare carriage return; use LF or CRLF";
pub(crate) const ONE_DEVICE: &str = "this file holds one device, so there is none to pick";

/// Why a file could not be read as a trace. It prints as `FILE:LINE: cause`.
#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    path: Option<PathBuf>,
    line: Option<u64>,
    message: String,
}

impl ReadError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { path: None, line: None, message: message.into() }
    }

    pub(crate) fn at_line(line: u64, message: String) -> Self {
        Self { line: Some(line), ..Self::invalid(message) }
    }

    pub(crate) fn no_room(_: TryReserveError) -> Self {
        Self::invalid("out of host memory: there is no room to read this file")
    }

    /// Says where in the file the fault is.
    pub(crate) fn within(self, place: &str) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Names the file in the message.
    #[must_use]
    pub fn in_file(self, path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().to_owned()), ..self }
    }

    /// The line at fault in a text file, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::invalid(error.to_string())
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

impl Trace {
    /// Reads a text trace, RMM's CSV log, `torch.profiler`'s JSON, a TensorFlow log with an
    /// out-of-memory dump or, with the feature `snapshot`, a PyTorch memory snapshot. Any of them may
    /// be gzipped. [`Reader`] has the options.
    ///
    /// # Errors
    ///
    /// A [`ReadError`] if the file cannot be read, is of no known kind, is malformed or is too
    /// large.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        let read = || Reader::new().read(File::open(&path)?);
        read().map_err(|error| error.in_file(&path))
    }
}

/// What [`Reader::read_any`] found in a file.
#[derive(Debug)]
#[non_exhaustive]
pub enum Contents {
    /// Allocations and frees.
    Trace(Box<Trace>),
    /// What `STREX_PROFILE` writes.
    Timeline(Timeline),
}

/// Reads a [`Trace`] from any source of bytes.
///
/// # Examples
///
/// Read a trace from memory, and find the line at fault in a damaged one:
///
/// ```
/// use strex_trace::Reader;
///
/// let trace = Reader::new().read("a 1 4096\nf 1\n".as_bytes())?;
/// assert_eq!(trace.peak_live_bytes(), 4096);
///
/// let error = Reader::new().read("a 1 4096\na 2 many\nf 1\n".as_bytes()).unwrap_err();
/// assert_eq!(error.line(), Some(2));
/// # Ok::<(), strex_trace::ReadError>(())
/// ```
///
/// # Errors
///
/// As for [`Trace::open`]. Also if the file lacks the [device](Self::device) that was picked.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    device: Option<u32>,
}

impl Reader {
    /// A reader with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Picks one of a file's devices. The default is the one that ran out of memory or, if none
    /// did, the one with the highest peak.
    #[must_use]
    pub fn device(self, index: u32) -> Self {
        Self { device: Some(index) }
    }

    /// Reads what [`Trace::open`] does.
    pub fn read(&self, input: impl Read) -> Result<Trace, ReadError> {
        match self.read_any(input)? {
            Contents::Trace(trace) => Ok(*trace),
            Contents::Timeline(_) => Err(ReadError::invalid(
                "this is a timeline from STREX_PROFILE, which `strex report` sums up; to replay a job's \
                 allocations, record them with STREX_RECORD",
            )),
        }
    }

    /// As [`read`](Self::read), but the file may also be a profile that strex wrote.
    pub fn read_any(&self, mut input: impl Read) -> Result<Contents, ReadError> {
        let (start, input) = peek(&mut input, 4)?;
        if start.starts_with(GZIP) {
            let decoder = MultiGzDecoder::new(input.take(u64::MAX));
            self.read_plain(&mut Gunzip { decoder, produced: 0 })
        } else {
            self.read_plain(&mut { input })
        }
    }

    fn read_plain(&self, input: &mut dyn Read) -> Result<Contents, ReadError> {
        let (start, input) = peek(input, 4)?;
        let mut input = input.take(MAX_BYTES + 1);
        let trace = match *start {
            #[cfg(feature = "snapshot")]
            [PICKLE, ..] => crate::snapshot::parse(&mut input, self.device).map(found),
            #[cfg(not(feature = "snapshot"))]
            [PICKLE, ..] => Err(ReadError::invalid("a pickle needs the feature `snapshot`")),
            [b'P', b'K', 3, 4] => Err(unknown("this is a zip archive, as `torch.save` writes")),
            _ => self.read_text(&mut input),
        };
        if input.limit() == 0 {
            return Err(ReadError::invalid("the file holds more than the limit of 4 GiB"));
        }
        trace
    }

    fn read_text(&self, input: &mut dyn Read) -> Result<Contents, ReadError> {
        let mut decoder =
            DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(input);
        let (head, input) = peek(&mut decoder, HEAD)?;
        let head = String::from_utf8_lossy(&head);
        let is_comment = |line: &str| line.starts_with('#') && !line.starts_with("#:");
        let lines = || head.split(['\n', '\r']).map(str::trim);
        let first = lines().find(|line| !line.is_empty() && !is_comment(line));
        let trace = match first.filter(|line| !text::is_first_line(line)) {
            None if self.device.is_some() => Err(ReadError::invalid(ONE_DEVICE)),
            None => text::parse(input),
            Some(line) if line.contains('\0') => Err(unknown("this is binary data")),
            Some(_) if is_json(&head) && head.contains(timeline::SIGNATURE) => {
                return timeline::parse(input, self.device).map(Contents::Timeline);
            }
            Some(_) if is_json(&head) => profile::parse(input, self.device),
            Some(_) if lines().any(rmm::is_header) => rmm::parse(input, self.device),
            // A dump may come after any other output, so all other text is searched for one.
            Some(_) => dump::parse(input, self.device),
        };
        trace.map(found)
    }
}

fn found(trace: Trace) -> Contents {
    Contents::Trace(Box::new(trace))
}

/// The error for a file of no known kind, which lists the kinds. `cause` says what was found.
pub(crate) fn unknown(cause: &str) -> ReadError {
    ReadError::invalid(format!(
        "{cause}. strex reads its own traces (STREX_RECORD) and profiles (STREX_PROFILE), PyTorch's \
         memory snapshots, torch.profiler's JSON, RMM's CSV logs and TensorFlow's out-of-memory \
         logs, plain or gzipped"
    ))
}

/// Whether `text` opens a JSON object or a list of them. A log line may also start with a bracket.
fn is_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), Some('"')) | (Some('['), Some('{')))
}

/// Counts the text since a reader's last event, for parsers that would buffer a value of any size.
#[derive(Default)]
pub(crate) struct Gap(Cell<usize>);

impl Gap {
    /// Passes `input` on, and fails once [`MAX_GAP`] bytes have gone by since the last reset.
    pub(crate) fn watch(&self, input: impl Read) -> impl Read {
        Watched { input, gap: self }
    }

    pub(crate) fn reset(&self) {
        self.0.set(0);
    }
}

struct Watched<'a, R> {
    input: R,
    gap: &'a Gap,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.gap.0.get() > MAX_GAP {
            return Err(io::Error::other("over 16 MiB of text has no event, which is the limit"));
        }
        self.input.read(buffer).inspect(|count| self.gap.0.set(self.gap.0.get() + count))
    }
}

/// Returns the first `bytes` of `input`, and all of `input`.
fn peek(input: &mut dyn Read, bytes: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.take(bytes).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}

/// A gzip decoder that stops a compression bomb. Its errors say that the compression is at fault.
struct Gunzip<R> {
    /// What is left of the `Take` counts the compressed bytes.
    decoder: MultiGzDecoder<io::Take<R>>,
    produced: u64,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the gzip data is truncated or damaged: {error}"))
        })?;
        self.produced += count as u64;
        let consumed = u64::MAX - self.decoder.get_ref().limit();
        if self.produced > FREE_EXPANSION + MAX_RATIO * consumed {
            return Err(io::Error::other(format!(
                "the gzip data expands over {MAX_RATIO} times; if you trust it, decompress it first"
            )));
        }
        Ok(count)
    }
}

/// `text` from a file, made safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// At most `chars` characters of `text`, with an ellipsis if there were more.
pub(crate) fn shortened(text: &str, chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// `text` from a file, shortened and made safe for a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shortened(text, 60)))
}
