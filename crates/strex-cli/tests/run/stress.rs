//! Many processes at once, audited from outside: a command counts from when it reports until it is
//! ended, which lies within the time that it holds its slot.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::rig::Rig;

const PROCESSES: usize = 64;
const SLOTS: usize = 4;
const ALLOWANCE: u64 = 512;
/// Each card's variables, and its memory in MiB.
const CARDS: [(&str, u64); 3] = [("0,-1", 8192), ("1,-1", 4096), ("-1,0", 16384)];

#[test]
fn sixty_four_processes_never_exceed_a_cards_slots_or_memory_though_some_are_killed() {
    let rig = Rig::new("h100(memory=8GiB),t4(memory=4GiB),mi300x(memory=16GiB)");
    let mut random = fastrand::Rng::with_seed(64);
    let (reports, writer) = io::pipe().unwrap();
    let script = "echo $$ $CUDA_VISIBLE_DEVICES,$HIP_VISIBLE_DEVICES $TF_PER_DEVICE_MEMORY_LIMIT_MB; \
                  read line; exit 0";
    let start = |_| {
        let cap = random.choice([256, 256, 1024, 1024, 2048, 3000, 6000, 12000]).unwrap();
        let mut command = rig.shell(&format!("--tests-per-gpu {SLOTS} --memory {cap}MiB"), script);
        let child = command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).spawn();
        child.map(|child| (child.id(), child)).unwrap()
    };
    let mut alive: HashMap<u32, Child> = (0..PROCESSES).map(start).collect();
    drop(writer);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(reports).lines().try_for_each(|l| sender.send(l.unwrap()))
    });

    // The pid, card and share of each command that is running.
    let mut running: Vec<(u32, usize, u64)> = Vec::new();
    let (mut started, mut killed, mut most_at_once, mut cards_used) = (0, 0, 0, [false; 3]);
    while !alive.is_empty() {
        // Nothing is ended until the runner has admitted all that it will.
        let quiet = Duration::from_millis(if running.is_empty() { 120_000 } else { 25 });
        if let Ok(line) = lines.recv_timeout(quiet) {
            let [pid, card, cap] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let (pid, card) =
                (pid.parse().unwrap(), CARDS.iter().position(|c| c.0 == card).unwrap());
            if alive.contains_key(&pid) {
                running.push((pid, card, cap.parse::<u64>().unwrap() + ALLOWANCE));
                let shares: Vec<_> = running.iter().filter(|r| r.1 == card).map(|r| r.2).collect();
                assert!(shares.len() <= SLOTS, "card {card} runs {shares:?}");
                assert!(shares.iter().sum::<u64>() <= CARDS[card].1, "card {card} runs {shares:?}");
                (started, cards_used[card]) = (started + 1, true);
                most_at_once = most_at_once.max(running.len());
            }
            continue;
        }
        assert!(!running.is_empty(), "{} processes wait though nothing runs", alive.len());
        // One in four is killed, wherever it has got to. The others finish.
        let kill = alive.len().is_multiple_of(4);
        let pid = match kill && killed % 2 == 0 {
            true => *random.choice(alive.keys()).unwrap(),
            false => random.choice(&running).unwrap().0,
        };
        running.retain(|command| command.0 != pid);
        let mut child = alive.remove(&pid).unwrap();
        if kill {
            child.kill().unwrap();
            killed += 1;
        }
        assert!(child.wait().unwrap().success() || kill);
    }
    assert_eq!((killed, cards_used), (16, [true; 3]));
    assert!(started >= PROCESSES - 8 && most_at_once > 3, "{started}, {most_at_once}");

    // Nothing is left behind: every card can be taken whole.
    let _whole = CARDS.map(|_| rig.hold("--memory 0"));
}
