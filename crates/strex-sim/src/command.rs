//! Commands, which are copies, fills and launches: the bytes that each touches, and running it.

use std::ffi::c_void;
use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;
use strex_host::sanitizer::{Effect, Plan};
use strex_platform::{
    Argument, Direction, GraphHandle, Grid, Parameter, Result, StreamHandle, Transfer,
};

use crate::code::Function;
use crate::host_memory::{self, pointer};
use crate::memory::range;
use crate::violation::{Outcome, violate};

/// The rows of one pitched copy that are checked for races and for mappings.
const MOST_CHECKED_ROWS: u64 = 1 << 20;

/// How many words of an upload's source make its fingerprint.
const SAMPLES: u64 = 64;

/// The memory that a span must lie in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Device(usize),
    Pinned,
    /// Any that a kernel can reach. With no extent, the span is the pointer's first byte.
    Pointer {
        has_extent: bool,
    },
}

/// Bytes that an operation reads or writes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) range: Range<u64>,
    pub(crate) writes: bool,
    pub(crate) place: Place,
}

pub(crate) type Spans = SmallVec<[Span; 4]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Local(Direction),
    FromPeer(usize),
}

/// What a report calls an operation.
#[derive(Clone)]
pub(crate) enum Name {
    Copy(Route),
    Fill,
    Kernel(Arc<str>),
    Replay,
}

/// An operation, and the call that queued it.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) name: Name,
    pub(crate) stream: StreamHandle,
    pub(crate) call: u64,
    pub(crate) graph: Option<GraphHandle>,
}

impl Origin {
    /// The same call, for one of its operations.
    pub(crate) fn of(&self, name: &Name) -> Self {
        Self { name: name.clone(), ..*self }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Copy(Route::Local(Direction::HostToDevice)) => f.write_str("an upload"),
            Name::Copy(Route::Local(Direction::DeviceToHost)) => f.write_str("a download"),
            Name::Copy(Route::Local(Direction::DeviceToDevice)) => f.write_str("a copy"),
            Name::Copy(Route::FromPeer(peer)) => write!(f, "a copy from device {peer}"),
            Name::Fill => f.write_str("a fill"),
            Name::Kernel(name) => write!(f, "kernel `{name}`"),
            Name::Replay => f.write_str("a replay"),
        }?;
        if let Some(graph) = self.graph {
            write!(f, " in graph {:#x}", graph.0)?;
        }
        write!(f, " (call {}, stream {:#x})", self.call, self.stream.0)
    }
}

pub(crate) enum Command {
    /// `fingerprint` is that of the source when the copy was queued, if only the host can change
    /// it.
    Copy {
        transfer: Transfer,
        route: Route,
        fingerprint: Option<u64>,
    },
    Fill {
        range: Range<u64>,
        pattern: SmallVec<[u8; 4]>,
    },
    /// `values` holds the arguments end to end.
    Launch {
        function: Arc<Function>,
        grid: Grid,
        values: Vec<MaybeUninit<u8>>,
        /// Present if the sanitizer watches the kernel.
        plan: Option<Box<Plan>>,
    },
    /// A note for the sanitizer, which touches no memory and takes no time.
    Effect(Box<Effect>),
}

impl Command {
    /// A copy, and the spans that it touches. If a side has gaps between its rows, `whole` first
    /// gets to check its whole extent.
    pub(crate) fn copy(
        device: usize,
        transfer: Transfer,
        route: Route,
        mut whole: impl FnMut(&Range<u64>) -> Outcome,
    ) -> Outcome<(Self, Spans)> {
        let Transfer { rows, row_bytes, .. } = transfer;
        let mut side = |start: u64, pitch: u64, writes, place| -> Outcome<Spans> {
            if rows == 0 || row_bytes == 0 || pitch < row_bytes {
                violate!(BadCall, "cannot copy {rows} rows of {row_bytes} bytes, {pitch} apart");
            }
            let all = range(start, (rows - 1).saturating_mul(pitch).saturating_add(row_bytes))?;
            if rows == 1 || pitch == row_bytes {
                return Ok([Span { range: all, writes, place }].into_iter().collect());
            }
            whole(&all)?;
            let starts = (0..rows.min(MOST_CHECKED_ROWS)).map(|row| start + row * pitch);
            Ok(starts.map(|at| Span { range: at..at + row_bytes, writes, place }).collect())
        };
        let here = Place::Device(device);
        let (from, to) = match route {
            Route::Local(Direction::HostToDevice) => (Place::Pinned, here),
            Route::Local(Direction::DeviceToHost) => (here, Place::Pinned),
            Route::Local(Direction::DeviceToDevice) => (here, here),
            Route::FromPeer(peer) => (Place::Device(peer), here),
        };
        let mut spans = side(transfer.source, transfer.source_pitch, false, from)?;
        let written = side(transfer.destination, transfer.destination_pitch, true, to)?;
        for Span { range: row, .. } in &written {
            let next = spans.partition_point(|read| read.range.end <= row.start);
            if let Some(read) = spans.get(next).filter(|read| read.range.start < row.end) {
                violate!(
                    BadCall,
                    "the source {:#x?} overlaps the destination {row:#x?}",
                    read.range
                );
            }
        }
        spans.extend(written);
        Ok((Self::Copy { transfer, route, fingerprint: None }, spans))
    }

    pub(crate) fn fill(
        device: usize,
        start: u64,
        pattern: &[u8],
        count: u64,
    ) -> Outcome<(Self, Spans)> {
        let width = pattern.len() as u64;
        if !matches!(width, 1 | 2 | 4) || !start.is_multiple_of(width) {
            violate!(BadCall, "cannot fill {start:#x} with a pattern of {width} bytes");
        }
        let range = range(start, count.saturating_mul(width))?;
        let span = Span { range: range.clone(), writes: true, place: Place::Device(device) };
        Ok((Self::Fill { range, pattern: pattern.into() }, [span].into_iter().collect()))
    }

    /// # Safety
    ///
    /// Each argument's value is readable for its size.
    pub(crate) unsafe fn launch(
        function: Arc<Function>,
        grid: Grid,
        arguments: &[Argument],
        plan: Option<Box<Plan>>,
    ) -> Outcome<(Self, Spans)> {
        let parameters = function.kernel.parameters();
        let wanted = parameters.iter().map(|parameter| parameter.size());
        let given = arguments.iter().map(|argument| argument.size);
        if !wanted.clone().eq(given.clone()) {
            let (wanted, given): (Vec<_>, Vec<_>) = (wanted.collect(), given.collect());
            let name = &function.name;
            violate!(BadCall, "kernel `{name}` takes arguments of {wanted:?} bytes, not {given:?}");
        }
        let (mut values, mut spans) = (Vec::with_capacity(given.sum()), Spans::new());
        for (&parameter, argument) in parameters.iter().zip(arguments) {
            // SAFETY: the value is readable, and any byte, padding too, is a `MaybeUninit`.
            let value = unsafe { slice::from_raw_parts(argument.value.cast(), argument.size) };
            values.extend_from_slice(value);
            if matches!(parameter, Parameter::Value(_)) {
                continue;
            }
            // SAFETY: the value is readable, and has a pointer's size.
            let address = unsafe { argument.value.cast::<u64>().read_unaligned() };
            if address != 0 && argument.extent != Some(0) {
                spans.push(Span {
                    range: range(address, argument.extent.unwrap_or(1))?,
                    writes: parameter == Parameter::MutPointer,
                    place: Place::Pointer { has_extent: argument.extent.is_some() },
                });
            }
        }
        Ok((Self::Launch { function, grid, values, plan }, spans))
    }

    pub(crate) fn name(&self) -> Name {
        match self {
            Self::Copy { route, .. } => Name::Copy(*route),
            Self::Fill { .. } | Self::Effect(_) => Name::Fill,
            Self::Launch { function, .. } => Name::Kernel(function.name.clone()),
        }
    }

    /// Does the work. An error is a kernel's fault.
    ///
    /// # Safety
    ///
    /// Its spans were checked, and their memory has not been released since.
    pub(crate) unsafe fn run(&self) -> Result<()> {
        match self {
            Self::Copy { transfer, .. } => {
                for (to, from) in transfer.row_addresses() {
                    // SAFETY: both rows are inside live regions.
                    unsafe { pointer(to).copy_from(pointer(from), transfer.row_bytes as usize) };
                }
            }
            Self::Fill { range, pattern } if pattern.iter().all(|&byte| byte == 0) => {
                // SAFETY: the range is inside a live region, and the fill races with nothing.
                unsafe { host_memory::zero(range.start, range.end) };
            }
            Self::Fill { range, pattern } => {
                let (start, bytes) = (pointer(range.start), (range.end - range.start) as usize);
                let mut filled = pattern.len();
                // SAFETY: the range is inside a live region, and holds at least one pattern.
                unsafe {
                    start.copy_from(pattern.as_ptr(), filled);
                    while filled < bytes {
                        start.add(filled).copy_from(start, filled.min(bytes - filled));
                        filled *= 2;
                    }
                }
            }
            Self::Effect(effect) => effect.apply(),
            Self::Launch { function, grid, values, plan } => {
                let mut next = values.as_ptr();
                let mut pointers = SmallVec::<[*const c_void; 16]>::new();
                for parameter in function.kernel.parameters() {
                    pointers.push(next.cast());
                    next = next.wrapping_add(parameter.size());
                }
                // SAFETY: there is a value of the right size for each parameter, and whoever
                // launched the kernel vouched for what it does with them.
                unsafe {
                    match plan {
                        Some(plan) => plan.run(&pointers)?,
                        None => function.kernel.run(grid, &pointers)?,
                    }
                }
            }
        }
        Ok(())
    }
}

/// A hash of words spread evenly over a copy's source: all of it, for a plain copy of 512 bytes.
///
/// # Safety
///
/// The source is inside a live region.
pub(crate) unsafe fn fingerprint(transfer: &Transfer) -> u64 {
    let width = transfer.row_bytes.min(8);
    let per_row = transfer.row_bytes.div_ceil(width);
    let words = per_row * transfer.rows;
    let samples = words.min(SAMPLES);
    (0..samples).fold(0, |hash: u64, sample| {
        let index = sample * (words - 1) / (samples - 1).max(1);
        let offset = (index % per_row * width).min(transfer.row_bytes - width);
        let address = transfer.source + index / per_row * transfer.source_pitch + offset;
        let mut word = [0; 8];
        // SAFETY: the `width` bytes lie within one row.
        unsafe { word.as_mut_ptr().copy_from(pointer(address), width as usize) };
        (hash ^ u64::from_ne_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}
