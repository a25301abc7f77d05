//! Formulas: the plain Rust functions by which the table defines instructions.
//!
//! A formula's signature declares the instruction's operands. `|a: u32, b: f64| -> f32` has a 32-bit
//! source, a 64-bit source and a 32-bit result. A `bool` is a lane's bit of a mask in a vector
//! instruction, and the condition code in a scalar one. A pair `(value, bool)` gives both results.

/// What decides an operand's registers, its constants and the place of its sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Type {
    pub(super) bits: u32,
    pub(super) is_float: bool,
}

impl Type {
    pub(super) const fn is_wide(self) -> bool {
        self.bits > 32
    }
}

/// A number that registers hold, in their low bits.
pub(super) trait Value: Copy + 'static {
    const TYPE: Type;
    fn unpack(bits: u64) -> Self;
    fn pack(self) -> u64;
}

macro_rules! values {
    ($is_float:literal: $($type:ty as $bits:ty),*) => {$(
        impl Value for $type {
            const TYPE: Type = Type { bits: <$bits>::BITS, is_float: $is_float };
            fn unpack(bits: u64) -> Self {
                bytemuck::cast(bits as $bits)
            }
            fn pack(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }
        }
    )*};
}

values!(false: u16 as u16, i16 as u16, u32 as u32, i32 as u32, u64 as u64, i64 as u64);
values!(true: half::f16 as u16, f32 as u32, f64 as u64);

/// As an argument, the value that the result's register had. It is no operand of its own.
#[derive(Clone, Copy)]
pub(super) struct Old<T>(pub(super) T);

/// As an argument, the lane's number. It is no operand.
#[derive(Clone, Copy)]
pub(super) struct Lane(pub(super) u32);

/// Where an argument comes from.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Operand(Type),
    Old(Type),
    Flag,
    Lane,
}

pub(super) trait Argument {
    const ROLE: Role;
    fn read(bits: u64) -> Self;
}

impl<T: Value> Argument for T {
    const ROLE: Role = Role::Operand(T::TYPE);
    fn read(bits: u64) -> Self {
        T::unpack(bits)
    }
}

impl<T: Value> Argument for Old<T> {
    const ROLE: Role = Role::Old(T::TYPE);
    fn read(bits: u64) -> Self {
        Self(T::unpack(bits))
    }
}

impl Argument for bool {
    const ROLE: Role = Role::Flag;
    fn read(bits: u64) -> Self {
        bits as u32 != 0
    }
}

impl Argument for Lane {
    const ROLE: Role = Role::Lane;
    fn read(bits: u64) -> Self {
        Self(bits as u32)
    }
}

/// What a formula gives: a value, a flag or both.
pub(super) trait Outcome {
    const VALUE: Option<Type>;
    const HAS_FLAG: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Value> Outcome for T {
    const VALUE: Option<Type> = Some(T::TYPE);
    const HAS_FLAG: bool = false;
    fn split(self) -> (u64, bool) {
        (self.pack(), false)
    }
}

impl<T: Value> Outcome for (T, bool) {
    const VALUE: Option<Type> = Some(T::TYPE);
    const HAS_FLAG: bool = true;
    fn split(self) -> (u64, bool) {
        (self.0.pack(), self.1)
    }
}

impl Outcome for bool {
    const VALUE: Option<Type> = None;
    const HAS_FLAG: bool = true;
    fn split(self) -> (u64, bool) {
        (0, self)
    }
}

pub(super) const MOST_ARGUMENTS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Signature {
    pub(super) arguments: &'static [Role],
    pub(super) value: Option<Type>,
    pub(super) has_flag: bool,
}

/// A function of up to three [`Argument`]s that gives an [`Outcome`]. `Shape` tells the arities apart.
///
/// It is also applied to the leftovers in inactive lanes, so no input may make it panic.
pub(super) trait Formula<Shape>: Copy + Send + Sync + 'static {
    const SIGNATURE: Signature;

    /// Applies it to the bits that `argument` gives for each position.
    fn apply(self, argument: impl Fn(usize) -> u64) -> (u64, bool);
}

macro_rules! formula {
    ($($type:ident $position:literal),*) => {
        impl<F, R: Outcome, $($type: Argument),*> Formula<fn($($type),*) -> R> for F
        where
            F: Fn($($type),*) -> R + Copy + Send + Sync + 'static,
        {
            const SIGNATURE: Signature = Signature {
                arguments: &[$($type::ROLE),*],
                value: R::VALUE,
                has_flag: R::HAS_FLAG,
            };

            #[inline(always)]
            fn apply(self, argument: impl Fn(usize) -> u64) -> (u64, bool) {
                self($($type::read(argument($position))),*).split()
            }
        }
    };
}

formula!(A 0);
formula!(A 0, B 1);
formula!(A 0, B 1, C 2);
