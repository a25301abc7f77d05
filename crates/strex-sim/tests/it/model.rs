//! Random programs, against a model that keeps each operation's whole past as a set.

use std::ops::Range;

use strex_sim::Sim;

use crate::rig::{Rig, SCHEDULES, checked, peek, poke};

const BYTES: u64 = 48;

struct Operation {
    reads: Range<u64>,
    writes: Range<u64>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

#[test]
fn the_detector_agrees_with_the_model_and_race_free_work_matches_a_sequential_run() {
    let (mut races, mut accepted) = (0, 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(Sim::builder().seed(seed).schedule(SCHEDULES[seed as usize % 3]));
        let (x, streams) = (rig.allocate(BYTES), [rig.a, rig.b, rig.stream(), rig.stream()]);
        let mut expected: Vec<u8> = (0..BYTES as u8).collect();
        poke(x, &expected);
        // Bit `n` of a past stands for `operations[n]`.
        let (mut pasts, mut host) = ([0u128; 4], 0u128);
        let (mut operations, mut events) = (Vec::<Operation>::new(), Vec::new());

        for _ in 0..128 {
            let s = random.usize(..streams.len());
            let recent = events.iter().rev().take(3).nth(random.usize(..3)).copied();
            match (random.u8(..20), recent) {
                (0..4, _) => events.push((rig.mark(streams[s]), pasts[s])),
                (4..8, Some((event, past))) => {
                    rig.wait(streams[s], event);
                    pasts[s] |= past;
                }
                (8, Some((event, past))) => host |= if rig.query(event) { past } else { 0 },
                (9, Some((event, past))) => {
                    checked!(rig.device.synchronize_event(event)).unwrap();
                    host |= past;
                }
                (10, _) => {
                    rig.sync(streams[s]).unwrap();
                    host |= pasts[s];
                }
                (kind, _) => {
                    let n = random.u64(1..8);
                    let [to, from] = [(); 2].map(|()| random.u64(..=BYTES - n));
                    let new = Operation { reads: from..from + n, writes: to..to + n };
                    let conflicts = |old: &Operation| {
                        overlap(&old.writes, &new.reads)
                            || overlap(&old.writes, &new.writes)
                            || overlap(&old.reads, &new.writes)
                    };
                    let is_unordered = |index: usize| (pasts[s] | host) >> index & 1 == 0;
                    let is_race = operations
                        .iter()
                        .enumerate()
                        .any(|(i, old)| is_unordered(i) && conflicts(old));

                    let before = rig.violations().len();
                    let add = || rig.add(streams[s], x + to, x + from, n).unwrap();
                    if kind == 11 {
                        rig.replay(rig.capture(streams[s], add), streams[s]).unwrap();
                    } else {
                        add();
                    }
                    assert_eq!(
                        rig.violations().len() - before,
                        usize::from(is_race),
                        "seed {seed}"
                    );
                    if is_race {
                        races += 1;
                        continue;
                    }
                    accepted += 1;
                    pasts[s] |= 1 << operations.len();
                    for (to, from) in new.writes.clone().zip(new.reads.clone()) {
                        expected[to as usize] =
                            expected[to as usize].wrapping_add(expected[from as usize]);
                    }
                    operations.push(new);
                }
            }
        }
        streams.into_iter().for_each(|stream| rig.sync(stream).unwrap());
        assert_eq!(peek(x, BYTES as usize), expected, "seed {seed}");
    }
    assert!(races > 1000 && accepted > 1000, "{races} races, {accepted} accepted");
}
