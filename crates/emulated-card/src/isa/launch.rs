//! Running a kernel: its workgroups one after another, and in each the waves by turns.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::access::SCRATCH_BUFFER;
use super::decoder::Cache;
use super::memory::Memory;
use super::vector::Workspace;
use super::wave::{EXEC, LANES, Wave};
use super::{Group, field};
use crate::pages::PageTable;
use crate::settings::{SETTINGS, Trace};
use crate::topology::LDS_BYTES;
use crate::{Stop, log};

const MOST_THREADS: usize = 1024;

/// A thread's three coordinates share its first vector register, with this many bits for each.
const COORDINATE_BITS: u32 = 10;

/// A kernel whose arguments are preloaded starts with this much code for cards that cannot do that.
const PRELOAD_FALLBACK_BYTES: u64 = 256;

/// The addresses of a launch's packet and of its queue's description, and its number in the queue.
pub(crate) struct Launch {
    pub(crate) packet: u64,
    pub(crate) queue: u64,
    pub(crate) id: u64,
}

/// The start of HSA's packet that launches a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
struct Packet {
    _header: u32,
    group_size: [u16; 3],
    _reserved: u16,
    /// It counts threads, so the last workgroup in a dimension may be smaller.
    grid_size: [u32; 3],
    scratch_bytes: u32,
    lds_bytes: u32,
    kernel: u64,
    arguments: u64,
}

/// What the compiler writes about a kernel, in the form that LLVM's AMDGPU guide gives.
#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    _sizes: [u32; 4],
    entry_offset: i64,
    _other_resources: [u32; 7],
    /// Which registers the card fills in. The methods below read its fields.
    resources: u32,
    /// A bit for each value that the kernel wants in its first scalar registers.
    wanted: u16,
    preload: u16,
    _reserved: u32,
}

// SAFETY: both are integers with no padding.
unsafe impl Zeroable for Packet {}
// SAFETY: as above.
unsafe impl Pod for Packet {}
// SAFETY: as above.
unsafe impl Zeroable for Descriptor {}
// SAFETY: as above.
unsafe impl Pod for Descriptor {}

impl Descriptor {
    /// The scalar register at which the workgroup's coordinates start.
    fn first_group_register(&self) -> usize {
        field(self.resources, 1, 5) as usize
    }

    fn wants_group_coordinate(&self, dimension: usize) -> bool {
        field(self.resources, 7 + dimension as u32, 1) == 1
    }

    /// How many of a thread's coordinates it wants. It counts on the others' bits being zero.
    fn thread_coordinates(&self) -> u32 {
        field(self.resources, 11, 2) + 1
    }

    /// The words of the arguments that it wants in scalar registers.
    fn preloaded_words(&self) -> std::ops::Range<u64> {
        let (count, first) = (field(self.preload.into(), 0, 7), field(self.preload.into(), 7, 9));
        first.into()..(first + count).into()
    }
}

/// What every wave of a launch starts from.
struct Start {
    kernel: Descriptor,
    entry: u64,
    scalars: Vec<u32>,
}

impl Start {
    fn new(pages: &PageTable, launch: &Launch, packet: &Packet) -> Result<Self, Stop> {
        let kernel: Descriptor = pages.read(packet.kernel)?;
        let words = |value: u64| [value as u32, (value >> 32) as u32];
        let offered: [&[u32]; 7] = [
            &[words(SCRATCH_BUFFER), [0; 2]].concat(),
            &words(launch.packet),
            &words(launch.queue),
            &words(packet.arguments),
            &words(launch.id),
            &[0; 2], // The base of flat scratch addresses, which this card does not need.
            &[packet.scratch_bytes],
        ];
        let wanted =
            offered.into_iter().enumerate().filter(|(bit, _)| kernel.wanted >> bit & 1 == 1);
        let mut scalars: Vec<u32> = wanted.flat_map(|(_, words)| words).copied().collect();
        for word in kernel.preloaded_words() {
            scalars.push(pages.read(packet.arguments + 4 * word)?);
        }
        let skipped = if kernel.preloaded_words().is_empty() { 0 } else { PRELOAD_FALLBACK_BYTES };
        let entry = packet.kernel.wrapping_add_signed(kernel.entry_offset) + skipped;
        Ok(Self { kernel, entry, scalars })
    }

    /// Readies a wave of the workgroup that has those coordinates and that size.
    fn ready(&self, wave: &mut Wave, group: [u32; 3], [width, height, depth]: [u32; 3]) {
        wave.pc = self.entry;
        wave.scalars[..self.scalars.len()].copy_from_slice(&self.scalars);
        // After the coordinates comes the wave's offset in scratch memory, which is always 0 here.
        let wanted = (0..3).filter(|&dimension| self.kernel.wants_group_coordinate(dimension));
        let values = wanted.map(|dimension| group[dimension]).chain([0]);
        let registers = &mut wave.scalars[self.kernel.first_group_register()..];
        registers.iter_mut().zip(values).for_each(|(register, value)| *register = value);

        let first = wave.first_thread as u32;
        let lanes = (width * height * depth - first).min(LANES as u32);
        wave.set_scalar_pair(EXEC, u64::MAX >> (LANES as u32 - lanes));
        let (mut x, mut y, mut z) = (first % width, first / width % height, first / width / height);
        let bits = COORDINATE_BITS * self.kernel.thread_coordinates();
        for word in &mut wave.vectors[0] {
            *word = field(x | y << COORDINATE_BITS | z << (2 * COORDINATE_BITS), 0, bits);
            (x, y, z) = match (x + 1 == width, y + 1 == height) {
                (false, _) => (x + 1, y, z),
                (true, false) => (0, y + 1, z),
                (true, true) => (0, 0, z + 1),
            };
        }
    }
}

/// Runs one queue's kernels.
pub(crate) struct Interpreter {
    #[allow(clippy::vec_box, reason = "a wave is too large to move")]
    waves: Vec<Box<Wave>>,
    group: Group,
    code: Cache,
}

impl Interpreter {
    pub(crate) fn new(pages: Arc<PageTable>) -> Self {
        let group = Group { memory: Memory::new(pages), workspace: Workspace::EMPTY };
        Self { waves: Vec::new(), group, code: Cache::new() }
    }

    pub(crate) fn run(&mut self, launch: &Launch) -> Result<(), Stop> {
        let packet: Packet = self.group.memory.pages.read(launch.packet)?;
        let start = Start::new(&self.group.memory.pages, launch, &packet)?;
        let (full, grid) = (packet.group_size.map(u32::from), packet.grid_size);
        let threads = full.iter().map(|&size| size as usize).product();
        if !(1..=MOST_THREADS).contains(&threads) || packet.lds_bytes > LDS_BYTES {
            return Err(Stop::Trap);
        }
        while self.waves.len() * LANES < threads {
            self.waves.push(Wave::new(self.waves.len() * LANES));
        }
        let [lds, scratch] = [packet.lds_bytes, packet.scratch_bytes].map(|bytes| bytes as usize);
        self.group.memory.prepare(lds, threads.next_multiple_of(LANES), scratch);
        self.code.forget();

        let groups = |dimension: usize| 0..grid[dimension].div_ceil(full[dimension]);
        for z in groups(2) {
            for y in groups(1) {
                for x in groups(0) {
                    let at = [x, y, z];
                    let size = std::array::from_fn(|d| full[d].min(grid[d] - at[d] * full[d]));
                    self.run_group(&start, at, size)?;
                }
            }
        }
        Ok(())
    }

    /// Takes every wave to its next barrier, again and again until all have ended.
    fn run_group(&mut self, start: &Start, at: [u32; 3], size: [u32; 3]) -> Result<(), Stop> {
        let count = (size.iter().product::<u32>() as usize).div_ceil(LANES);
        self.waves[..count].iter_mut().for_each(|wave| start.ready(wave, at, size));
        let mut turns: VecDeque<usize> = (0..count).collect();
        while let Some(index) = turns.pop_front() {
            match self.run_wave(index) {
                Err(Stop::Ended) => {}
                Err(Stop::Barrier) => turns.push_back(index),
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    fn run_wave(&mut self, index: usize) -> Result<Infallible, Stop> {
        let (wave, is_traced) = (&mut *self.waves[index], SETTINGS.trace >= Trace::Instructions);
        loop {
            let instruction = self.code.fetch(&self.group.memory.pages, wave.pc)?;
            if is_traced {
                log(format_args!("{:x} {:016x} {}", wave.pc, wave.exec(), instruction.text));
            }
            wave.pc += instruction.size;
            (instruction.run)(wave, &mut self.group)?;
        }
    }
}
