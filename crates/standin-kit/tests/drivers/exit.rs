//! The driver is left alone once the process exits, and in a forked child. It aborts if it is not.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, mpsc};

use strex::{Environment, ErrorKind, MemoryKind, Options, Runtime};

use crate::case::assert_has;
use crate::raw::Raw;
use crate::{Case, SAXPY};

for_each_vendor! {
    a_process_exits_cleanly_with_work_and_callbacks_pending,
    an_exit_handler_may_drop_everything_after_the_drivers_own,
    a_release_from_a_driver_that_has_shut_down_is_harmless,
    a_forked_child_gets_errors_and_its_drops_do_nothing,
    counting_devices_is_enough_to_spoil_a_forked_child,
}

/// Runs the body in a forked child, and waits for it.
pub(crate) fn forked(body: impl FnOnce()) -> ExitStatus {
    let mut status = 0;
    // SAFETY: the child runs the body and exits, and the pointer is to a local.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(120);
                body();
                libc::exit(0)
            }
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    ExitStatus::from_raw(status)
}

/// One of everything on a device of its own, with work and a callback that never complete.
fn busy_device(raw: &Raw) -> (strex::Stream, Box<dyn Send>) {
    let runtime = Runtime::new(strex::registry(), Options::new(), &Environment::process()).unwrap();
    let device = runtime.open(0).unwrap();
    let (stream, module) = (device.new_stream().unwrap(), device.compile(SAXPY).unwrap());
    let mut buffer = stream.upload(&[0u8; 100]).unwrap();
    let (graph, ()) = stream.capture(|| stream.fill(&mut buffer, 1)).unwrap();
    raw.hold(&stream);
    stream.replay(&graph).unwrap();
    stream.then(drop).unwrap();
    let rest = (stream.download_async(&buffer).unwrap(), stream.mark().unwrap());
    (stream, Box::new((runtime, device, module, buffer, graph, rest)))
}

fn a_process_exits_cleanly_with_work_and_callbacks_pending(case: Case) {
    for _ in 0..10 {
        case.child(|| {
            let raw = Raw::open(&case);
            let stream = strex::open(0).unwrap().stream();
            // Callbacks that queue more keep the event manager in the driver until the very end.
            fn again(stream: strex::Stream, done: mpsc::Sender<()>) {
                let _ = stream.zeros::<u8>(1).and_then(|_| {
                    stream.clone().then(move |_| {
                        let _ = done.send(());
                        again(stream, done);
                    })
                });
            }
            let (done, rounds) = mpsc::channel();
            let held = stream.device().new_stream().unwrap();
            raw.hold(&held);
            held.download_async(&held.zeros::<u8>(1).unwrap()).unwrap().then(drop).unwrap();
            again(stream, done);
            assert_eq!(rounds.iter().take(5).count(), 5);
            std::mem::forget(held);
        })
        .is_clean();
    }
}

fn an_exit_handler_may_drop_everything_after_the_drivers_own(case: Case) {
    static GLOBAL: Mutex<Option<(strex::Stream, Box<dyn Send>)>> = Mutex::new(None);
    extern "C" fn late() {
        let (stream, rest) = GLOBAL.lock().unwrap().take().unwrap();
        assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::ProcessGone);
        drop((rest, stream));
        println!("dropped");
    }
    let ended = case.child(|| {
        // SAFETY: the handler is a function of this program.
        unsafe { libc::atexit(late) };
        *GLOBAL.lock().unwrap() = Some(busy_device(&Raw::open(&case)));
    });
    assert_has(&ended.is_clean().stdout, &["dropped"]);
}

fn a_release_from_a_driver_that_has_shut_down_is_harmless(mut case: Case) {
    let frees = case.pick("cuMemFree_v2=4,cuMemFreeHost=4", "hipFree=4,hipHostFree=4");
    case.env("STANDIN_FAIL", frees).logged();
    case.child(|| {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let device =
            strex::init(Options::new().memory_kind(MemoryKind::Regions)).unwrap().open(0).unwrap();
        drop(device.stream().upload(&[0u8; 100]).unwrap());
        device.trim().unwrap();
    })
    .succeeds();
    assert_eq!(case.calls().iter().filter(|call| call.ends_with("-> 4")).count(), 2);
}

fn a_forked_child_gets_errors_and_its_drops_do_nothing(case: Case) {
    case.child(|| {
        let raw = Raw::open(&case);
        let mut everything = Some(busy_device(&raw));
        let status = forked(|| {
            let (stream, rest) = everything.take().unwrap();
            let errors = [
                stream.alloc::<u8>(1).err(),
                stream.upload(&[1]).err(),
                stream.synchronize().err(),
                stream.then(drop).err(),
                stream.device().new_stream().err(),
                stream.device().compile(SAXPY).err(),
                stream.device().trim().err(),
                strex::open(0).err(),
            ];
            for error in errors.map(Option::unwrap) {
                assert_eq!(error.kind(), ErrorKind::ProcessGone);
                assert_has(error, &["after fork"]);
            }
            drop((rest, stream));
        });
        assert!(status.success(), "{status}");

        let (stream, _rest) = everything.unwrap();
        raw.release(&stream);
        stream.synchronize().unwrap();
    })
    .is_clean();
}

fn counting_devices_is_enough_to_spoil_a_forked_child(case: Case) {
    case.child(|| {
        assert_eq!(strex::runtime().unwrap().devices().len(), 1);
        let status = forked(|| assert_has(strex::open(0).unwrap_err(), &["after fork"]));
        assert!(status.success(), "{status}");
    })
    .is_clean();
}
