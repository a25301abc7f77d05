//! What `strex replay` and `strex report` share: the file, the allocator's flags and the progress bar.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use strex_desc::ByteSize;
use strex_platform::process;
use strex_trace::{ReadError, Reader, Replay, Trace};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Exact best fit with exact splits
    Tight,
    /// Every block where TensorFlow puts it
    Tensorflow,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Memory {
    /// Plain driver allocations
    Regions,
    /// One address range, mapped as it is needed
    Pages,
}

#[derive(clap::Args)]
pub(crate) struct Job {
    /// A trace, a PyTorch snapshot or profile, RMM's CSV log or a TensorFlow log, gzipped or not;
    /// `-` is standard input
    pub(crate) file: PathBuf,
    /// How blocks are placed [default: tight]
    #[arg(long, ignore_case = true)]
    policy: Option<Policy>,
    /// The kind of memory [default: pages; regions under `--policy tensorflow`]
    #[arg(long, ignore_case = true)]
    memory: Option<Memory>,
    /// The most to reserve: bytes, a size such as 12GiB, or `none` [default: none]
    #[arg(long, value_name = "SIZE", value_parser = limit)]
    limit: Option<u64>,
    /// Off, the whole limit is reserved at the start [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    growth: Option<bool>,
    /// Whether free memory may go back to the driver to make room [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    gc: Option<bool>,
    /// The size of a page [default: as recorded, or 2MiB]
    #[arg(long, value_name = "SIZE", value_parser = page_size)]
    page_size: Option<u64>,
    /// Which of the file's devices [default: the one that ran out of memory, or the fullest]
    #[arg(long, value_name = "INDEX")]
    device: Option<u32>,
}

fn limit(text: &str) -> anyhow::Result<u64> {
    Ok(if text.trim().eq_ignore_ascii_case("none") {
        u64::MAX
    } else {
        text.parse::<ByteSize>()?.0
    })
}

fn page_size(text: &str) -> anyhow::Result<u64> {
    let ByteSize(bytes) = text.parse()?;
    let valid = bytes.is_power_of_two() && (256..=1 << 30).contains(&bytes);
    anyhow::ensure!(valid, "a page is a power of two from 256 B to 1 GiB");
    Ok(bytes)
}

impl Job {
    pub(crate) fn read(&self) -> Result<Trace, ReadError> {
        self.read_with(|reader, input| reader.read(input))
    }

    /// Gives `parse` a reader with the flags' options, and the file.
    pub(crate) fn read_with<T>(
        &self,
        parse: impl FnOnce(&Reader, &mut dyn Read) -> Result<T, ReadError>,
    ) -> Result<T, ReadError> {
        let reader = self.device.map_or_else(Reader::new, |index| Reader::new().device(index));
        if self.file == Path::new("-") {
            return parse(&reader, &mut io::stdin().lock())
                .map_err(|e| e.in_file("standard input"));
        }
        let read = || {
            let file = File::open(&self.file)?;
            parse(&reader, &mut progress("Reading", file.metadata()?.len()).wrap_read(file))
        };
        read().map_err(|error| error.in_file(&self.file))
    }

    /// Whether any flag sets an option of the allocator.
    pub(crate) fn has_allocator_flags(&self) -> bool {
        self.policy.is_some()
            || self.memory.is_some()
            || self.limit.or(self.page_size).is_some()
            || self.growth.or(self.gc).is_some()
    }

    /// Overrides the options of `replay` with the flags that were given.
    pub(crate) fn apply<'a>(&self, replay: Replay<'a>) -> Replay<'a> {
        let policy = self.policy.map(|policy| match policy {
            Policy::Tight => strex_trace::Policy::Tight,
            Policy::Tensorflow => strex_trace::Policy::TensorFlow,
        });
        let memory = match (self.memory, self.policy) {
            (Some(Memory::Pages), _) => Some(strex_trace::MemoryKind::Pages),
            (Some(Memory::Regions), _) | (None, Some(Policy::Tensorflow)) => {
                Some(strex_trace::MemoryKind::Regions)
            }
            (None, _) => None,
        };
        let replay = policy.into_iter().fold(replay, Replay::policy);
        let replay = memory.into_iter().fold(replay, Replay::memory);
        let replay = self.limit.into_iter().fold(replay, Replay::limit);
        let replay = self.growth.into_iter().fold(replay, Replay::growth);
        let replay = self.gc.into_iter().fold(replay, Replay::garbage_collection);
        self.page_size.into_iter().fold(replay, Replay::page_size)
    }
}

/// A bar on standard error that shows only on a terminal, and clears itself when dropped.
pub(crate) fn progress(message: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg:28} {bar:30} {percent:>3}% {elapsed}");
    let bar = ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    // The bar panics if its ticker's thread cannot start, so first check that a thread can.
    let can_tick =
        || process::spawn("strex-progress", || ()).is_ok_and(|trial| trial.join().is_ok());
    if !bar.is_hidden() && can_tick() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
