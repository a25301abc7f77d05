//! A wave: 64 threads, called lanes, that share a program counter and the scalar registers.

pub(super) const LANES: usize = 64;

/// The number that the first accumulation register, `a0`, has among the vector registers.
pub(super) const FIRST_ACCUMULATOR: usize = 256;
pub(super) const VECTOR_REGISTERS: usize = 512;
pub(super) const SCALAR_REGISTERS: usize = 128;

// The scalar registers that have names. All but `M0` are pairs.
pub(super) const FLAT_SCRATCH: usize = 102;
pub(super) const VCC: usize = 106;
pub(super) const M0: usize = 124;
pub(super) const EXEC: usize = 126;

/// A vector register: a word for each lane.
pub(super) type Register = [u32; LANES];

/// The low words of each lane's value, and the high words. A 32-bit value has only the first.
pub(super) type Pair = [Register; 2];

#[repr(C, align(64))]
pub(super) struct Wave {
    /// It has one more than a kernel can name, so that every register starts a pair.
    pub(super) vectors: [Register; VECTOR_REGISTERS + 1],
    pub(super) scalars: [u32; SCALAR_REGISTERS],
    /// The address of the next instruction.
    pub(super) pc: u64,
    /// The scalar condition code.
    pub(super) scc: bool,
    /// The number of lane 0 among the workgroup's threads.
    pub(super) first_thread: usize,
}

impl Wave {
    pub(super) fn new(first_thread: usize) -> Box<Self> {
        Box::new(Self { vectors: [[0; _]; _], scalars: [0; _], pc: 0, scc: false, first_thread })
    }

    #[inline]
    pub(super) fn scalar_pair(&self, index: usize) -> u64 {
        join(self.scalars[index], self.scalars[index + 1])
    }

    #[inline]
    pub(super) fn set_scalar_pair(&mut self, index: usize, value: u64) {
        (self.scalars[index], self.scalars[index + 1]) = (value as u32, (value >> 32) as u32);
    }

    /// A bit for each lane that is active.
    #[inline]
    pub(super) fn exec(&self) -> u64 {
        self.scalar_pair(EXEC)
    }

    pub(super) fn active_lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let mut left = self.exec();
        std::iter::from_fn(move || {
            let lane = (left != 0).then_some(left.trailing_zeros() as usize % LANES)?;
            left &= left - 1;
            Some(lane)
        })
    }

    #[inline]
    pub(super) fn vector_pair(&self, index: usize) -> &Pair {
        self.vectors[index..].first_chunk().expect("every register starts a pair")
    }

    /// Writes the active lanes of a vector register.
    #[inline]
    pub(super) fn set_vector(&mut self, index: usize, values: &Register) {
        let (exec, register) = (self.exec(), &mut self.vectors[index]);
        if exec == u64::MAX {
            *register = *values;
            return;
        }
        for ((old, &new), is_active) in register.iter_mut().zip(values).zip(expand(exec)) {
            *old = if is_active != 0 { new } else { *old };
        }
    }
}

#[inline(always)]
pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Each lane's bit of a mask, as 0 or 1.
#[inline]
pub(super) fn expand(mask: u64) -> Register {
    let mut bits = [0; LANES];
    for (half, word) in bits.chunks_exact_mut(32).zip([mask as u32, (mask >> 32) as u32]) {
        (0..).zip(half).for_each(|(at, bit)| *bit = word >> at & 1);
    }
    bits
}

/// The mask of the lanes that hold 1. The others hold 0.
#[inline]
pub(super) fn compress(bits: &Register) -> u64 {
    let word = |half: &[u32]| (0..).zip(half).fold(0, |word, (at, bit)| word | bit << at);
    join(word(&bits[..32]), word(&bits[32..]))
}
