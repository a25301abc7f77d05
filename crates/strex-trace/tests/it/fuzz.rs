//! Seeded mutations of good files. Each must give an error with a clean message, or a trace that
//! replays and reports. `STREX_FUZZ_ROUNDS` makes a longer run.

use strex_trace::{Reader, Replay, Report};

use crate::snapshot::{mid_run, pickle};
use crate::{CHOICES, dump, gzip, profile, rmm};

const RECORDING: &str = "#: strex-trace 1\n#: fact limit 8388608\n#: fact page-size 65536\n\
    #: fact memory regions\na 8388608 100\na 1 1000 0 weights\n#: align 4096\na 256 3000000 1\nf 1\n#: trim\n#: oom 9000000 0 matmul\n\
    a 1 0\nf 256\na 3 70000 0 é\n";

const TOKENS: [&[u8]; 18] = [
    b"18446744073709551615",
    b"9223372036854775808",
    b"281474976710656",
    b"140737488355328",
    b"0",
    b"-9223372036854775808",
    b"1e308",
    b",",
    b"\"",
    b"\n",
    b"\r",
    b"\x1b",
    b"\xff\xfe",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"h\x01",
    b"(",
    b"\x94",
    b"\x86",
];

fn mutate(random: &mut fastrand::Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.u32(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(0..10));
        let token = TOKENS[random.usize(..TOKENS.len())];
        let (end, new) = match random.u32(0..6) {
            0 => (end, Vec::new()),
            1 => (end, token.to_vec()),
            2 => (bytes.len().min(start + token.len()), token.to_vec()),
            3 => (
                start,
                original.iter().copied().skip(random.usize(..original.len())).take(40).collect(),
            ),
            4 => (bytes.len().min(start + 1), vec![random.u8(..)]),
            // A whole number at once, which keeps a line valid.
            _ => {
                let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start + digits, if digits > 0 { token.to_vec() } else { Vec::new() })
            }
        };
        bytes.splice(start..end, new);
    }
    bytes
}

fn fuzz(original: &[u8]) -> [u64; 2] {
    let rounds = std::env::var("STREX_FUZZ_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap());
    let mut outcomes = [0, 0];
    for seed in 0..rounds {
        let bytes = mutate(&mut fastrand::Rng::with_seed(seed), original);
        let check = || match Reader::new().read(&*bytes) {
            Ok(trace) => {
                let (policy, memory) = CHOICES[seed as usize % 4];
                let mut replay = Replay::as_recorded(&trace);
                if seed % 5 > 1 {
                    replay = replay.policy(policy).memory(memory);
                }
                assert!(Report::new(&replay, "", |_| {}).answer().ends_with('.'));
                0
            }
            Err(error) => {
                let message = error.to_string();
                assert!(message.len() < 500 && !message.contains(char::is_control), "{message}");
                1
            }
        };
        let outcome = std::panic::catch_unwind(check);
        outcomes[outcome.unwrap_or_else(|_| panic!("seed {seed}: {}", bytes.escape_ascii()))] += 1;
    }
    outcomes
}

#[test]
fn mutated_recordings_read_or_fail_cleanly() {
    assert!(fuzz(RECORDING.as_bytes()).iter().all(|&count| count > 20));
}

#[test]
fn mutated_snapshots_read_or_fail_cleanly() {
    assert!(fuzz(&pickle(&mid_run())).iter().all(|&count| count > 20));
}

#[test]
fn mutated_rmm_logs_read_or_fail_cleanly() {
    assert!(fuzz(rmm::LOG.as_bytes()).iter().all(|&count| count > 20));
}

#[test]
fn mutated_profiles_read_or_fail_cleanly() {
    assert!(fuzz(profile::step().as_bytes()).iter().all(|&count| count > 20));
}

#[test]
fn mutated_tensorflow_logs_read_or_fail_cleanly() {
    assert!(fuzz(dump::LOG.as_bytes()).iter().all(|&count| count > 20));
}

#[test]
fn mutated_gzip_fails_cleanly() {
    assert!(fuzz(&gzip(RECORDING))[1] > 20);
}
