//! What is particular to this runtime. Each test runs in a process of its own, on the simulator, where a
//! race between streams loses the device.

use std::process::Command;

use cubecl_common::bytes::Bytes;
use cubecl_core as cubecl;
use cubecl_core::prelude::*;
use cubecl_environment::future::block_on;
use cubecl_server::client::Client;
use cubecl_server::memory_management::MemoryScope;
use cubecl_server::runtime::Runtime;
use cubecl_server::server::{Handle, IoError, ServerError};
use strex_cubecl::{StrexDevice, StrexRuntime, StrexServer};

const MIB: usize = 1 << 20;

#[cube(launch)]
fn add(x: &[u32], y: &mut [u32], amount: u32) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] = x[ABSOLUTE_POS] + amount;
    }
}

/// Queues `y[..4] = x[..4] + amount`.
fn add_into(client: &Client, x: &Handle, y: &Handle, amount: u32) {
    // SAFETY: every handle here has at least four elements.
    let [x, y] = [x, y].map(|handle| unsafe { BufferArg::from_raw_parts(handle.clone(), 4) });
    add::launch(client, CubeCount::new_single(), CubeDim::new_1d(4), x, y, amount);
}

fn next(client: &Client, x: &Handle, bytes: usize) -> Handle {
    let y = client.empty(bytes);
    add_into(client, x, &y, 1);
    y
}

fn first(client: &Client, x: &Handle) -> Result<u32, ServerError> {
    let head = x.clone().offset_end(x.size_in_used() - 4);
    client.read_one(head).map(|bytes| u32::from_bytes(&bytes)[0])
}

fn fives(client: &Client) -> Handle {
    client.create_from_slice(u32::as_bytes(&[5; 4]))
}

/// Runs the calling test again in a child with these settings, where it gives the client.
fn in_child(settings: &[(&str, &str)]) -> Option<Client> {
    if std::env::var_os("IN_CHILD").is_some() {
        return Some(StrexRuntime::client(&StrexDevice::default()));
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    child.envs([("IN_CHILD", "1"), ("STREX_PLATFORM", "sim"), ("STREX_SIM_SCHEDULE", "late")]);
    let output = child.envs(settings.iter().copied()).output().unwrap();
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{out}{errors}");
    None
}

fn stats() -> strex::MemoryStats {
    strex::open(0).unwrap().memory_stats()
}

#[test]
fn threads_order_themselves_by_the_handles_that_they_share() {
    let Some(client) = in_child(&[]) else { return };
    let (x, y) = (fives(&client), fives(&client));
    for _ in 0..6 {
        std::thread::scope(|scope| drop(scope.spawn(|| add_into(&client, &x, &y, 1))));
        std::thread::scope(|scope| drop(scope.spawn(|| add_into(&client, &y, &x, 2))));
    }
    assert_eq!(first(&client, &x).unwrap(), 23);
}

#[test]
fn a_launch_with_new_scalars_allocates_and_uploads_nothing() {
    let Some(client) = in_child(&[]) else { return };
    let (x, y) = (fives(&client), fives(&client));
    block_on(client.sync()).unwrap();
    let counts = || (stats().allocations, strex::open(0).unwrap().pinned_stats().allocations);
    let before = counts();
    (0..50).for_each(|amount| add_into(&client, &x, &y, amount));
    block_on(client.sync()).unwrap();
    assert_eq!((counts(), first(&client, &y).unwrap()), (before, 54));
}

#[test]
fn threads_that_take_turns_share_one_pool() {
    let Some(client) = in_child(&[]) else { return };
    let turn = || {
        let last = (0..10).fold(fives(&client), |x, _| next(&client, &x, 100 * MIB));
        assert_eq!(first(&client, &last).unwrap(), 15);
    };
    let reserved = [(); 4].map(|()| {
        std::thread::scope(|scope| drop(scope.spawn(turn)));
        stats().peak_reserved_bytes as usize
    });
    assert!(reserved[0] < 210 * MIB && reserved[3] == reserved[0], "{reserved:?}");
    assert_eq!(
        client.memory_report(MemoryScope::Device).usage().bytes_reserved,
        stats().reserved_bytes
    );
    client.memory_cleanup().unwrap();
    assert_eq!(stats().reserved_bytes, 0);
}

#[test]
fn every_dropped_handle_is_found_before_memory_runs_out() {
    let Some(client) = in_child(&[("STREX_MEMORY_CAP", "8MiB")]) else { return };
    let old = client.empty(4 * MIB);
    let small = Vec::from_iter((0..16 * 1024).map(|_| client.empty(256)));
    let error = client.read_one(client.empty(256)).unwrap_err();
    let ServerError::Several { errors, .. } = &error else { panic!("{error}") };
    let [ServerError::Unwritten { root, .. }] = &errors[..] else { panic!("{error}") };
    let ServerError::Several { errors, .. } = &**root else { panic!("{error}") };
    assert!(
        matches!(errors[0], ServerError::Io(IoError::OutOfMemory { size: 256, .. })),
        "{error}"
    );
    assert!(
        error.to_string().contains("raise the limit") && !error.is_device_poisoned(),
        "{error}"
    );
    drop(old);
    assert_eq!(first(&client, &fives(&client)).unwrap(), 5);
    drop(small);
}

#[test]
fn an_old_handle_is_found_without_any_shortage() {
    let Some(client) = in_child(&[]) else { return };
    let (old, _kept) =
        (client.empty(64 * MIB), Vec::from_iter((0..1000).map(|_| client.empty(256))));
    block_on(client.sync()).unwrap();
    drop(old);
    (0..70).for_each(|_| drop(client.empty(256)));
    client.flush().unwrap();
    assert!(stats().in_use_bytes < MIB as u64);
}

#[test]
fn a_graph_replays_on_new_input_and_its_temporaries_share_memory() {
    let Some(client) = in_child(&[]) else { return };
    let (x, seven) = (fives(&client), client.create_from_slice(u32::as_bytes(&[7; 4])));
    client.graph_prepare().unwrap();
    client.start_capture().unwrap();
    let result = next(&client, &(0..20).fold(x.clone(), |x, _| next(&client, &x, 10 * MIB)), 16);
    assert!(first(&client, &result).unwrap_err().to_string().contains("recording"));
    let meanwhile = || first(&client, &next(&client, &x, 16)).unwrap();
    assert_eq!(std::thread::scope(|scope| scope.spawn(meanwhile).join().unwrap()), 6);
    let graph = client.stop_capture().unwrap();
    assert!(stats().in_use_bytes < 21 * MIB as u64);
    // SAFETY: the graph's handles are alive, and its kernels are checked.
    let replay = || unsafe { graph.replay() }.and_then(|()| first(&client, &result)).unwrap();
    assert_eq!(replay(), 26);
    add_into(&client, &seven, &x, 0);
    assert_eq!(replay(), 28);
}

#[test]
fn a_failure_in_a_recording_gives_no_graph_and_reaches_its_outputs() {
    let Some(client) = in_child(&[("STREX_MEMORY_CAP", "8MiB")]) else { return };
    let x = fives(&client);
    assert!(client.start_capture().is_err() && client.stop_capture().is_err());
    client.graph_prepare().unwrap();
    client.start_capture().unwrap();
    let result = next(&client, &next(&client, &x, 100 * MIB), 16);
    assert!(client.stop_capture().is_err());
    assert!(first(&client, &result).unwrap_err().to_string().contains("out of device memory"));
    assert_eq!(first(&client, &next(&client, &x, 16)).unwrap(), 6);
}

#[test]
fn data_moves_between_devices() {
    let Some(mut client) = in_child(&[("STREX_SIM_DEVICES", "h100, mi300x")]) else { return };
    assert_eq!(StrexRuntime::enumerate_all_devices().len(), 2);
    let other = StrexRuntime::client(&StrexDevice { index: 1 });
    let moved = client.to_client(next(&client, &fives(&client), 16), &other, u32::cube_type());
    assert_eq!(first(&other, &next(&other, &moved, 16)).unwrap(), 7);
    assert_eq!([&client, &other].map(|of| of.properties().hardware.plane_size_max), [32, 64]);
    assert!(
        client.properties().features.matmul.cmma.is_empty(),
        "the simulator has no tensor cores"
    );
}

#[test]
fn a_device_that_does_not_open_gives_the_cause_at_the_first_read() {
    let Some(client) = in_child(&[("STREX_PLATFORM", "abacus")]) else { return };
    let error = first(&client, &next(&client, &fives(&client), 16)).unwrap_err();
    assert!(error.to_string().contains("abacus"), "{error}");
    assert!(block_on(client.sync()).is_err());
}

#[test]
fn strex_can_work_on_a_handles_bytes() {
    let Some(client) = in_child(&[]) else { return };
    let x = next(&client, &fives(&client), 16);
    let held = client.get_resource::<StrexServer>(x.clone().offset_start(4)).unwrap();
    let stream = held.resource().stream().device().new_stream().unwrap();
    stream.fill(held.resource().view_mut().unwrap(), 0).unwrap();
    assert_eq!(u32::from_bytes(&client.read_one(x).unwrap()), [6, 0, 0, 0]);
}

#[test]
fn a_failed_input_fails_a_replay_until_all_of_it_is_written() {
    let Some(client) = in_child(&[]) else { return };
    let x = fives(&client);
    client.graph_prepare().unwrap();
    client.start_capture().unwrap();
    let result = next(&client, &x, 16);
    let graph = client.stop_capture().unwrap();
    // SAFETY: the graph's handles are alive, and its kernel is checked.
    let replay = || unsafe { graph.replay() }.and_then(|()| first(&client, &result));
    let write = |count| client.write(&x, Bytes::from_elems(vec![7u32; count]));
    write(5);
    assert!(replay().unwrap_err().to_string().contains("not fit"));
    write(1);
    assert!(replay().is_err());
    write(4);
    assert_eq!(replay().unwrap(), 8);
}

#[test]
fn bytes_that_are_still_on_a_device_are_refused() {
    let Some(client) = in_child(&[]) else { return };
    let lazy = client.read_lazy(fives(&client).copy_descriptor([4].into(), [1].into(), 4));
    let error = first(&client, &client.create(lazy)).unwrap_err();
    assert!(error.to_string().contains("still on a device"), "{error}");
}

#[test]
fn a_sync_finds_every_dropped_handle() {
    let Some(client) = in_child(&[]) else { return };
    let old = Vec::from_iter((0..1000).map(|_| client.empty(256)));
    block_on(client.sync()).unwrap();
    drop(old);
    block_on(client.sync()).unwrap();
    assert_eq!(stats().in_use_bytes, 0);
}
