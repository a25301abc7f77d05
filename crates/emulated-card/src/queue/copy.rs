//! A queue of the copy engine, SDMA, whose packets copy, fill, poll and signal.

use std::convert::Infallible;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Queue, SILENT};
use crate::Stop;
use crate::driver::ticks;
use crate::isa::field;
use crate::pages::PageTable;

// A packet's operation is the low half of its first word.
const PADDING: u16 = 0x000;
const COPY: u16 = 0x001;
const COPY_BOX: u16 = 0x401;
const STORE: u16 = 0x005;
const INTERRUPT: u16 = 0x006;
const POLL: u16 = 0x008;
const ADD: u16 = 0x00a;
const FILL: u16 = 0x00b;
const TIMESTAMP: u16 = 0x20d;

/// In a poll, that it is of memory. A poll of a register only flushes a cache.
const POLLS_MEMORY: u32 = 1 << 31;

pub(super) fn serve(queue: &Queue) -> Result<Infallible, Stop> {
    // The doorbell and the read pointer both count bytes. No packet wraps around the ring's end.
    let mut position = 0;
    loop {
        let is_ahead = |rung| rung != SILENT && rung > position;
        queue.wait_until(|| Ok(is_ahead(queue.doorbell.load(Acquire))))?;
        position += run(queue, queue.ring + position % queue.ring_bytes)?;
        queue.pages.wide_word(queue.read_pointer)?.store(position, Release);
    }
}

/// Runs the packet at that address, and gives its size in bytes.
fn run(queue: &Queue, address: u64) -> Result<u64, Stop> {
    let pages = &*queue.pages;
    let header: u32 = pages.read(address)?;
    let body = address + 4;
    if header as u16 != PADDING {
        queue.trace(format_args!("copy packet {header:#x}"));
    }
    let words = match header as u16 {
        PADDING => 1 + field(header, 16, 14),
        COPY => {
            let [last_byte, _, from, from_high, to, to_high] = pages.read::<[u32; 6]>(body)?;
            let bytes = u64::from(field(last_byte, 0, 30)) + 1;
            pages.copy(join(to, to_high), join(from, from_high), bytes)?;
            7
        }
        COPY_BOX => {
            copy_box(pages, field(header, 29, 3), pages.read(body)?)?;
            13
        }
        STORE => {
            pages.word(pages.read(body)?)?.store(pages.read(body + 8)?, Release);
            4
        }
        INTERRUPT => {
            queue.interrupt(field(pages.read(body)?, 0, 28));
            2
        }
        POLL => {
            let [low, high, wanted, mask] = pages.read::<[u32; 4]>(body)?;
            if header & POLLS_MEMORY != 0 {
                let word = pages.word(join(low, high))?;
                queue.wait_until(|| Ok(word.load(Acquire) & mask == wanted))?;
            }
            6
        }
        ADD => {
            let [target, amount] = pages.read::<[u64; 2]>(body)?;
            pages.wide_word(target)?.fetch_add(amount, AcqRel);
            8
        }
        FILL => {
            let [low, high, value, last_byte] = pages.read::<[u32; 4]>(body)?;
            for offset in (0..=field(last_byte, 0, 22).into()).step_by(4) {
                pages.word(join(low, high) + offset)?.store(value, Relaxed);
            }
            5
        }
        TIMESTAMP => {
            pages.wide_word(pages.read(body)?)?.store(ticks(), Release);
            3
        }
        _ => return Err(Stop::Missing(format!("SDMA packet {header:#x}"))),
    };
    Ok(4 * u64::from(words))
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Copies a box of three dimensions. Its measures are in elements of `1 << shift` bytes.
fn copy_box(pages: &PageTable, shift: u32, body: [u32; 12]) -> Result<(), Stop> {
    let part = |word, at, bits| u64::from(field(word, at, bits));
    let row_start = |side: &[u32], y: u64, z: u64| {
        let (left, top, front) =
            (part(side[2], 0, 14), part(side[2], 16, 14), part(side[3], 0, 11));
        let (row_pitch, slice_pitch) = (part(side[3], 13, 19) + 1, part(side[4], 0, 28) + 1);
        let elements = left + (top + y) * row_pitch + (front + z) * slice_pitch;
        join(side[0], side[1]) + (elements << shift)
    };
    let (from, to) = (&body[..5], &body[5..10]);
    let row_bytes = (part(body[10], 0, 14) + 1) << shift;
    for z in 0..=part(body[11], 0, 11) {
        for y in 0..=part(body[10], 16, 14) {
            pages.copy(row_start(to, y, z), row_start(from, y, z), row_bytes)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs packets over eight words at 0x100, which are two mappings, and gives those words.
    fn after(packets: &[&[u32]]) -> (Stop, [u32; 8]) {
        let words = packets.concat();
        let queue = Queue::with_packets(&words, 4 * words.len() as u64);
        queue.pages.map_words(0x100, &[0, 1, 2, 3, 4, 5]);
        queue.pages.map_words(0x118, &[6, 7]);
        let Err(stop) = serve(&queue);
        (stop, std::array::from_fn(|index| queue.pages.read(0x100 + 4 * index as u64).unwrap()))
    }

    #[test]
    fn copies_and_fills_cross_mappings_and_fault_past_the_last() {
        let copy = |to| [COPY.into(), 11, 0, 0x104, 0, to, 0];
        assert_eq!(after(&[&copy(0x114)]), (Stop::Ended, [0, 1, 2, 3, 4, 1, 2, 3]));
        assert_eq!(after(&[&copy(0x118)]).0, Stop::Fault(0x120));
        assert_eq!(after(&[&[FILL.into(), 0x114, 0, 9, 4]]).1, [0, 1, 2, 3, 4, 9, 9, 7]);
        // One word from each of two rows, whose pitches are 2 and 1.
        let (from, to) = ([0x100, 0, 1, 1 << 13, 0], [0x118, 0, 0, 0, 0]);
        let header = [2 << 29 | u32::from(COPY_BOX)];
        assert_eq!(after(&[&header, &from, &to, &[1 << 16, 0]]).1, [0, 1, 2, 3, 4, 5, 1, 3]);
    }

    #[test]
    fn a_poll_holds_back_later_packets_and_an_unknown_one_is_named() {
        let poll = |wanted| [POLLS_MEMORY | u32::from(POLL), 0x108, 0, wanted, !0, 0];
        let store = [STORE.into(), 0x100, 0, 9];
        assert_eq!(after(&[&poll(2), &[0], &store]).1[0], 9);
        assert_eq!(after(&[&poll(3), &[0], &store]).1[0], 0);
        assert_eq!(after(&[&[0x11]]).0, Stop::Missing("SDMA packet 0x11".into()));
    }
}
