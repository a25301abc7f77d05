//! Exit and fork. Each runs in a process of its own: this test binary, asked for one test.

use std::process::Command;
use std::sync::OnceLock;
use std::sync::mpsc::channel;
use std::time::Duration;

use strex_device::{Device, ErrorKind, Grid, Options, Result};
use strex_sim::Sim;

use crate::support::*;

/// Runs `body` in a new process, and gives what that printed.
pub(crate) fn in_own_process(body: impl FnOnce() -> Result<()>) -> String {
    if std::env::var_os("STREX_TEST_CHILD").is_some() {
        body().unwrap();
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child
        .args(["--exact", &test, "--nocapture"])
        .env("STREX_TEST_CHILD", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn exit_with_work_pending_is_clean_and_leaves_the_driver_alone() {
    static RIG: OnceLock<Rig> = OnceLock::new();
    /// Registered before strex starts, so it runs after strex's handler, as a driver's does.
    extern "C" fn driver_teardown() {
        let Rig { sim, device, .. } = RIG.get().unwrap();
        sim.clear_calls();
        let refused = device.stream().zeros::<u8>(1).unwrap_err().kind();
        std::thread::sleep(Duration::from_millis(20));
        eprint!("{refused:?} after {} calls", sim.total_calls());
    }
    let printed = in_own_process(|| {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(driver_teardown) };
        let rig = RIG.get_or_init(rig);
        let (held, busy) = rig.streams();
        rig.sim.hold(held.handle());
        held.zeros::<u8>(1)?;
        held.then(|_| eprint!("a callback ran"))?;
        fn again(stream: strex_device::Stream) {
            let next = stream.clone();
            stream.mark().and_then(|mark| mark.then(move |_| again(next))).ok();
        }
        again(busy);

        let host = Device::open_with(strex_host::platform()?, 0, Options::new())?;
        let forever = host.rust_kernel("forever", |_, ()| std::thread::sleep(Duration::MAX))?;
        // SAFETY: the kernel takes nothing and touches nothing.
        unsafe { host.stream().launch(&forever, Grid::linear(1), ())? };
        std::mem::forget((held, forever));
        Ok(())
    });
    assert_eq!(printed, "ProcessGone after 0 calls");
}

#[test]
fn a_forked_child_gets_errors_and_its_drops_call_nothing() {
    let printed = in_own_process(|| {
        let Rig { sim, device, mix } = rig();
        let stream = device.new_stream()?;
        stream.then(drop)?;
        stream.synchronize()?;
        let (x, pinned) = (stream.upload(&[1u32])?, device.alloc_pinned::<u8>(1)?);
        let (graph, ()) = stream.capture(|| stream.fill(x.shared_mut(), 2))?;
        let (mark, timestamp) = (stream.mark()?, stream.timestamp()?);
        sim.clear_calls();
        // SAFETY: the only other threads are idle, and the child ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let outcomes = [
                stream.alloc::<u8>(1).map(drop),
                stream.download(&x).map(drop),
                stream.replay(&graph),
                stream.then(drop),
                mark.wait(),
                pinned.read().map(drop),
                device.trim().map(drop),
                Device::open_with(Sim::builder().build().platform(), 0, Options::new()).map(drop),
            ];
            let refused = |outcome: &Result<()>| {
                outcome.as_ref().is_err_and(|error| {
                    error.kind() == ErrorKind::ProcessGone
                        && error.to_string().contains("after fork")
                })
            };
            drop((x, pinned, graph, mark, timestamp, mix, stream, device));
            eprint!(
                "{} refused, {} calls",
                outcomes.iter().filter(|outcome| refused(outcome)).count(),
                sim.total_calls()
            );
            // SAFETY: ending the process is always sound.
            unsafe { libc::_exit(0) };
        }
        let mut status = 1;
        // SAFETY: `status` is a place for the status.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, stream.download(&x)?), (0, vec![1]));
        Ok(())
    });
    assert_eq!(printed, "8 refused, 0 calls");
}

#[test]
fn the_exit_waits_for_a_running_callback_and_starts_no_other() {
    static RIG: OnceLock<Rig> = OnceLock::new();
    extern "C" fn driver_teardown() {
        eprint!("teardown");
        std::thread::sleep(Duration::from_millis(50));
    }
    let printed = in_own_process(|| {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(driver_teardown) };
        let stream = RIG.get_or_init(rig).device.stream();
        let ((started, running), (go, queued)) = (channel(), channel());
        let device = stream.device().clone();
        stream.then(move |_| {
            queued.recv().unwrap();
            started.send(()).unwrap();
            eventually("the exit begins", || device.memory_info().is_err());
            eprint!("callback, ");
        })?;
        stream.then(|_| eprint!("another callback, "))?;
        go.send(()).unwrap();
        running.recv().unwrap();
        Ok(())
    });
    assert_eq!(printed, "callback, teardown");
}
