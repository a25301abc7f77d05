//! Random programs on this allocator and on TensorFlow's own.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

use strex_bfc::{AddressSource, Allocator, Options, Policy};

use crate::MIB;

#[test]
#[ignore = "needs the real TensorFlow: run ci/placements.sh"]
fn placements_match_on_a_device_that_refuses() {
    let tool = std::env::var_os("STREX_TF_REPLAY").expect("STREX_TF_REPLAY names the tool");
    let (mut refusals, mut released) = (0, 0);
    for seed in 0..32 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (limit, capacity) = (rng.u64(MIB..900 * MIB), rng.u64(MIB..900 * MIB));
        let (growth, collection) = (seed & 3 != 0, seed & 4 != 0);
        let fraction = if seed & 8 != 0 { 0.01 } else { 0.0 };
        let options = Options::new().policy(Policy::TensorFlow).limit(limit).growth(growth);
        let options = options.garbage_collection(collection).fragmentation_fraction(fraction);
        let mut allocator = Allocator::new(AddressSource::new().with_capacity(capacity), options);

        let (mut trace, mut ours, mut live) = (String::new(), String::new(), Vec::new());
        for id in 0..2000 {
            let bytes = rng.u64(1..1000) << rng.u32(..(8 + id / 100).min(20));
            writeln!(trace, "a {id} {bytes}").unwrap();
            if let Ok(block) = allocator.allocate(bytes) {
                let (region, offset) = allocator.source().locate(block.address()).unwrap();
                writeln!(ours, "{id} {region} {offset} {}", block.size()).unwrap();
                live.push((id, block));
            } else {
                writeln!(ours, "{id} OOM").unwrap();
            }
            while live.len() > rng.usize(..40) {
                let (id, block) = live.swap_remove(rng.usize(..live.len()));
                writeln!(trace, "f {id}").unwrap();
                allocator.free(block).unwrap();
            }
        }

        let flags = format!(
            "--mode place --limit {limit} --capacity {capacity} --growth {} --gc {} --frag {fraction}",
            u8::from(growth),
            u8::from(collection),
        );
        let mut command = Command::new(&tool);
        command.args(flags.split(' ')).arg("/dev/stdin");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(trace.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs = String::from_utf8(output.stdout).unwrap();
        let difference = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, theirs.len()), (None, ours.len()), "seed {seed}: {flags}");
        refusals += allocator.source().traffic().refusals;
        released += allocator.source().traffic().released_bytes;
    }
    assert!(refusals > 0 && released > 0, "nothing back-pedalled, or nothing was collected");
}
