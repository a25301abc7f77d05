//! What a kernel can be given, and what work can declare that it uses.

// The lists in the sealed traits' signatures cannot be named outside this crate.
#![allow(private_interfaces)]

use std::any::type_name;

use bytemuck::Pod;
use smallvec::SmallVec;
use strex_platform::{Argument, ArgumentType, Declarations, DeclaredBuffer, Result};

use crate::api::view::Span;
use crate::memory::{Use, UseList};
use crate::{Buffer, PinnedBuffer, View, ViewMut, invalid};

/// The arguments of one launch, and the buffers among them. Each argument points into the caller's
/// tuple.
#[derive(Default)]
pub(crate) struct ArgumentList<'a> {
    pub(crate) arguments: SmallVec<[Argument; 12]>,
    pub(crate) uses: UseList<'a>,
}

impl<'a> ArgumentList<'a> {
    #[inline(always)]
    fn push_buffer(&mut self, span: &'a Span, used: Use<'a>) {
        self.arguments.push(Argument::of(&span.address).with_extent(span.bytes as u64));
        self.uses.push(used);
    }

    #[inline]
    pub(crate) fn check_sizes(&self, sizes: &[usize]) -> Result<()> {
        let (given, wanted) = (self.arguments.len(), sizes.len());
        if given != wanted {
            return Err(invalid(format_args!(
                "it takes {wanted} arguments, but was given {given}"
            )));
        }
        let Some(index) =
            self.arguments.iter().zip(sizes).position(|(argument, &size)| argument.size != size)
        else {
            return Ok(());
        };
        let (number, given, wanted) = (index + 1, self.arguments[index].size, sizes[index]);
        let hint = match (given, wanted, self.arguments[index].extent) {
            (4 | 8, ..=8, None) => "; a literal with no suffix is an `i32` or an `f64`",
            _ => "",
        };
        Err(invalid(format_args!(
            "argument {number} has {given} bytes, but its parameter has {wanted}{hint}"
        )))
    }
}

pub(crate) mod sealed {
    //! The methods behind the public traits. Only the sanitizer calls `describe`, so other launches
    //! pay nothing for it.

    use super::{ArgumentList, Declarations, UseList};

    pub trait Argument {
        fn push<'a>(&'a self, list: &mut ArgumentList<'a>);
        fn describe(&self, launch: &mut Declarations);
    }

    pub trait Arguments {
        fn bind<'a>(&'a self, list: &mut ArgumentList<'a>);
        fn describe(&self, launch: &mut Declarations);
    }

    pub trait Uses {
        fn declare<'a>(&'a self, list: &mut UseList<'a>);
        fn describe(&self, launch: &mut Declarations);
    }
}

/// One argument of a kernel. See [`Stream::launch`](crate::Stream::launch) for an example.
///
/// | Rust | Kernel |
/// |---|---|
/// | A number, or any [`Pod`] struct | The same, by value |
/// | `&Buffer<T>`, [`View`] or `&ViewMut` | `const T*` |
/// | `&mut Buffer<T>`, [`ViewMut`] or `&mut ViewMut` | `T*` |
/// | `&PinnedBuffer<T>` or `&mut PinnedBuffer<T>` | The same, in the host's memory |
/// | [`Null`] | A null pointer |
/// | [`Nullable`] of an `Option` of a buffer or view | The pointer, or a null one |
/// | [`ByValue`] | A struct of as many bytes, by value |
/// | [`Indirect`] | No parameter |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a kernel",
    note = "pass a number, a `Pod` struct, `&buffer`, `&mut buffer` or a view; upload host data first",
    note = "an `Option` of a buffer or view is passed as `Nullable(option)`",
    note = "a buffer in an `Arc` is `&*buffer` to read, or `buffer.shared_mut()` to write"
)]
pub trait KernelArgument: sealed::Argument {}

/// A kernel's arguments: a tuple of up to 20 [`KernelArgument`]s or, for a list that is made at run
/// time, a `&[&dyn KernelArgument]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of kernel arguments",
    note = "a single argument is written `(x,)`, and a `Vec<&dyn KernelArgument>` as `&list[..]`"
)]
///
/// # Examples
///
/// Launch a generated kernel, whose number of inputs is not known until run time:
///
/// ```
/// use strex_device::{Grid, KernelArgument};
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// # let fused = device.rust_kernel("fused", |_, _: (*mut f32, *const f32, *const f32)| {})?;
/// # let stream = device.stream();
/// # let (mut sum, buffers) = (stream.zeros::<f32>(4)?, [stream.zeros::<f32>(4)?, stream.zeros(4)?]);
///
/// let (output, inputs) = (&mut sum, Vec::from_iter(&buffers));
/// let mut arguments: Vec<&dyn KernelArgument> = vec![&output];
/// arguments.extend(inputs.iter().map(|input| input as &dyn KernelArgument));
/// // SAFETY: the kernel was generated for one output and these inputs.
/// unsafe { stream.launch(&fused, Grid::linear(4), &arguments[..]) }?;
/// # Ok::<(), strex_device::Error>(())
/// ```
pub trait KernelArguments: sealed::Arguments {}

/// The buffers that some work reads and writes, for [`Stream::raw`](crate::Stream::raw) and
/// [`Indirect`].
///
/// Give `&Buffer` or a [`View`] to read, `&mut Buffer` or a [`ViewMut`] to write, or a tuple, `Vec`
/// or `Option` of those.
pub trait Uses: sealed::Uses {
    /// Their device pointers, in the same shape.
    type Pointers;

    #[doc(hidden)]
    fn pointers(&self) -> Self::Pointers;
}

/// A null pointer, as a kernel's argument.
#[derive(Clone, Copy, Debug)]
pub struct Null;

/// An optional buffer or view, as a kernel's argument. `None` is a null pointer.
///
/// An `Option` cannot be an argument by itself, because Rust cannot tell it from a [`Pod`] value.
///
/// ```
/// # use strex_device::{Buffer, Device, Grid, Nullable};
/// # let device = Device::open(strex_host::platform()?, 0)?;
/// # let kernel = device.rust_kernel("add", |_, (_, _): (*mut f32, *const f32)| {})?;
/// # let (stream, bias) = (device.stream(), None::<Buffer<f32>>);
/// # let mut y = stream.zeros::<f32>(1)?;
/// // SAFETY: the kernel tests `bias` for null.
/// unsafe { stream.launch(&kernel, Grid::linear(1), (&mut y, Nullable(bias.as_ref()))) }?;
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Nullable<B>(pub Option<B>);

/// One by-value argument of a kernel, whose size is chosen at run time.
///
/// The bytes are those of the parameter, padding included, and need no alignment. Declare any buffer
/// whose address is among them with [`Indirect`].
#[derive(Clone, Copy, Debug)]
pub struct ByValue<'a>(pub &'a [u8]);

/// Declares buffers that a kernel reaches through a table of addresses or a struct, so that strex
/// can order their uses. It goes among the arguments, but the kernel has no parameter for it.
///
/// # Examples
///
/// Clear several gradients in one launch:
///
/// ```
/// use strex_device::{Grid, Indirect};
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// # let clear = device.rust_kernel("clear", |block, (table, n): (*const u64, usize)| {
/// #     block.range(n).for_each(|i| unsafe { *(*table.add(i) as *mut f32) = 0.0 })
/// # })?;
/// # let stream = device.stream();
///
/// let (mut a, mut b) = (stream.upload(&[1.0f32])?, stream.upload(&[2.0f32])?);
/// let table = stream.upload(&[a.address(), b.address()])?;
/// // SAFETY: the kernel is `clear(float* const* table, size_t n)`, and writes one element of each.
/// unsafe { stream.launch(&clear, Grid::linear(2), (&table, 2usize, Indirect((&mut a, &mut b)))) }?;
/// assert_eq!(stream.download(&b)?, [0.0]);
/// # Ok::<(), strex_device::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Indirect<U>(pub U);

#[diagnostic::do_not_recommend]
impl<T: Pod> KernelArgument for T {}
impl<T: Pod> sealed::Argument for T {
    #[inline(always)]
    fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
        list.arguments.push(Argument::of(self));
    }

    fn describe(&self, launch: &mut Declarations) {
        launch.arguments.push(ArgumentType::Value(type_name::<T>()));
    }
}

impl KernelArgument for Null {}
impl sealed::Argument for Null {
    fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
        list.arguments.push(Argument::of::<u64>(&0).with_extent(0));
    }

    fn describe(&self, launch: &mut Declarations) {
        launch.arguments.push(ArgumentType::Null);
    }
}

impl KernelArgument for ByValue<'_> {}
impl sealed::Argument for ByValue<'_> {
    fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
        list.arguments.push(Argument::new(self.0.as_ptr().cast(), self.0.len()));
    }

    fn describe(&self, launch: &mut Declarations) {
        launch.arguments.push(ArgumentType::Bytes);
    }
}

impl<U: Uses> KernelArgument for Indirect<U> {}
impl<U: Uses> sealed::Argument for Indirect<U> {
    fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
        self.0.declare(&mut list.uses);
    }

    fn describe(&self, launch: &mut Declarations) {
        self.0.describe(launch);
    }
}

fn declared(used: Use<'_>) -> DeclaredBuffer {
    let mut buffer = DeclaredBuffer::new(used.start..used.end, used.write);
    buffer.grows = used.is_whole && used.storage.growable().is_some();
    buffer
}

macro_rules! buffers {
    ($($type:ty => $pointer:ty, $write:literal, |$this:ident| $view:expr, $span:expr;)*) => {$(
        impl<T: Pod> KernelArgument for $type {}
        impl<T: Pod> sealed::Argument for $type {
            #[inline(always)]
            fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
                let $this = self;
                list.push_buffer(&$span, $view.used($write));
            }

            fn describe(&self, launch: &mut Declarations) {
                let $this = self;
                let mut buffer = declared($view.used($write));
                buffer.argument = Some(launch.arguments.len());
                launch.buffers.push(buffer);
                launch.arguments.push(ArgumentType::Buffer(type_name::<T>()));
            }
        }

        impl<T: Pod> KernelArgument for Nullable<$type> {}
        impl<T: Pod> sealed::Argument for Nullable<$type> {
            #[inline]
            fn push<'a>(&'a self, list: &mut ArgumentList<'a>) {
                match &self.0 {
                    Some(buffer) => buffer.push(list),
                    None => Null.push(list),
                }
            }

            fn describe(&self, launch: &mut Declarations) {
                match &self.0 {
                    Some(buffer) => sealed::Argument::describe(buffer, launch),
                    None => Null.describe(launch),
                }
            }
        }

        impl<T: Pod> Uses for $type {
            type Pointers = $pointer;

            fn pointers(&self) -> $pointer {
                let $this = self;
                $span.address as $pointer
            }
        }
        impl<T: Pod> sealed::Uses for $type {
            fn declare<'a>(&'a self, list: &mut UseList<'a>) {
                let $this = self;
                list.push($view.used($write));
            }

            fn describe(&self, launch: &mut Declarations) {
                let $this = self;
                launch.buffers.push(declared($view.used($write)));
            }
        }
    )*};
}

buffers! {
    &Buffer<T> => *const T, false, |buffer| View::from(&**buffer), buffer.span;
    &mut Buffer<T> => *mut T, true, |buffer| View::from(&**buffer), buffer.span;
    View<'_, T> => *const T, false, |view| view, view.span;
    ViewMut<'_, T> => *mut T, true, |view| view.0, view.0.span;
    &ViewMut<'_, T> => *const T, false, |view| view.0, view.0.span;
    &mut ViewMut<'_, T> => *mut T, true, |view| view.0, view.0.span;
    &PinnedBuffer<T> => *const T, false, |pinned| View::from(&**pinned), pinned.0.span;
    &mut PinnedBuffer<T> => *mut T, true, |pinned| View::from(&**pinned), pinned.0.span;
}

impl KernelArguments for &[&dyn KernelArgument] {}
impl sealed::Arguments for &[&dyn KernelArgument] {
    fn bind<'a>(&'a self, list: &mut ArgumentList<'a>) {
        self.iter().for_each(|argument| argument.push(list));
    }

    fn describe(&self, launch: &mut Declarations) {
        self.iter().for_each(|argument| argument.describe(launch));
    }
}

impl<U: Uses> Uses for Vec<U> {
    type Pointers = Vec<U::Pointers>;

    fn pointers(&self) -> Self::Pointers {
        self.iter().map(U::pointers).collect()
    }
}
impl<U: Uses> sealed::Uses for Vec<U> {
    fn declare<'a>(&'a self, list: &mut UseList<'a>) {
        self.iter().for_each(|uses| uses.declare(list));
    }

    fn describe(&self, launch: &mut Declarations) {
        self.iter().for_each(|uses| uses.describe(launch));
    }
}

impl<U: Uses> Uses for Option<U> {
    type Pointers = Option<U::Pointers>;

    fn pointers(&self) -> Self::Pointers {
        self.as_ref().map(U::pointers)
    }
}
impl<U: Uses> sealed::Uses for Option<U> {
    fn declare<'a>(&'a self, list: &mut UseList<'a>) {
        self.iter().for_each(|uses| uses.declare(list));
    }

    fn describe(&self, launch: &mut Declarations) {
        self.iter().for_each(|uses| uses.describe(launch));
    }
}

macro_rules! tuple {
    ($($name:ident)*) => {
        impl<$($name: KernelArgument),*> KernelArguments for ($($name,)*) {}
        #[allow(non_snake_case, unused_variables)]
        impl<$($name: KernelArgument),*> sealed::Arguments for ($($name,)*) {
            #[inline(always)]
            fn bind<'a>(&'a self, list: &mut ArgumentList<'a>) {
                let ($($name,)*) = self;
                $($name.push(list);)*
            }

            fn describe(&self, launch: &mut Declarations) {
                let ($($name,)*) = self;
                $($name.describe(launch);)*
            }
        }

        #[allow(non_snake_case, clippy::unused_unit)]
        impl<$($name: Uses),*> Uses for ($($name,)*) {
            type Pointers = ($($name::Pointers,)*);

            fn pointers(&self) -> Self::Pointers {
                let ($($name,)*) = self;
                ($($name.pointers(),)*)
            }
        }
        #[allow(non_snake_case, unused_variables)]
        impl<$($name: Uses),*> sealed::Uses for ($($name,)*) {
            fn declare<'a>(&'a self, list: &mut UseList<'a>) {
                let ($($name,)*) = self;
                $($name.declare(list);)*
            }

            fn describe(&self, launch: &mut Declarations) {
                let ($($name,)*) = self;
                $($name.describe(launch);)*
            }
        }
    };
}

macro_rules! tuples {
    () => { tuple!(); };
    ($head:ident $($tail:ident)*) => { tuple!($head $($tail)*); tuples!($($tail)*); };
}
tuples!(A B C D E F G H I J K L M N O P Q R S T);
