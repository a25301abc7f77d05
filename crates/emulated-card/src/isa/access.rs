//! Loads, stores and atomics of vector registers.
//!
//! An instruction's prefix names its [`Space`], which decides only how each lane's address is formed.

use bytemuck::Pod;

use super::formula::{Formula, Value};
use super::memory::{LDS_BASE, SCRATCH_BASE};
use super::operand::{Place, Uniform};
use super::set::Table;
use super::text::Text;
use super::wave::{LANES, Register, Wave, join};
use super::{Parsed, Run};
use crate::Stop;

/// The start of the buffer description through which a kernel for gfx90a reaches scratch memory: a
/// base of 0, with the bit that interleaves the lanes. No other buffer is emulated.
pub(super) const SCRATCH_BUFFER: u64 = 1 << 63;

/// They say how an access uses the caches, of which there are none.
const CACHE_MODIFIERS: [&str; 5] = ["glc", "slc", "sc0", "sc1", "nt"];

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Global,
    Flat,
    Scratch,
    Buffer,
    Lds,
}

impl Space {
    fn of(text: &Text) -> Self {
        match text.name.split('_').next() {
            Some("global") => Self::Global,
            Some("flat") => Self::Flat,
            Some("scratch") => Self::Scratch,
            Some("buffer") => Self::Buffer,
            _ => Self::Lds,
        }
    }
}

/// The parts that add up to each lane's address.
#[derive(Clone, Copy)]
struct Address {
    space: Space,
    own: Place,
    shared: Uniform,
    buffer: Option<Uniform>,
    offset: u64,
}

impl Address {
    /// Takes the operands that are left once the data's have been taken.
    fn take(text: &mut Text) -> Parsed<Self> {
        let (space, own) = (Space::of(text), text.operand(u32::TYPE)?.plain()?);
        let mut scalar =
            |is_there: bool| is_there.then(|| text.operand(u64::TYPE)?.uniform()).transpose();
        let buffer = scalar(space == Space::Buffer)?;
        let shared = scalar(!matches!(space, Space::Flat | Space::Lds))?;
        // `offen` says that a buffer's address has a vector register, which its operand shows too.
        for modifier in CACHE_MODIFIERS.into_iter().chain(["offen"]) {
            text.flag(modifier);
        }
        let (shared, offset) = (shared.unwrap_or(Uniform::Constant(0)), text.number("offset")?);
        Ok(Self { space, own, shared, buffer, offset })
    }

    #[inline]
    fn of_each_lane(&self, wave: &Wave) -> Result<[u64; LANES], Stop> {
        let shared = match self.buffer.map(|buffer| buffer.read(wave)) {
            None => self.shared.read(wave),
            // A buffer's scalar offset counts the bytes of all the lanes together.
            Some(SCRATCH_BUFFER) => self.shared.read(wave) / LANES as u64,
            Some(_) => return Err(Stop::Missing("a buffer other than scratch memory".into())),
        };
        let (base, mask) = match self.space {
            Space::Global | Space::Flat => (0, u64::MAX),
            Space::Scratch | Space::Buffer => (SCRATCH_BASE, u32::MAX.into()),
            Space::Lds => (LDS_BASE, u32::MAX.into()),
        };
        const ZEROS: &Register = &[0; LANES];
        let (low, high) = match self.own {
            Place::Vector { index, count: 1 } => (&wave.vectors[index], ZEROS),
            Place::Vector { index, .. } => (&wave.vectors[index], &wave.vectors[index + 1]),
            Place::Uniform(_) => (ZEROS, ZEROS),
        };
        let (start, mut addresses) = (shared.wrapping_add(self.offset), [0; LANES]);
        for (address, (&low, &high)) in addresses.iter_mut().zip(low.iter().zip(high)) {
            *address = base | start.wrapping_add(join(low, high)) & mask;
        }
        Ok(addresses)
    }
}

/// What one lane moves between memory and its registers, from a given register on.
pub(super) trait Datum: 'static {
    type Stored: Pod;
    fn to_registers(stored: Self::Stored, registers: &mut [Register], lane: usize);
    fn from_registers(registers: &[Register], lane: usize) -> Self::Stored;
}

macro_rules! narrow_data {
    ($($type:ty),*) => {$(
        impl Datum for $type {
            type Stored = Self;
            fn to_registers(stored: Self, registers: &mut [Register], lane: usize) {
                registers[0][lane] = i32::from(stored) as u32;
            }
            fn from_registers(registers: &[Register], lane: usize) -> Self {
                registers[0][lane] as Self
            }
        }
    )*};
}

narrow_data!(u8, i8, u16, i16);

impl<const N: usize> Datum for [u32; N]
where
    Self: Pod,
{
    type Stored = Self;
    fn to_registers(stored: Self, registers: &mut [Register], lane: usize) {
        registers[..N].iter_mut().zip(stored).for_each(|(register, word)| register[lane] = word);
    }
    fn from_registers(registers: &[Register], lane: usize) -> Self {
        std::array::from_fn(|word| registers[word][lane])
    }
}

/// A narrow datum in the high half of its register.
pub(super) struct High<T>(T);

impl<T: Datum> Datum for High<T> {
    type Stored = T::Stored;
    fn to_registers(stored: T::Stored, registers: &mut [Register], lane: usize) {
        let low = registers[0][lane] & 0xffff;
        T::to_registers(stored, registers, lane);
        registers[0][lane] = registers[0][lane] << 16 | low;
    }
    fn from_registers(registers: &[Register], lane: usize) -> T::Stored {
        T::from_registers(&[[registers[0][lane] >> 16; LANES]], lane)
    }
}

/// Loads `N` data, each from its own address into its own registers.
fn load<T: Datum, const N: usize>(parts: [(usize, Address); N]) -> Run {
    Box::new(move |wave, group| {
        // Every address is formed first, since a result may replace an address's register.
        let addresses = parts.each_ref().map(|(_, address)| address.of_each_lane(wave));
        let mut cursor = group.memory.cursor();
        for ((register, _), addresses) in parts.iter().zip(addresses) {
            let addresses = addresses?;
            for lane in wave.active_lanes() {
                let stored = cursor.read(addresses[lane], wave.first_thread + lane)?;
                T::to_registers(stored, &mut wave.vectors[*register..], lane);
            }
        }
        Ok(())
    })
}

fn store<T: Datum, const N: usize>(parts: [(usize, Address); N]) -> Run {
    Box::new(move |wave, group| {
        let mut cursor = group.memory.cursor();
        for (register, address) in &parts {
            let addresses = address.of_each_lane(wave)?;
            for lane in wave.active_lanes() {
                let stored = T::from_registers(&wave.vectors[*register..], lane);
                cursor.write(addresses[lane], wave.first_thread + lane, stored)?;
            }
        }
        Ok(())
    })
}

/// Takes the two addresses of an instruction such as `ds_read2_b32`, whose offsets count data.
fn two_addresses<T: Datum>(text: &mut Text) -> Parsed<[Address; 2]> {
    let step = size_of::<T::Stored>() as u64 * if text.name.contains("st64") { 64 } else { 1 };
    let address = Address::take(text)?;
    let offsets = [text.number("offset0")?, text.number("offset1")?];
    Ok(offsets.map(|offset| Address { offset: offset * step, ..address }))
}

fn atomic<Shape, F: Formula<Shape>>(text: &mut Text, formula: F) -> Parsed<Run> {
    let words = F::SIGNATURE.value.map_or(1, |of| of.bits as usize / 32);
    // On an atomic, the first of the cache modifiers asks for the old value.
    let returns = text.name.contains("_rtn") || text.flag("glc") || text.flag("sc0");
    let result = returns.then(|| text.operand(u32::TYPE)?.vector()).transpose()?;
    let mut data = [text.operand_at(1, u32::TYPE)?.vector()?; 2];
    if F::SIGNATURE.arguments.len() == 3 {
        // Only an instruction for shared memory gives its second datum an operand of its own.
        let is_apart = Space::of(text) == Space::Lds;
        data[1] = if is_apart { text.operand_at(1, u32::TYPE)?.vector()? } else { data[0] + words };
    }
    let address = Address::take(text)?;
    Ok(Box::new(move |wave, group| {
        let (addresses, mut cursor) = (address.of_each_lane(wave)?, group.memory.cursor());
        for lane in wave.active_lanes() {
            let [a, b] =
                data.map(|index| wave.vector_pair(index)).map(|[l, h]| join(l[lane], h[lane]));
            let change = |old| formula.apply(|position| [old, a, b][position]).0;
            let old =
                cursor.update((addresses[lane], 4 * words), wave.first_thread + lane, change)?;
            if let Some(index) = result {
                (0..words)
                    .for_each(|at| wave.vectors[index + at][lane] = (old >> (32 * at)) as u32);
            }
        }
        Ok(())
    }))
}

/// The names of a load or a store in every space, from its ending in shared memory and elsewhere.
fn names(ending: &str, lds_ending: &str) -> String {
    let spaces = ["global", "flat", "scratch", "buffer"].map(|space| format!("{space}_{ending}"));
    format!("{} ds_{lds_ending}", spaces.join(" "))
}

impl Table {
    /// Adds `global_load_{size}` and its like in the other spaces, and `ds_read_{lds_size}`.
    pub(super) fn load<T: Datum>(&mut self, size: &str, lds_size: &str) {
        self.add(&names(&format!("load_{size}"), &format!("read_{lds_size}")), |text| {
            Ok(load::<T, 1>([(text.operand(u32::TYPE)?.vector()?, Address::take(text)?)]))
        });
    }

    /// Adds `global_store_{size}` and its like in the other spaces, and `ds_write_{lds_size}`.
    pub(super) fn store<T: Datum>(&mut self, size: &str, lds_size: &str) {
        self.add(&names(&format!("store_{size}"), &format!("write_{lds_size}")), |text| {
            let position = usize::from(Space::of(text) != Space::Buffer);
            let data = text.operand_at(position, u32::TYPE)?.vector()?;
            Ok(store::<T, 1>([(data, Address::take(text)?)]))
        });
    }

    /// Adds the reads and writes of shared memory that move two data of that size.
    pub(super) fn lds_pairs<T: Datum>(&mut self, size: &str) {
        self.add(&format!("ds_read2_{size} ds_read2st64_{size}"), |text| {
            let (register, [first, second]) =
                (text.operand(u32::TYPE)?.vector()?, two_addresses::<T>(text)?);
            Ok(load::<T, 2>([(register, first), (register + size_of::<T::Stored>() / 4, second)]))
        });
        self.add(&format!("ds_write2_{size} ds_write2st64_{size}"), |text| {
            let mut data = || text.operand_at(1, u32::TYPE)?.vector();
            let (registers, [first, second]) = ([data()?, data()?], two_addresses::<T>(text)?);
            Ok(store::<T, 2>([(registers[0], first), (registers[1], second)]))
        });
    }

    /// Adds `global_atomic_{name}` and `flat_atomic_{name}`. The formula takes the old value first.
    pub(super) fn atomic<Shape>(&mut self, name: &str, formula: impl Formula<Shape>) {
        let names = format!("global_atomic_{name} flat_atomic_{name}");
        self.add(&names, move |text| atomic(text, formula));
    }

    /// Adds an atomic on shared memory, such as `ds_add_u32`, with its form that gives the old value.
    pub(super) fn lds_atomic<Shape>(&mut self, name: &str, formula: impl Formula<Shape>) {
        let names = format!("ds_{name} ds_{}", name.replacen('_', "_rtn_", 1));
        self.add(&names, move |text| atomic(text, formula));
    }
}
