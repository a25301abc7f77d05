//! The simulator's own cost for each item of a job, at two sizes that are ten times apart.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/rig.rs"]
mod rig;

use std::time::Instant;

use rig::{Rig, checked};
use strex_platform::RustKernel;
use strex_sim::{Schedule, Sim};

/// A job gets its streams, and a byte for each of them and one more.
type Job = fn(&Rig, &[strex_platform::StreamHandle], u64);

const JOBS: [(&str, Job); 4] = [
    ("fills on every stream", |rig, streams, bytes| {
        for (at, &stream) in (bytes..).zip(streams).cycle().take(10 * streams.len()) {
            rig.fill(stream, at, 1, 1).unwrap();
        }
    }),
    ("every stream reads one buffer", |rig, streams, bytes| {
        for (at, &stream) in (bytes + 1..).zip(streams) {
            rig.add(stream, at, bytes, 1).unwrap();
        }
    }),
    ("one stream waits for every other", |rig, streams, bytes| {
        for (at, &stream) in (bytes..).zip(streams) {
            rig.fill(stream, at, 1, 1).unwrap();
            rig.wait(rig.a, rig.mark(stream));
        }
    }),
    ("a graph and an unloaded module for every stream", |rig, streams, bytes| {
        for &stream in streams {
            rig.capture(stream, || rig.add(stream, bytes + 1, bytes, 1).unwrap());
            let module = rig.device.load_rust_kernel(RustKernel::new(|_, ()| {})).unwrap();
            checked!(rig.device.unload_module(module)).unwrap();
        }
    }),
];

fn microseconds_a_stream(job: Job, schedule: Schedule, count: usize) -> f64 {
    let rig = Rig::new(Sim::builder().schedule(schedule));
    let streams = Vec::from_iter((0..count).map(|_| rig.stream()));
    let bytes = rig.allocate(count as u64 + 1);
    let start = Instant::now();
    job(&rig, &streams, bytes);
    rig.sim.run_all();
    let elapsed = start.elapsed();
    rig.sim.assert_clean();
    elapsed.as_secs_f64() * 1e6 / count as f64
}

fn main() {
    for (name, job) in JOBS {
        for schedule in rig::SCHEDULES {
            let [few, many] = [100, 1000].map(|count| {
                (0..10)
                    .map(|_| microseconds_a_stream(job, schedule, count))
                    .fold(f64::MAX, f64::min)
            });
            println!("{name}, {schedule}: {few:.2} us a stream among 100, {many:.2} among 1,000");
        }
    }
}
