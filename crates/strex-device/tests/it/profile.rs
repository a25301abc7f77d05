//! The profile: its slices against the simulator's times, and its arrows against the simulator's log.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use strex_device::{Device, ErrorKind, Grid, Options, Result};
use strex_sim::{Call, Card, Schedule, Sim};

use crate::arrows::*;
use crate::process::in_own_process;
use crate::support::*;

struct Profile {
    folder: tempfile::TempDir,
}

impl Profile {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("job.json")
    }

    fn options(&self) -> Options {
        Options::new().profile(self.path())
    }

    fn events(&self) -> Vec<Value> {
        read(&self.path())
    }
}

#[test]
fn each_kind_of_work_has_its_name_label_size_and_virtual_time() -> Result<()> {
    let profile = Profile::new();
    let rig = rig_with(profile.options());
    rig.sim.set_kernel_time("mix", Duration::from_micros(250));
    let stream = rig.device.stream();
    let x = rig.device.with_label("input", || stream.upload(&[1u32; 256]))?;
    let mut y = stream.zeros::<u32>(256)?;
    rig.device.with_label("layer 1", || rig.mix.run(&stream, &mut y, &x))?;
    stream.copy(&mut y, &x)?;
    let (graph, ()) = stream.capture(|| rig.mix.run(&stream, &mut y, &x))?;
    stream.replay(&graph)?;
    stream.raw((&x,), |_, _| ())?;
    stream.download(&y)?;

    let events = profile.events();
    let work = Vec::from_iter(events.iter().filter(is_work));
    let facts = |e: &&Value| json!([e["cat"], e["name"], e["args"]["label"], e["args"]["bytes"]]);
    let wanted = json!([
        ["copy", "upload", "input", 1024],
        ["fill", "fill", null, 1024],
        ["kernel", "mix", "layer 1", 2048],
        ["copy", "copy", null, 1024],
        ["replay", "replay", null, 2048],
        ["raw", "raw scope", null, 1024],
        ["copy", "download", null, 1024],
    ]);
    assert_eq!(Value::from_iter(work.iter().map(facts)), wanted);
    assert_eq!(
        (&work[2]["dur"], &work[2]["args"]["threads"]),
        (&json!(250.0), &json!([256, 1, 1]))
    );
    // An empty raw scope is given one nanosecond.
    assert!(time(work[6]).end.abs_diff(rig.sim.now().as_nanos() as u64) <= 1);
    let blocked = slices(&events, "blocked");
    assert_eq!(blocked.len(), 1);
    assert_eq!(blocked[0]["name"], "waiting for a download");
    assert_eq!(time(blocked[0]), 0..rig.sim.now().as_nanos() as u64);
    rig.finish();
    Ok(())
}

#[test]
fn a_wait_names_its_buffer_and_the_work_that_it_was_for() -> Result<()> {
    let profile = Profile::new();
    let rig = rig_with(profile.options());
    let (first, second) = rig.streams();
    let named = |label| rig.device.with_label(label, || first.alloc::<u32>(256));
    let (idle, mut needed, mut other) = (named("idle")?, named("needed")?, named("other")?);
    rig.mix.run(&first, &mut needed, &idle)?;
    first.fill(&mut other, 1)?;
    let mut result = second.alloc::<u32>(256)?;
    rig.mix.run(&second, &mut result, &needed)?;
    second.synchronize()?;

    let events = profile.events();
    // No event was recorded behind the kernel, so the wait is also for the fill.
    let wait = json!({ "cause": "needed (1 KiB)", "work": "fill", "stream": 0, "late": true });
    assert_eq!(slices(&events, "kernel")[1]["args"]["waits"], json!([wait]));
    let stall = slices(&events, "wait")[0];
    assert_eq!((&stall["name"], &stall["args"]), (&json!("wait for needed (1 KiB)"), &wait));
    assert_eq!(time(stall), 0..time(slices(&events, "fill")[0]).end);
    assert_eq!(arrows(&events), logged_waits(&rig.sim));
    rig.finish();
    Ok(())
}

#[test]
fn a_wait_for_foreign_work_has_no_arrow_and_is_blamed_only_for_its_own_time() -> Result<()> {
    for (foreign_bytes, blamed) in [(64 * MIB, "foreign"), (4, "own")] {
        let profile = Profile::new();
        let rig = rig_with(profile.options());
        let (main, side) = rig.streams();
        let executor = rig.sim.platform().open(0)?;
        let owner = rig.device.new_stream()?;
        // SAFETY: `owner` keeps the stream alive.
        let adopted = unsafe { rig.device.adopt_stream(owner.handle()) }?;
        let named = |label, len| rig.device.with_label(label, || main.alloc::<u32>(len));
        let (mut foreign, mut own) = (named("foreign", 16 << 20)?, named("own", 1)?);
        adopted.fill(&mut foreign.view_mut(..1)?, 0)?;
        // SAFETY: the range is the buffer's, and the work is declared below.
        unsafe { executor.fill(owner.handle(), foreign.address(), &[1], foreign_bytes) }?;
        adopted.record_use(&foreign)?;
        rig.mix.run(&side, own.shared_mut(), &own)?;
        rig.mix.run(&main, &mut own, &foreign)?;
        main.synchronize()?;

        let events = profile.events();
        let stalls = slices(&events, "wait");
        assert_eq!((stalls.len(), arrows(&events).len()), (1, 1));
        assert!(stalls[0]["args"]["cause"].as_str().unwrap().starts_with(blamed), "{stalls:?}");
        assert_eq!(stalls[0]["args"]["work"].is_null(), blamed == "foreign");
    }
    Ok(())
}

/// Random work on three streams of each of two cards.
fn random_job(seed: u64, options: Options) -> Result<Sim> {
    let sim = Sim::builder().card(Card::h100()).card(Card::h100()).seed(seed).build();
    let (mut random, mut cards) = (fastrand::Rng::with_seed(seed), Vec::new());
    for ordinal in 0..2 {
        let device = Device::open_with(sim.platform(), ordinal, options.clone())?;
        let streams = vec![device.stream(), device.new_stream()?, device.new_stream()?];
        let buffers = (0..4).map(|_| streams[0].zeros::<u32>(64)).collect::<Result<Vec<_>>>()?;
        cards.push((Mix::new(&device)?, streams, buffers));
    }
    for _ in 0..400 {
        let card = random.usize(..2);
        let (mix, streams, buffers) = &cards[card];
        let (stream, to) = (&streams[random.usize(..3)], random.usize(..4));
        let (y, x) = (buffers[to].shared_mut(), &buffers[(to + random.usize(1..4)) % 4]);
        match random.u8(..20) {
            0 => drop(stream.download(x)?),
            1 => drop(stream.mark()?),
            2 | 3 => stream.upload_into(y, &[7; 64])?,
            4 | 5 => stream.copy(y, &cards[1 - card].2[to])?,
            6..10 => mix.run(stream, y.view_mut(..32)?, x.view(32..)?)?,
            _ => mix.run(stream, y, x)?,
        }
    }
    drop(cards);
    sim.assert_clean();
    assert!(sim.resources().is_empty());
    Ok(sim)
}

#[test]
fn the_arrows_of_random_jobs_are_the_waits_in_the_drivers_log() -> Result<()> {
    for seed in 0..8 {
        let profile = Profile::new();
        let waits = logged_waits(&random_job(seed, profile.options())?);
        assert!(waits.len() > 100);
        assert_eq!(arrows(&profile.events()), waits, "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_wait_for_work_that_was_written_long_ago_still_has_its_arrow() -> Result<()> {
    let profile = Profile::new();
    let sim =
        Sim::builder().card(Card::h100()).schedule(Schedule::Eager).log_capacity(1 << 20).build();
    let device = Device::open_with(sim.platform(), 0, profile.options())?;
    let (first, second) = (device.stream(), device.new_stream()?);
    let (mut busy, mut result) = (first.alloc::<u32>(1)?, second.alloc::<u32>(1)?);
    let old = first.upload(&[1u32])?;
    (0..5000).try_for_each(|_| first.fill(&mut busy, 1))?;
    // Events are reused, so a long run holds few.
    assert!(sim.resources().events < 200, "{:?}", sim.resources());
    second.copy(&mut result, &old)?;
    device.synchronize()?;
    let waits = logged_waits(&sim);
    assert_eq!((waits.len(), waits[0].0.1), (1, 0));
    assert_eq!(arrows(&profile.events()), waits);
    Ok(())
}

#[test]
fn a_simulated_copy_does_not_include_the_time_until_the_host_could_queue_it() -> Result<()> {
    let profile = Profile::new();
    let sim = Sim::builder().card(Card::h100()).schedule(Schedule::Eager).build();
    let device = Device::open_with(sim.platform(), 0, profile.options())?;
    let (first, second) = (device.stream(), device.new_stream()?);
    let mut buffer = first.alloc::<u32>(25)?;
    Mix::new(&device)?.run(&first, buffer.shared_mut(), &buffer)?;
    // One query that succeeds tells the host of the kernel's end, and leaves the host's clock at zero.
    assert!(first.mark()?.is_complete()?);
    second.upload_into(&mut buffer, &[1; 25])?;
    device.synchronize()?;
    assert_eq!(time(slices(&profile.events(), "copy")[0]), 10_000..10_002);
    Ok(())
}

#[test]
fn the_counters_keep_the_peak_and_the_last_figure() -> Result<()> {
    let profile = Profile::new();
    let rig = rig_with(profile.options());
    let stream = rig.device.stream();
    let kept = stream.zeros::<u8>(MIB as usize)?;
    drop(stream.zeros::<u8>(7 * MIB as usize)?);
    stream.synchronize()?;
    let stats = rig.device.memory_stats();
    drop(kept);
    rig.device.trim()?;
    let events = profile.events();
    let counters = Vec::from_iter(events.iter().filter(|e| e["ph"] == "C").map(|e| &e["args"]));
    let most = |key| counters.iter().filter_map(|values| values[key].as_u64()).max();
    assert_eq!(
        (most("in_use"), most("reserved")),
        (Some(8 * MIB), Some(stats.peak_reserved_bytes))
    );
    assert_eq!(**counters.last().unwrap(), json!({ "in_use": 0, "reserved": 0 }));
    Ok(())
}

#[test]
fn names_stay_text_and_are_cut() -> Result<()> {
    let profile = Profile::new();
    let rig = rig_with(profile.options());
    let hostile = "\"}],\n{\"ph\":\"X\"} \\ \0 </script> é";
    let long = "é".repeat(100_000);
    for label in [hostile, &long] {
        rig.device.with_label(label, || rig.device.stream().zeros::<u8>(1))?;
    }
    rig.finish();
    let events = profile.events();
    let labels = Vec::from_iter(slices(&events, "fill").iter().map(|fill| &fill["args"]["label"]));
    assert_eq!(labels, [hostile, &long[..2000]]);
    Ok(())
}

#[test]
fn a_failed_call_of_the_profiler_fails_nothing_else_and_leaks_nothing() -> Result<()> {
    for call in [Call::CreateEvent, Call::RecordEvent, Call::Elapsed] {
        for nth in 0..2 {
            let profile = Profile::new();
            let Rig { sim, device, mix } = rig_with(profile.options());
            sim.fail_nth(call, nth, ErrorKind::Driver);
            let buffer = device.stream().zeros::<u32>(4)?;
            assert_eq!(device.stream().download(&buffer)?, [0; 4]);
            assert_eq!(sim.injected(), [call]);
            let events = profile.events();
            assert!(events.iter().any(|event| event["args"]["untimed"].is_string()));
            assert_eq!(events.iter().filter(|event| event["args"]["bytes"] == 16).count(), 2);
            drop((buffer, mix, device));
            sim.assert_clean();
            assert!(sim.resources().is_empty());
        }
    }
    Ok(())
}

#[test]
fn the_work_that_a_fault_cut_off_is_named() -> Result<()> {
    let profile = Profile::new();
    let Rig { sim, device, mix } = rig_with(profile.options());
    let buffer = device.stream().zeros::<u32>(4)?;
    device.synchronize()?;
    sim.fault_on_kernel("mix");
    mix.run(&device.stream(), buffer.shared_mut(), &buffer)?;
    assert_eq!(device.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    drop((buffer, mix, device));
    let events = profile.events();
    let lost = Vec::from_iter(events.iter().filter(|event| event["ph"] == "i"));
    assert_eq!(
        (slices(&events, "fill").len(), lost.len(), &lost[0]["name"]),
        (1, 1, &json!("mix"))
    );
    Ok(())
}

#[test]
fn a_file_that_cannot_be_made_is_an_error_that_names_it() {
    let options = Options::new().profile(Profile::new().path());
    let error = Device::open_with(strex_host::platform().unwrap(), 0, options).unwrap_err();
    assert!(error.to_string().contains("cannot write a profile to /"), "{error}");
}

#[test]
fn threads_on_the_cpu_give_rows_in_which_nothing_overlaps() -> Result<()> {
    let profile = Profile::new();
    let device = Device::open_with(strex_host::platform()?, 0, profile.options())?;
    let (mix, shared) = (Mix::new(&device)?, device.stream().zeros::<u32>(64)?);
    let work = |own: bool| -> Result<()> {
        let stream = if own { device.new_stream()? } else { device.stream() };
        for _ in 0..200 {
            mix.run(&stream, &mut stream.alloc(64)?, &shared)?;
            mix.run(&stream, shared.shared_mut(), &shared)?;
        }
        stream.synchronize()
    };
    std::thread::scope(|scope| {
        let threads = [false, false, true, true].map(|own| scope.spawn(move || work(own)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    drop((mix, shared, device));
    let events = profile.events();
    assert_eq!(slices(&events, "kernel").len(), 1600);
    assert!(!arrows(&events).is_empty());
    Ok(())
}

/// The file of a test that runs in a process of its own. The parent removes it.
fn shared_path(name: &str) -> PathBuf {
    let is_child = std::env::var_os("STREX_TEST_CHILD").is_some();
    let parent = if is_child { std::os::unix::process::parent_id() } else { std::process::id() };
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{parent}.json"))
}

fn take(path: &Path) -> Vec<Value> {
    let events = read(path);
    std::fs::remove_file(path).unwrap();
    events
}

#[test]
fn work_that_nobody_waited_for_is_there_after_a_crash() {
    let path = shared_path("crash");
    in_own_process(|| {
        let device = Device::open_with(strex_host::platform()?, 0, Options::new().profile(&path))?;
        let _buffer = device.stream().zeros::<u8>(1)?;
        eventually("it is written", || std::fs::read_to_string(&path).unwrap().contains("fill"));
        // SAFETY: it ends the process, with no exit handler.
        unsafe { libc::_exit(0) }
    });
    assert_eq!(slices(&take(&path), "fill").len(), 1);
}

#[test]
fn the_exit_writes_what_is_finished_and_names_what_is_not() {
    let path = shared_path("exit");
    in_own_process(|| {
        let device = Device::open_with(strex_host::platform()?, 0, Options::new().profile(&path))?;
        let (started, has_started) = std::sync::mpsc::channel();
        let forever = device.rust_kernel("forever", move |_, ()| {
            started.send(()).unwrap();
            std::thread::sleep(Duration::MAX);
        })?;
        let _buffer = device.stream().zeros::<u8>(1)?;
        // SAFETY: the kernel takes nothing and touches nothing.
        unsafe { device.stream().launch(&forever, Grid::linear(1), ())? };
        has_started.recv().unwrap();
        std::process::exit(0)
    });
    let events = take(&path);
    assert_eq!(slices(&events, "fill").len(), 1);
    let last = events.iter().find(|event| event["name"] == "forever").unwrap();
    assert_eq!(last["args"]["untimed"], "it had not finished");
}

#[test]
fn the_exit_does_not_wait_for_a_simulated_kernel() {
    let path = shared_path("stuck");
    in_own_process(|| {
        let device = rig_with(Options::new().profile(&path)).device;
        let exits = device.rust_kernel("exits", |_, ()| std::process::exit(0))?;
        // SAFETY: the kernel takes nothing and touches nothing.
        unsafe { device.stream().launch(&exits, Grid::linear(1), ())? };
        device.synchronize()
    });
    assert_eq!(take(&path)[0]["name"], "strex_profile");
}

#[test]
fn a_second_process_writes_a_file_of_its_own() {
    let path = shared_path("two");
    let open = || Device::open_with(strex_host::platform()?, 0, Options::new().profile(&path));
    let _first = open().unwrap();
    let child = in_own_process(|| {
        eprint!("{}", std::process::id());
        open()?.stream().zeros::<u8>(1).map(drop)
    });
    assert_eq!(slices(&take(&path.with_extension(format!("{child}.json"))), "fill").len(), 1);
    assert!(slices(&take(&path), "fill").is_empty());
}

#[test]
fn a_full_disk_ends_the_profile_and_leaves_it_whole() {
    let path = shared_path("full");
    in_own_process(|| {
        // SAFETY: the pointer is to a local, and the signal needs no handler.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 5000, rlim_max: 5000 });
        }
        let stream = rig_with(Options::new().profile(&path)).device.stream();
        (0..100).try_for_each(|_| stream.download(&stream.zeros::<u8>(1)?).map(drop))
    });
    assert!((1..100).contains(&slices(&take(&path), "fill").len()));
}
