//! Finds the allocator's dumps among the other lines of a TensorFlow log.
//!
//! The start of a line varies with the release and with whatever collected the log, so only the
//! message is matched. These are the messages that matter, in the order in which they come:
//!
//! ```text
//! Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB (rounded to 1024)requested by op NAME
//! Next region of size 4096
//! InUse at 7f0000000000 of size 3584 next 1
//! Free  at 7f0000000e00 of size 512 next 18446744073709551615
//! Limit:   4096
//! InUse:   3584
//! ```
//!
//! Older releases write `Chunk at 0x…` for a chunk in use, and give neither regions nor the request's
//! exact size. Newer ones round the last two figures, as in `3.5KiB`.

use std::io::{BufRead, BufReader, Read};

use strex_desc::ByteSize;

use crate::history::MAX_ENTRIES;
use crate::read::{ReadError, printable, quoted, shortened, unknown};

/// A longer line, such as a progress bar's, is read in pieces of this size.
const MAX_LINE: u64 = 64 << 10;
/// The most text in which to look for a dump, or for its next chunk.
const MAX_SEARCH: usize = 256 << 20;

/// What the log says of one failure.
#[derive(Default)]
pub(super) struct Dump {
    pub(super) request: Option<FailedRequest>,
    pub(super) chunks: Vec<Chunk>,
    /// The sum of the sizes of the regions, if the log gives them.
    pub(super) region_bytes: Option<u64>,
    pub(super) limit: Option<Figure>,
    pub(super) in_use: Option<Figure>,
}

/// A size that the log may have rounded.
#[derive(Clone, Copy)]
pub(super) struct Figure {
    pub(super) bytes: u64,
    /// The most that the true size can differ by.
    error: u64,
}

impl Figure {
    pub(super) fn exact(bytes: u64) -> Self {
        Self { bytes, error: 0 }
    }

    fn parse(text: &str) -> Option<Self> {
        let ByteSize(bytes) = text.parse().ok()?;
        let Some((_, rest)) = text.split_once('.') else { return Some(Self::exact(bytes)) };
        // The error is half of the last decimal place, which for `1.25MiB` is `0.005MiB`.
        let unit = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let zeros = "0".repeat(rest.len() - unit.len());
        let ByteSize(error) = format!("0.{zeros}5{unit}").parse().ok()?;
        Some(Self { bytes, error: error + 1 })
    }

    pub(super) fn may_be(self, bytes: u64) -> bool {
        self.bytes.abs_diff(bytes) <= self.error
    }
}

pub(super) struct FailedRequest {
    /// Such as `GPU_0_bfc`.
    pub(super) allocator: String,
    pub(super) bytes: u64,
    pub(super) op: String,
}

/// A block in use or a hole.
pub(super) struct Chunk {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) in_use: bool,
    pub(super) starts_region: bool,
    /// The op that allocated it, which only a debug build of TensorFlow gives.
    pub(super) op: String,
}

/// The first dump of the `wanted` GPU, or of any device, and the number of dumps in the log.
pub(super) fn first_dump(
    input: impl Read,
    wanted: Option<u32>,
) -> Result<(Dump, usize), ReadError> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut search = Search { wanted, ..Search::default() };
    let (mut bytes, mut number, mut searched) = (Vec::new(), 1, 0);
    while searched < MAX_SEARCH && input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? > 0
    {
        let chunks = search.dump.chunks.len();
        search.dump.chunks.try_reserve(1).map_err(ReadError::no_room)?;
        for line in String::from_utf8_lossy(&bytes).split('\r') {
            search.line(line).map_err(|message| ReadError::at_line(number, message))?;
        }
        searched = if search.dump.chunks.len() > chunks { 0 } else { searched + bytes.len() };
        number += u64::from(bytes.ends_with(b"\n"));
        bytes.clear();
    }
    search.end_dump();
    match search.found {
        Some(dump) => Ok((dump, search.count)),
        None if search.count > 0 => Err(ReadError::invalid("the log has no dump of that GPU")),
        None if search.saw_failure => Err(ReadError::invalid(
            "TensorFlow ran out of memory, but the log lacks its `InUse at` lines. It logs them as \
             INFO, so run it with TF_CPP_MIN_LOG_LEVEL=0",
        )),
        None if searched >= MAX_SEARCH => Err(unknown("the first 256 MiB hold nothing known")),
        None => Err(unknown("this is no kind of file that strex knows")),
    }
}

#[derive(Default)]
struct Search {
    wanted: Option<u32>,
    /// The dump that is being read.
    dump: Dump,
    in_new_region: bool,
    found: Option<Dump>,
    count: usize,
    saw_failure: bool,
}

impl Search {
    fn line(&mut self, line: &str) -> Result<(), String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let Some(rest) =
            after(&words, &["ran", "out", "of", "memory", "trying", "to", "allocate"])
        {
            self.saw_failure = true;
            // A request that may fail gets a warning in the same words, and no dump.
            if after(rest, &["not", "a", "failure,"]).is_none() {
                self.end_dump();
                self.dump.request = request(&words, rest);
            }
        } else if let Some([size, ..]) = after(&words, &["next", "region", "of", "size"]) {
            self.end_complete_dump();
            let earlier = self.dump.region_bytes.unwrap_or(0);
            self.dump.region_bytes = Some(earlier.saturating_add(number(size)?));
            self.in_new_region = true;
        } else if let Some(mut chunk) = chunk(&words)? {
            self.end_complete_dump();
            if self.dump.chunks.len() == MAX_ENTRIES {
                return Err(format!("a dump may have {MAX_ENTRIES} chunks at most"));
            }
            chunk.starts_region = std::mem::take(&mut self.in_new_region);
            self.dump.chunks.push(chunk);
        } else if !self.dump.chunks.is_empty() && self.dump.in_use.is_none() {
            let figure = |key| Figure::parse(after(&words, &[key])?.first()?);
            self.dump.limit = figure("limit:").or(self.dump.limit);
            self.dump.in_use = figure("inuse:");
        }
        Ok(())
    }

    /// Chunks that follow a dump's closing figures belong to the next dump.
    fn end_complete_dump(&mut self) {
        if self.dump.in_use.is_some() {
            self.end_dump();
        }
    }

    fn end_dump(&mut self) {
        let dump = std::mem::take(&mut self.dump);
        if !dump.chunks.is_empty() {
            self.count += 1;
            let is_of = |index| {
                let name = format!("GPU_{index}_bfc");
                dump.request.as_ref().is_some_and(|own| own.allocator.eq_ignore_ascii_case(&name))
            };
            if self.found.is_none() && self.wanted.is_none_or(is_of) {
                self.found = Some(dump);
            }
        }
    }
}

/// The words that follow the first `phrase`, which matches in any letter case.
fn after<'a>(words: &'a [&'a str], phrase: &[&str]) -> Option<&'a [&'a str]> {
    let matches = |own: &[&str]| own.iter().zip(phrase).all(|(a, b)| a.eq_ignore_ascii_case(b));
    words.windows(phrase.len()).position(matches).map(|start| &words[start + phrase.len()..])
}

/// `rest` is the end of `words`, from the size on.
fn request(words: &[&str], rest: &[&str]) -> Option<FailedRequest> {
    let exact = after(rest, &["(rounded", "to"]).and_then(|rest| rest.first()?.split(')').next());
    let ByteSize(bytes) = exact.or(rest.first().copied())?.trim_end_matches('.').parse().ok()?;
    let allocator = name(after(words, &["allocator"])).trim_matches(['(', ')']).to_owned();
    Some(FailedRequest { allocator, bytes, op: name(after(rest, &["by", "op"])) })
}

fn chunk(words: &[&str]) -> Result<Option<Chunk>, String> {
    for (state, in_use) in [("inuse", true), ("chunk", true), ("free", false)] {
        if let Some(rest @ [address, ..]) = after(words, &[state, "at"])
            && let Some([size, rest @ ..]) = after(rest, &["of", "size"])
            && let Ok(address) =
                u64::from_str_radix(address.to_ascii_lowercase().trim_start_matches("0x"), 16)
        {
            let op = name(after(rest, &["by", "op"]));
            return Ok(Some(Chunk {
                address,
                bytes: number(size)?,
                in_use,
                starts_region: false,
                op,
            }));
        }
    }
    Ok(None)
}

/// The first of `words`, made safe for a label.
fn name(words: Option<&[&str]>) -> String {
    printable(&shortened(words.and_then(<[_]>::first).unwrap_or(&""), 200))
}

fn number(text: &str) -> Result<u64, String> {
    text.parse()
        .map_err(|_| format!("the size {} is not a whole number of bytes below 2^64", quoted(text)))
}
