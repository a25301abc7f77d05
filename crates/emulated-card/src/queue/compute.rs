//! A compute queue, whose packets launch kernels and wait for signals. HSA calls the format AQL.

use std::convert::Infallible;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Queue, SILENT};
use crate::Stop;
use crate::driver::ticks;
use crate::isa::{Interpreter, Launch};

const PACKET_BYTES: u64 = 64;

// A packet's type is its first byte.
const VENDOR: u8 = 0;
const INVALID: u8 = 1;
const KERNEL: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;

// The third byte of a vendor's packet says which it is.
const CACHE_COMMANDS: u8 = 1;
const BARRIER_ON_VALUE: u8 = 2;

// The offsets of fields in AMD's signal.
const SIGNAL_VALUE: u64 = 8;
const SIGNAL_MAILBOX: u64 = 16;
const SIGNAL_EVENT: u64 = 24;
const SIGNAL_START_TIME: u64 = 32;
const SIGNAL_END_TIME: u64 = 40;

// The offsets of fields in AMD's description of a queue.
const QUEUE_READ_POINTER: u64 = 128;
const QUEUE_ERROR_SIGNAL: u64 = 192;

/// The value of the queue's error signal that means that a kernel trapped.
const TRAPPED: u64 = 1 << 31;

pub(super) fn serve(queue: &Queue) -> Result<Infallible, Stop> {
    let mut interpreter = Interpreter::new(queue.pages.clone());
    let mut index = 0;
    loop {
        let address = queue.ring + index * PACKET_BYTES % queue.ring_bytes;
        let header = queue.pages.word(address)?;
        wait_for_packet(queue, header, index)?;
        let (packet, start): ([u64; 8], _) = (queue.pages.read(address)?, ticks());
        let [kind, _, format, ..] = packet[0].to_le_bytes();
        queue.trace(format_args!("packet {index}, of type {kind}"));
        match (kind, format) {
            (KERNEL, _) => run_kernel(queue, &mut interpreter, address, index)?,
            (BARRIER_AND | BARRIER_OR, _) => wait_for_signals(queue, &packet[1..6], kind)?,
            (VENDOR, BARRIER_ON_VALUE) => wait_for_value(queue, packet)?,
            (VENDOR, CACHE_COMMANDS) => {}
            _ => return Err(Stop::Missing(format!("AQL packet of type {kind}, format {format}"))),
        }
        header.store(INVALID.into(), Release);
        index += 1;
        queue.pages.wide_word(queue.read_pointer)?.store(index, Release);
        let [.., signal] = packet;
        if signal != 0 {
            queue.pages.wide_word(signal + SIGNAL_START_TIME)?.store(start, Relaxed);
            queue.pages.wide_word(signal + SIGNAL_END_TIME)?.store(ticks(), Relaxed);
            change_signal(queue, signal, |value| value.wrapping_sub(1))?;
        }
    }
}

/// The doorbell has a packet's index. Threads may ring it out of order, and a lower index can replace
/// a higher one between two polls. So a packet that stays valid for a whole nap runs too.
fn wait_for_packet(queue: &Queue, header: &AtomicU32, index: u64) -> Result<(), Stop> {
    let mut was_valid = false;
    queue.wait_until(|| {
        let rung = queue.doorbell.load(Acquire);
        let is_valid = rung != SILENT && header.load(Acquire) as u8 != INVALID;
        let is_ready = is_valid && (rung >= index || was_valid);
        was_valid = is_valid;
        Ok(is_ready)
    })
}

fn run_kernel(
    queue: &Queue,
    interpreter: &mut Interpreter,
    packet: u64,
    id: u64,
) -> Result<(), Stop> {
    let description = queue.read_pointer - QUEUE_READ_POINTER;
    let outcome = interpreter.run(&Launch { packet, queue: description, id });
    if outcome == Err(Stop::Trap) {
        change_signal(queue, queue.pages.read(description + QUEUE_ERROR_SIGNAL)?, |_| TRAPPED)?;
    }
    outcome
}

/// Changes a signal's value, and wakes those who wait for it.
fn change_signal(queue: &Queue, signal: u64, change: fn(u64) -> u64) -> Result<(), Stop> {
    // The host may free the signal as soon as it sees the change, so the rest is read first.
    let has_event = queue.pages.read::<u64>(signal + SIGNAL_MAILBOX)? != 0;
    let event = queue.pages.read(signal + SIGNAL_EVENT)?;
    let value = queue.pages.wide_word(signal + SIGNAL_VALUE)?;
    let _ = value.fetch_update(AcqRel, Acquire, |old| Some(change(old)));
    if has_event {
        queue.interrupt(event);
    }
    Ok(())
}

fn value_of(queue: &Queue, signal: u64) -> Result<i64, Stop> {
    Ok(queue.pages.wide_word(signal + SIGNAL_VALUE)?.load(Acquire) as i64)
}

/// Waits until all of the signals have been 0, or until one is. A null signal is left out.
fn wait_for_signals(queue: &Queue, signals: &[u64], kind: u8) -> Result<(), Stop> {
    let mut signals = signals.iter().copied().filter(|&signal| signal != 0);
    let is_zero = |signal| Ok(value_of(queue, signal)? == 0);
    match kind {
        BARRIER_AND => signals.try_for_each(|signal| queue.wait_until(|| is_zero(signal))),
        _ => queue.wait_until(|| signals.clone().try_fold(false, |any, s| Ok(any || is_zero(s)?))),
    }
}

fn wait_for_value(queue: &Queue, packet: [u64; 8]) -> Result<(), Stop> {
    let [_, signal, wanted, mask, condition, ..] = packet;
    let holds = match condition as u32 {
        0 => i64::eq,
        1 => i64::ne,
        2 => i64::lt,
        3 => i64::ge,
        other => return Err(Stop::Missing(format!("condition {other} of an AQL barrier"))),
    };
    let (wanted, mask) = (wanted as i64, mask as i64);
    queue.wait_until(|| Ok(signal == 0 || holds(&(value_of(queue, signal)? & mask), &wanted)))
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Instant;

    use super::*;

    /// Signals that hold 0, 1 and 5.
    const SIGNALS: [u64; 3] = [0x1000, 0x2000, 0x3000];

    /// Runs one packet, and says whether it completed. That takes one from the last signal.
    fn completes(mut packet: [u64; 8]) -> Result<bool, Stop> {
        packet[7] = SIGNALS[2];
        let queue = Queue::with_packets(bytemuck::cast_slice(&packet), 0);
        for (signal, value) in SIGNALS.into_iter().zip([0, 1, 5]) {
            queue.pages.map_words(signal, &[0, 0, value, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
        }
        let Err(stop) = serve(&queue);
        let done = queue.pages.read::<u64>(queue.read_pointer)?;
        assert_eq!(value_of(&queue, SIGNALS[2]), Ok(5 - done as i64));
        if stop == Stop::Ended { Ok(done == 1) } else { Err(stop) }
    }

    #[test]
    fn a_barrier_holds_its_queue_until_its_condition_is_met() {
        let [zero, one, _] = SIGNALS;
        let (and, or) = (BARRIER_AND.into(), BARRIER_OR.into());
        assert_eq!(completes([and, zero, 0, 0, 0, zero, 0, 0]), Ok(true));
        assert_eq!(completes([and, zero, 0, 0, 0, one, 0, 0]), Ok(false));
        assert_eq!(completes([or, one, 0, zero, 0, 0, 0, 0]), Ok(true));
        assert_eq!(completes([or, one, 0, 0, 0, 0, 0, 0]), Ok(false));
        let (on_value, less) = (u64::from(BARRIER_ON_VALUE) << 16, 2);
        assert_eq!(completes([on_value, one, 2, !0, less, 0, 0, 0]), Ok(true));
        assert_eq!(completes([on_value, one, 1, !0, less, 0, 0, 0]), Ok(false));
    }

    #[test]
    fn a_packet_runs_though_an_earlier_one_rang_the_doorbell_last() {
        let packets =
            [BARRIER_AND, BARRIER_AND, INVALID].map(|kind| [kind.into(), 0, 0, 0, 0, 0, 0, 0u64]);
        let queue = Queue::with_packets(bytemuck::cast_slice(&packets), 0);
        let done = || queue.pages.wide_word(queue.read_pointer).unwrap().load(Acquire);
        queue.is_destroyed.store(false, Relaxed);
        thread::scope(|scope| {
            scope.spawn(|| serve(&queue));
            let start = Instant::now();
            while done() < 2 && start.elapsed().as_secs() < 10 {
                thread::yield_now();
            }
            queue.is_destroyed.store(true, Relaxed);
        });
        assert_eq!(done(), 2);
    }

    #[test]
    fn an_unknown_packet_is_named_and_an_unmapped_signal_faults() {
        let unknown = Stop::Missing("AQL packet of type 4, format 0".into());
        assert_eq!(completes([4, 0, 0, 0, 0, 0, 0, 0]), Err(unknown));
        assert_eq!(completes([3, 0x9000, 0, 0, 0, 0, 0, 0]), Err(Stop::Fault(0x9008)));
    }
}
