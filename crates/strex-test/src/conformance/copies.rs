//! Uploads, downloads, copies and fills.

use std::fmt::Debug;

use strex::{Pod, Rows};

use super::rig::{Check, Checked, LEN, MIB, Rig, invalid, pattern, ramp, same};

pub(super) const CHECKS: &[Check] = &[
    ("copy/odd-sizes", odd_sizes),
    ("copy/several-chunks", several_chunks),
    ("copy/fills", fills),
    ("copy/pinned", pinned),
    ("copy/pitched", pitched),
    ("copy/devices-of-one-card", devices_of_one_card),
    ("copy/between-cards", between_cards),
];

fn odd_sizes(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    for len in [1, 2, 3, 255, 257, 4097, 65_537] {
        let data = pattern(len);
        let (mut source, mut copy) = (stream.zeros(len + 1)?, stream.zeros(len + 6)?);
        stream.upload_into(source.view_mut(1..)?, &data)?;
        stream.copy(copy.view_mut(3..len + 3)?, source.view(1..)?)?;
        let wanted = [&[0; 3], &data[..], &[0; 3]].concat();
        same("unaligned bytes and their neighbours", &stream.download(&copy)?, &wanted)?;
    }
    Ok(())
}

/// Staging moves 4 MiB at a time.
fn several_chunks(rig: &Rig) -> Checked {
    let (stream, wanted) = (&rig.stream, pattern(9 * MIB + 13));
    let mut data = wanted.clone();
    let buffer = stream.upload(&data)?;
    // The upload has its own copy by now.
    data.fill(0);
    rig.device.new_stream()?.download_into(&mut data, &buffer)?;
    same("a download", &data, &wanted)?;
    same("an awaited download", &stream.download_async(&buffer)?.wait()?, &wanted)
}

fn fills(rig: &Rig) -> Checked {
    fn fill<T: Pod + PartialEq + Debug>(rig: &Rig, value: T) -> Checked {
        for len in [1, 3, 5001] {
            let mut buffer = rig.stream.zeros(len + 2)?;
            rig.stream.fill(buffer.view_mut(1..=len)?, value)?;
            let wanted = [vec![T::zeroed()], vec![value; len], vec![T::zeroed()]].concat();
            same(std::any::type_name::<T>(), &rig.stream.download(&buffer)?, &wanted)?;
        }
        Ok(())
    }
    fill(rig, 0xa5u8)?;
    fill(rig, 0x1234u16)?;
    fill(rig, [1u8, 2, 3])?;
    fill(rig, [1u8, 2, 3, 4])?;
    fill(rig, -1.5f32)?;
    fill(rig, 0x0102_0304_0506_0708u64)?;
    fill(rig, u64::MAX)?;
    fill(rig, [1u32, 2, 3])
}

fn pinned(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let (mut up, mut down) = (rig.device.alloc_pinned(LEN)?, rig.device.alloc_pinned(LEN)?);
    let mut x = stream.alloc(LEN)?;
    for round in 0..4 {
        up.write()?.copy_from_slice(&ramp(round));
        stream.copy(&mut x, &up)?;
        // This must wait for the copy that reads it.
        up.write()?.fill(0);
        other.copy(&mut down, &x)?;
        same("pinned memory", down.read()?, &ramp(round))?;
    }
    stream.copy(up.view_mut(5..10)?, x.view(..5)?)?;
    same("part of pinned memory", &up.read()?[4..11], &[0, 3, 4, 5, 6, 7, 0])
}

/// Five rows of three, in each of the three directions.
fn pitched(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let rows = |to, from| Rows::new(5, 3).destination_pitch(to).source_pitch(from);
    let wanted = |pitch: u16| -> Vec<u16> {
        let value = |i| if i % pitch < 3 { 1 + i / pitch * 7 + i % pitch } else { 0 };
        (0..5 * pitch).map(value).collect()
    };
    let (mut up, mut down) = (rig.device.alloc_pinned(35)?, rig.device.alloc_pinned(20)?);
    up.write()?.copy_from_slice(&(1..=35).collect::<Vec<u16>>());
    down.write()?.fill(0);
    let (mut first, mut second) = (stream.zeros(25)?, stream.zeros(640)?);
    stream.copy_rows(&mut first, &up, rows(5, 7))?;
    stream.copy_rows(&mut second, &first, rows(128, 5))?;
    stream.copy_rows(&mut down, &second, rows(4, 128))?;
    same("rows from the host", &stream.download(&first)?, &wanted(5))?;
    same("rows within the card", &stream.download(&second)?, &wanted(128))?;
    same("rows to the host", down.read()?, &wanted(4))?;
    invalid("rows that do not fit", stream.copy_rows(&mut first, &up, rows(6, 7)))
}

fn devices_of_one_card(rig: &Rig) -> Checked {
    let twin = rig.open(16 * MIB, rig.options())?.stream();
    let (x, mut y) = (rig.stream.upload(&ramp(0))?, twin.alloc(LEN)?);
    twin.copy(&mut y, &x)?;
    drop(x);
    same("another device's buffer", &rig.stream.download(&y)?, &ramp(0))
}

fn between_cards(rig: &Rig) -> Checked {
    let (here, there) = (&rig.stream, rig.open_peer()?.stream());
    let data = pattern(5 * MIB + 3);
    let mut original = here.upload(&data)?;
    let (mut abroad, mut back) = (there.alloc(data.len())?, here.alloc(data.len())?);
    // One copy is queued by the card that reads, and the other by the card that writes.
    here.copy(&mut abroad, &original)?;
    here.fill(&mut original, 0)?;
    here.copy(&mut back, &abroad)?;
    same("the other card's copy", &there.download(&abroad)?, &data)?;
    there.fill(&mut abroad, 0)?;
    same("the copy that came back", &here.download(&back)?, &data)?;
    invalid("filling another card's buffer", here.fill(&mut abroad, 1))
}
