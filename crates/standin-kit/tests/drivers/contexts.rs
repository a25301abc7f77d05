//! The right context is current for every call. The stand-ins abort if it is not.

use std::thread;

use strex::{Environment, ErrorKind, MemoryKind, Options, Runtime, StreamHandle};

use crate::raw::Raw;
use crate::{Case, SAXPY, saxpy};

for_each_vendor! {
    two_devices_interleave_on_one_thread,
    everything_can_be_dropped_on_a_new_thread,
    foreign_code_may_switch_between_calls_and_keeps_its_choice,
    a_foreign_stream_is_adopted_only_by_its_own_device,
    many_threads_create_and_drop_runtimes_at_once,
}

fn runtime(options: Options) -> Runtime {
    Runtime::new(strex::registry(), options, &Environment::process()).unwrap()
}

fn two_devices_interleave_on_one_thread(mut case: Case) {
    case.cards("*2")
        .child(|| {
            for kind in [MemoryKind::Regions, MemoryKind::Pages] {
                let runtime = runtime(Options::new().memory_kind(kind));
                let devices = [0, 1].map(|index| runtime.open(index).unwrap());
                let [a, b] = [0, 1].map(|index| devices[index].stream());
                for round in 1..4 {
                    // Each round maps more memory, which the other device must be able to read too.
                    let data = vec![round as u32; round << 19];
                    let on_a = a.upload(&data).unwrap();
                    let mut on_b = b.alloc(data.len()).unwrap();
                    b.copy(&mut on_b, &on_a).unwrap();
                    let mut back = a.alloc(data.len()).unwrap();
                    a.copy(&mut back, &on_b).unwrap();
                    drop((on_a, on_b));
                    assert!(a.download(&back).unwrap() == data);
                }
                devices.iter().for_each(saxpy);
                devices.iter().for_each(|device| assert_ne!(device.trim().unwrap(), 0));
            }
        })
        .is_clean();
}

fn everything_can_be_dropped_on_a_new_thread(mut case: Case) {
    case.cards("*2").logged();
    case.child(|| {
        let device = runtime(Options::new()).open(1).unwrap();
        let (stream, module) = (device.new_stream().unwrap(), device.compile(SAXPY).unwrap());
        let mut buffer = stream.upload(&[0u8; 100]).unwrap();
        let (graph, ()) = stream.capture(|| stream.fill(&mut buffer, 1)).unwrap();
        stream.replay(&graph).unwrap();
        let stamp = stream.timestamp().unwrap();
        let owners: [Box<dyn Send>; 6] = [
            Box::new(buffer),
            Box::new(graph),
            Box::new(stamp),
            Box::new(module),
            Box::new(stream),
            Box::new(device),
        ];
        for owner in owners {
            thread::spawn(move || drop(owner)).join().unwrap();
        }
    })
    .is_clean();
    let calls = case.calls().join("\n");
    crate::case::assert_has(
        calls,
        &["GraphExecDestroy", "EventDestroy", "ModuleUnload", "StreamDestroy"],
    );
}

fn foreign_code_may_switch_between_calls_and_keeps_its_choice(mut case: Case) {
    case.cards("*2");
    case.child(|| {
        let (raw, device) = (Raw::open(&case), strex::open(0).unwrap());
        let use_strex = || {
            let theirs = raw.current();
            saxpy(&device);
            device.trim().unwrap();
            assert_eq!(raw.current(), theirs);
        };
        raw.select(1);
        use_strex();
        if case.vendor.name() == "cuda" {
            raw.get(["cuCtxCreate_v2", ""], &[0, 0]);
            use_strex();
            raw.call(["cuCtxSetCurrent", ""], &[0]);
            saxpy(&device);
        }
    })
    .is_clean();
}

fn a_foreign_stream_is_adopted_only_by_its_own_device(mut case: Case) {
    case.cards("*2");
    case.child(|| {
        let raw = Raw::open(&case);
        raw.select(1);
        let (theirs, legacy, per_thread) = (raw.stream(0), 0, 2);
        // SAFETY: each handle is a special value or a stream that is never destroyed.
        let adopt =
            |index, handle| unsafe { strex::open(index)?.adopt_stream(StreamHandle(handle)) };
        assert_eq!(adopt(0, theirs).unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert_eq!(adopt(1, per_thread).unwrap_err().kind(), ErrorKind::InvalidArgument);
        for (index, handle) in [(1, theirs), (0, legacy)] {
            let stream = adopt(index, handle).unwrap();
            let buffer = stream.upload(&[1, 2, 3]).unwrap();
            assert_eq!(stream.device().stream().download(&buffer).unwrap(), [1, 2, 3]);
        }
    })
    .is_clean();
}

fn many_threads_create_and_drop_runtimes_at_once(mut case: Case) {
    case.cards("*2")
        .child(|| {
            let start = std::sync::Barrier::new(32);
            thread::scope(|scope| {
                for index in 0..32 {
                    let start = &start;
                    scope.spawn(move || {
                        start.wait();
                        let stream = runtime(Options::new()).open(index % 2).unwrap().stream();
                        assert_eq!(
                            stream.download(&stream.upload(&[index]).unwrap()).unwrap(),
                            [index]
                        );
                    });
                }
            });
        })
        .is_clean();
}
