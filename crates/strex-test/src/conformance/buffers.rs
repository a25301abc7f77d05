//! Typed buffers, and their views, casts and parts.

use std::fmt::Debug;

use strex::{ErrorKind, Pod};

use super::rig::{Check, Checked, LEN, Rig, ensure, equal, invalid, ramp, refused, same};

pub(super) const CHECKS: &[Check] = &[
    ("buffer/types", types),
    ("buffer/empty", empty),
    ("buffer/views", views),
    ("buffer/casts", casts),
    ("buffer/splits", splits),
];

fn types(rig: &Rig) -> Checked {
    fn round_trip<T: Pod + PartialEq + Debug>(rig: &Rig, data: &[T]) -> Checked {
        let (stream, name) = (&rig.stream, std::any::type_name::<T>());
        let buffer = stream.upload(data)?;
        equal("the length", buffer.len(), data.len())?;
        equal("the address modulo 256", buffer.address() % 256, 0)?;
        same(name, &stream.download(&buffer)?, data)?;
        drop(buffer);
        let zeros = stream.zeros::<T>(data.len())?;
        same("zeros in used memory", &stream.download(&zeros)?, &vec![T::zeroed(); data.len()])
    }
    round_trip(rig, &[1u8, 2, 255])?;
    round_trip(rig, &[i16::MIN, -1, 7])?;
    round_trip(rig, &[0.5f32, f32::INFINITY, f32::MIN_POSITIVE])?;
    round_trip(rig, &[u64::MAX, 1 << 40])?;
    round_trip(rig, &[[1.0f64, 2.0, 3.0]; 5])?;
    let too_many = rig.stream.alloc::<u64>(usize::MAX / 2);
    refused("a length whose size overflows", too_many, ErrorKind::OutOfMemory).map(drop)
}

fn empty(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let (source, mut empty) = (stream.upload::<f32>(&[])?, stream.zeros::<f32>(0)?);
    ensure(empty.is_empty(), "a buffer of no elements is not empty")?;
    stream.copy(&mut empty, &source)?;
    stream.fill(&mut empty, 1.0)?;
    same("a download", &stream.download(&empty)?, &[])?;
    same("an awaited download", &stream.download_async(&empty)?.wait()?, &[])?;
    same("pinned memory", rig.device.alloc_pinned::<f32>(0)?.read()?, &[])?;
    equal("the bytes in use", rig.device.memory_stats().in_use_bytes, 0)
}

fn views(rig: &Rig) -> Checked {
    let (stream, mut wanted) = (&rig.stream, ramp(0));
    let mut x = stream.upload(&wanted)?;
    stream.fill(x.view_mut(3..7)?, 9)?;
    wanted[3..7].fill(9);
    stream.upload_into(x.view_mut(100..)?.view_mut(1..=2)?, &[5, 6])?;
    wanted[101..103].copy_from_slice(&[5, 6]);
    stream.copy(x.shared_mut().view_mut(500..600)?, x.view(..100)?)?;
    wanted.copy_within(..100, 500);
    same("the buffer", &stream.download(&x)?, &wanted)?;
    same("a view of a view", &stream.download(x.view(499..)?.view(2..9)?)?, &wanted[501..508])?;
    invalid("a view past the end", x.view(..=LEN))?;
    invalid("a copy between two lengths", stream.copy(x.shared_mut(), x.view(..1)?))?;
    invalid("a copy onto itself", stream.copy(x.shared_mut().view_mut(..8)?, x.view(4..12)?))
}

fn casts(rig: &Rig) -> Checked {
    let stream = &rig.stream;
    let bytes = stream.upload(&[1.0f32, -2.0])?.cast::<u8>()?;
    same("the bytes", &stream.download(bytes.view(4..)?)?, &(-2.0f32).to_ne_bytes())?;
    stream.fill(bytes.shared_mut().view_mut(..4)?.cast::<f32>()?, 3.0)?;
    same("the floats", &stream.download(bytes.view(..)?.cast::<f32>()?)?, &[3.0, -2.0])?;
    invalid("a cast to a wrong alignment", bytes.view(1..5)?.cast::<u32>())?;
    invalid("a cast to part of an element", bytes.cast::<[u8; 3]>())
}

fn splits(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let mut head = stream.upload(&ramp(0))?;
    invalid("a split past the end", head.split_off(LEN + 1))?;
    let mut tail = head.split_off(301)?;
    stream.fill(head.view_mut(1..)?, 7)?;
    other.fill(tail.view_mut(1..)?, 8)?;
    same("the head", &other.download(&head)?, &[vec![0], vec![7; 300]].concat())?;
    drop(head);
    let _would_reuse_the_head = stream.zeros::<u32>(LEN)?;
    same("the tail", &stream.download(&tail)?, &[vec![301], vec![8; LEN - 302]].concat())
}
