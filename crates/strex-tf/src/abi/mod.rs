//! TensorFlow's C API, declared here so that the crate builds without it.
//!
//! Every type is written so that Rust can spell its C counterpart, and `check.rs` has a C++ compiler
//! compare all of them with the real headers. Where TensorFlow passes a valid pointer, the type is a
//! reference or a `Box`; its `'static` stands for the length of the call.
#![allow(non_camel_case_types, non_snake_case)]

/// Declares structs that start with `struct_size`.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Default)]
            pub(crate) struct $name {
                pub(crate) struct_size: usize,
                $(pub(crate) $field: $type,)*
            }

            impl super::Versioned for $name {
                const SIZE: usize = {
                    let ends = [$(std::mem::offset_of!($name, $field) + size_of::<$type>()),*];
                    ends[ends.len() - 1]
                };
            }

            #[cfg(test)]
            super::check::named!($name = stringify!($name));
        )*

        #[cfg(test)]
        pub(super) fn assertions() -> Vec<String> {
            use super::check::{field, layout};
            vec![$(
                layout::<$name>(),
                $(field::<$name, $type>(stringify!($field), std::mem::offset_of!($name, $field)),)*
            )*]
        }
    };
}

#[cfg(test)]
mod check;
mod functions;
mod structs;

use std::ffi::{CStr, c_char, c_uint};
use std::marker::PhantomData;

pub(crate) use functions::*;
pub(crate) use structs::*;

/// A struct whose first field says how much of it the other side knows.
pub(crate) trait Versioned {
    /// The end of its last field.
    const SIZE: usize;
}

/// TensorFlow's room for a struct that the plugin fills. An older TensorFlow has less of it.
#[repr(transparent)]
pub(crate) struct Slot<T>(Option<std::ptr::NonNull<T>>);

impl<T: Versioned> Slot<T> {
    #[cfg(test)]
    pub(crate) fn of(value: &mut T) -> Self {
        Self(Some(value.into()))
    }

    /// Moves in the fields that both sides know.
    pub(crate) fn fill(&self, value: T) {
        let Some(slot) = self.0 else { return };
        let value = std::mem::ManuallyDrop::new(value);
        // SAFETY: a slot comes from TensorFlow, which sets `struct_size` to the bytes that it has.
        unsafe {
            let size = slot.cast::<usize>().read().min(T::SIZE);
            slot.as_ptr().cast::<u8>().copy_from((&raw const value).cast(), size);
            slot.cast::<usize>().write(size);
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(None)
    }
}

/// A `const char*`.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Text(pub(crate) *const c_char);

impl From<&CStr> for Text {
    fn from(text: &CStr) -> Self {
        Self(text.as_ptr())
    }
}

/// Declares C enums, as numbers since TensorFlow may add values.
macro_rules! enums {
    ($($name:ident { $($constant:ident = $value:literal,)* })*) => {
        $(
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub(crate) struct $name(pub(crate) c_uint);
            $(pub(crate) const $constant: $name = $name($value);)*
            #[cfg(test)]
            check::named!($name = stringify!($name));
        )*

        #[cfg(test)]
        fn assertions() -> Vec<String> {
            vec![$(
                format!("sizeof({}) == {}", stringify!($name), size_of::<$name>()),
                $(format!("{} == {}", stringify!($constant), $constant.0),)*
            )*]
        }
    };
}

enums! {
    TF_Code {
        TF_OK = 0,
        TF_INVALID_ARGUMENT = 3,
        TF_NOT_FOUND = 5,
        TF_RESOURCE_EXHAUSTED = 8,
        TF_FAILED_PRECONDITION = 9,
        TF_UNIMPLEMENTED = 12,
        TF_INTERNAL = 13,
    }
    TF_DataType {
        TF_FLOAT = 1,
        TF_DOUBLE = 2,
        TF_INT32 = 3,
        TF_UINT8 = 4,
        TF_INT64 = 9,
    }
    SE_EventStatus {
        SE_EVENT_ERROR = 1,
        SE_EVENT_PENDING = 2,
        SE_EVENT_COMPLETE = 3,
    }
}

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub(crate) struct $name([u8; 0], PhantomData<*mut u8>);
        #[cfg(test)]
        check::named!($name = stringify!($name));
    )*};
}

opaque!(TF_Status, TF_Tensor, TF_KernelBuilder, TF_OpKernelConstruction, TF_OpKernelContext);
opaque!(TF_OpDefinitionBuilder, TF_ShapeInferenceContext);

/// A `TF_Status*` that is null, or valid for as long as this value is held.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Status(pub(crate) *mut TF_Status);
