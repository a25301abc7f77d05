//! What a checked kernel reports as it runs, and how a listener gets that.

use std::ffi::c_void;
use std::marker::PhantomData;

/// What a kernel reports, with up to three numbers. This mirrors `Event` in `include/events.h`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
#[expect(dead_code, reason = "the kernel's code makes the values")]
pub(crate) enum Event {
    // An address and a size.
    Read,
    VolatileRead,
    Write,
    VolatileWrite,
    Atomic,
    BlockAtomic,
    /// `atomicExch`, which is also used just to store.
    Exchange,
    Compare,
    /// `memcpy`: the destination, the size and the source.
    Copy,
    /// Whether it is for the whole device.
    Fence,
    /// The launch starts. The addresses of the dynamic shared memory, of the stacks' top and of
    /// the [`Trusted`] memory.
    Start,
    Block,
    /// A thread starts. The parameters' names, and the launch bounds or zero.
    Kernel,
    Barrier,
    BarrierOpen,
    /// A lane enters a warp function. Its mask.
    Wave,
    /// The lanes that leave one, and those of their wave that have run a `return;`.
    WaveOpen,
    /// The lane that a shuffle reads.
    ShuffleFrom,
    /// An address, and the alignment of its type.
    Misaligned,
    /// An index that is outside its array, and the name of the array's type.
    Index,
}

/// The start of a function's frame, on x86-64 and AArch64 alike.
#[repr(C)]
pub(crate) struct Frame {
    pub(crate) caller: *const Frame,
    pub(crate) return_address: u64,
}

/// For each place in the code, the start and size of memory that it may read with no event. A place
/// has the entry `offset / 4 % 64`. This mirrors `Block::trusted` in `include/block.h`.
pub(crate) type Trusted = [[u64; 2]; 64];

pub(crate) trait Listener {
    /// Takes an event of a thread, and says whether the kernel may go on.
    ///
    /// # Safety
    ///
    /// The numbers are what the event says. The frame is that of the hook, on the thread's stack.
    unsafe fn hear(&mut self, event: Event, thread: u32, numbers: [u64; 3], frame: &Frame) -> bool;
}

/// A listener as the library calls it. The default is none.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Listening<'a> {
    listener: *mut c_void,
    notify: Option<unsafe extern "C" fn(*mut c_void, Event, u32, u64, u64, u64, &Frame) -> bool>,
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> Listening<'a> {
    pub(crate) fn new<L: Listener>(listener: &'a mut L) -> Self {
        let listener = std::ptr::from_mut(listener).cast();
        Self { listener, notify: Some(notify::<L>), borrow: PhantomData }
    }
}

unsafe extern "C" fn notify<L: Listener>(
    listener: *mut c_void,
    event: Event,
    thread: u32,
    x: u64,
    y: u64,
    z: u64,
    frame: &Frame,
) -> bool {
    // SAFETY: the library passes back the listener that was borrowed for it, with a true event.
    unsafe { (*listener.cast::<L>()).hear(event, thread, [x, y, z], frame) }
}
