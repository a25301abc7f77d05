#![doc = include_str!("../README.md")]

use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

/// The version of the text format that a [`Recorder`] writes.
pub const FORMAT_VERSION: u32 = 1;

/// In a trace, every block's size and address are multiples of this many bytes.
pub const UNIT: u64 = 256;

/// Labels and facts are cut to this many characters.
const MAX_TEXT: usize = 1000;

/// Writes one allocator's requests to a file that `strex replay` and `strex report` read.
///
/// Call it in the order in which the allocator saw the requests, which in practice means under the
/// allocator's lock. It holds one line in memory. A failed write is logged and ends the recording,
/// leaving the events before it readable.
#[derive(Debug)]
pub struct Recorder {
    /// `None` after a failed write.
    file: Option<File>,
    path: PathBuf,
    /// The length of the complete lines in the file.
    written: u64,
    pending: String,
}

impl Recorder {
    /// Creates or empties the file, and writes `facts` about the allocator into its header.
    ///
    /// A fact is a one-word key and a value. Replay understands `policy` (`tight` or `tensorflow`),
    /// `memory` (`regions` or `pages`), `limit` and `page-size` (bytes), and `growth` and `gc` (`on`
    /// or `off`). Others, such as `device`, are only shown.
    pub fn create(path: impl AsRef<Path>, facts: &[(&str, &dyn Display)]) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let mut header = format!("#: strex-trace {FORMAT_VERSION}\n");
        for (key, value) in facts {
            header.push_str("#: fact ");
            push_line(&mut header, &format!("{key} {value}"));
        }
        let mut file = File::create(&path)?;
        file.write_all(header.as_bytes())?;
        Ok(Self { file: Some(file), path, written: header.len() as u64, pending: String::new() })
    }

    /// Records that a request for `bytes` got the block `id`, which no other live block has.
    pub fn alloc(&mut self, id: u64, bytes: u64, stream: u32, label: Option<&str>) {
        let _ = write!(self.pending, "a {id} {bytes} {stream}");
        self.end_line(label);
    }

    /// Records that a request for `bytes` ran out of memory.
    pub fn out_of_memory(&mut self, bytes: u64, stream: u32, label: Option<&str>) {
        let _ = write!(self.pending, "#: oom {bytes} {stream}");
        self.end_line(label);
    }

    /// Gives the alignment, a power of two, of the one request that is recorded next. Alignments up
    /// to 256 bytes are implied and write nothing.
    pub fn aligned(&mut self, alignment: u64) -> &mut Self {
        if alignment > UNIT && alignment.is_power_of_two() {
            let _ = writeln!(self.pending, "#: align {alignment}");
        }
        self
    }

    /// Records that the block `id` went back to the allocator.
    pub fn free(&mut self, id: u64) {
        let _ = write!(self.pending, "f {id}");
        self.end_line(None);
    }

    /// Records that the allocator was told to give its free memory back to the driver.
    pub fn trim(&mut self) {
        self.pending.push_str("#: trim");
        self.end_line(None);
    }

    fn end_line(&mut self, label: Option<&str>) {
        if label.is_some() {
            self.pending.push(' ');
        }
        push_line(&mut self.pending, label.unwrap_or_default());
        if let Some(file) = &mut self.file {
            match file.write_all(self.pending.as_bytes()) {
                Ok(()) => self.written += self.pending.len() as u64,
                Err(error) => {
                    // Takes back half a line. If this fails too, the reader drops it.
                    let _ = file.set_len(self.written);
                    self.file = None;
                    tracing::warn!("stopped recording to {}: {error}", self.path.display());
                }
            }
        }
        self.pending.clear();
    }
}

/// Appends `text` as the rest of a line, so that it cannot start another.
fn push_line(out: &mut String, text: &str) {
    out.extend(text.chars().take(MAX_TEXT).map(|c| if c.is_control() { ' ' } else { c }));
    out.push('\n');
}
