//! A new buffer reuses the host's record of a dropped one. Nothing of the old buffer may show, and the
//! device must stay open for just as long as any buffer lives.

use std::sync::Barrier;

use strex_device::{Buffer, Result, Stream};
use strex_sim::Call;

use crate::support::*;

/// Buffers whose blocks were ready, so that their records are the reusable kind.
fn warm_buffers(stream: &Stream, count: usize) -> Result<Vec<Buffer<u32>>> {
    drop(stream.alloc::<u8>(MIB as usize)?);
    (0..count).map(|_| stream.zeros(64)).collect()
}

#[test]
fn the_device_closes_with_its_last_buffer_however_that_is_held() -> Result<()> {
    for last in 0..4 {
        let Rig { sim, device, mix } = rig();
        let stream = device.stream();
        let [plain, mut whole, mut captured, spare] = warm_buffers(&stream, 4)?.try_into().unwrap();
        let part = whole.split_off(32)?;
        let (graph, ()) = stream.capture(|| stream.fill(&mut captured, 1))?;
        let mut holders: Vec<Box<dyn Send>> =
            vec![Box::new(plain), Box::new(whole), Box::new(part), Box::new(graph)];
        drop((captured, spare, stream, mix, device));

        let last = holders.remove(last);
        drop(holders);
        assert!(!sim.resources().is_empty(), "the device closed under a buffer");
        drop(last);
        assert!(sim.resources().is_empty(), "{:?}", sim.resources());
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn threads_that_drop_the_last_buffers_together_close_the_device() -> Result<()> {
    for _ in 0..50 {
        let Rig { sim, device, mix } = rig();
        let buffers = warm_buffers(&device.stream(), 3)?;
        drop((mix, device));
        let start = &Barrier::new(buffers.len());
        std::thread::scope(|scope| {
            for buffer in buffers {
                scope.spawn(move || {
                    start.wait();
                    drop(buffer);
                });
            }
        });
        assert!(sim.resources().is_empty(), "{:?}", sim.resources());
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn a_new_buffer_does_not_wait_for_the_work_on_one_whose_memory_it_did_not_get() -> Result<()> {
    for used in [0..64, 0..32] {
        let rig = rig();
        let (a, b) = rig.streams();
        let mut old = warm_buffers(&a, 1)?.remove(0);
        rig.device.synchronize()?;
        b.fill(old.view_mut(used)?, 1)?;
        let address = old.address();
        drop(old);

        rig.sim.clear_calls();
        let new = a.zeros::<u32>(64)?;
        assert_ne!(new.address(), address);
        assert_eq!(rig.sim.count(Call::WaitEvent), 0);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_buffer_that_a_graph_holds_is_not_handed_out_again() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let mut captured = warm_buffers(&stream, 1)?.remove(0);
    let (graph, ()) = stream.capture(|| stream.fill(&mut captured, 7))?;
    drop(captured);
    let new = stream.zeros::<u32>(64)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&new)?, [0; 64]);
    drop((graph, new));
    assert_eq!(rig.device.memory_stats().in_use_bytes, 0);
    rig.finish();
    Ok(())
}
