//! Work on buffers that lie across several mappings, which some drivers refuse or crash on.

use strex::{Buffer, MemoryKind, Rows, Stream};

use super::rig::{Check, Checked, MIB, Rig, optional, pattern, same};

pub(super) const CHECKS: &[Check] = &[
    ("pages/fills-and-copies", |rig| fills_and_copies(rig, Mode::Queued)),
    ("pages/captured-fills-and-copies", |rig| fills_and_copies(rig, Mode::Captured)),
    ("pages/rows", |rig| rows(rig, Mode::Queued)),
    ("pages/captured-rows", |rig| rows(rig, Mode::Captured)),
    ("pages/copies-between-cards", copies_between_cards),
];

/// A little over two pages, so that each buffer lies differently across the ends of its mappings.
const BYTES: usize = 4 * MIB + 70_004;

#[derive(Clone, Copy)]
enum Mode {
    Queued,
    Captured,
}

impl Mode {
    fn run(self, stream: &Stream, work: impl FnOnce() -> strex::Result<()>) -> Checked {
        match self {
            Self::Queued => Ok(work()?),
            Self::Captured => Ok(stream.replay(&optional(stream.capture(work))?.0)?),
        }
    }
}

fn stream_with_pages(rig: &Rig, ordinal: usize) -> Checked<Stream> {
    Ok(rig.open_kind(ordinal, MemoryKind::Pages)?.stream())
}

fn fills_and_copies(rig: &Rig, mode: Mode) -> Checked {
    let (stream, data) = (stream_with_pages(rig, rig.suite.ordinal)?, pattern(BYTES));
    let mut bytes = stream.upload(&data)?;
    let mut copy = stream.alloc::<u8>(BYTES)?;
    let mut halves = stream.alloc::<u16>(BYTES / 2)?;
    let mut words = stream.alloc::<u32>(BYTES / 4)?;
    mode.run(&stream, || {
        stream.copy(&mut copy, &bytes)?;
        stream.fill(bytes.view_mut(3..BYTES - 5)?, 9)?;
        stream.fill(&mut halves, 0x0102)?;
        stream.fill(&mut words, 0x0304_0506)
    })?;
    same("a copy", &stream.download(&copy)?, &data)?;
    let filled = [&data[..3], &vec![9; BYTES - 8], &data[BYTES - 5..]].concat();
    same("a fill of bytes", &stream.download(&bytes)?, &filled)?;
    same("a fill of 16 bits", &stream.download(&halves)?, &vec![0x0102; BYTES / 2])?;
    same("a fill of 32 bits", &stream.download(&words)?, &vec![0x0304_0506; BYTES / 4])
}

/// Narrow rows leave the ends of mappings between them, and wide ones lie across those ends.
fn rows(rig: &Rig, mode: Mode) -> Checked {
    let (stream, data) = (stream_with_pages(rig, rig.suite.ordinal)?, pattern(BYTES));
    let source = stream.upload(&data)?;
    for (width, to_pitch, from_pitch) in [(64, 400_000, 390_000), (99_000, 100_000, 99_004)] {
        let count = (BYTES - width) / to_pitch + 1;
        let mut wanted = vec![0; BYTES];
        for row in 0..count {
            wanted[row * to_pitch..][..width].copy_from_slice(&data[row * from_pitch..][..width]);
        }
        let mut got = stream.zeros::<u8>(BYTES)?;
        let rows = Rows::new(count, width).destination_pitch(to_pitch).source_pitch(from_pitch);
        mode.run(&stream, || stream.copy_rows(&mut got, &source, rows))?;
        same(&format!("rows of {width} bytes"), &stream.download(&got)?, &wanted)?;
    }
    Ok(())
}

/// The second round's memory is mapped after the cards are linked.
fn copies_between_cards(rig: &Rig) -> Checked {
    let here = stream_with_pages(rig, rig.suite.ordinal)?;
    let there = stream_with_pages(rig, rig.peer()?)?;
    for len in [BYTES, BYTES + MIB] {
        let data = pattern(len);
        let mut abroad: Buffer<u8> = there.alloc(len)?;
        there.copy(&mut abroad, &here.upload(&data)?)?;
        same("the other card's copy", &there.download(&abroad)?, &data)?;
        drop(abroad);
        here.device().trim()?;
        there.device().trim()?;
    }
    Ok(())
}
