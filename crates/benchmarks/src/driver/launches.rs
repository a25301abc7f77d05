//! The host's time to launch a kernel with three buffers, and the time to replay a graph of them.
//!
//! A batch is short enough to fit the driver's queue, and waiting for it is not timed. So the figure
//! is the host's cost, and not the card's rate.

use anyhow::Result;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::Ptx;
use strex::{Device, ErrorKind, Grid, Module, Options};

use super::Bench;
use super::raw::checked;
use crate::table::{Table, Target};
use crate::timing::{Contestant, time};

const BATCH: usize = 128;
const LEN: u32 = 32;
const GRID: Grid = Grid::new([1; 3], [LEN, 1, 1]);

/// How launches use two streams and four buffers. The first buffer is an input of every launch.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    OneStream,
    /// The streams take turns, and share only what they read. Nothing needs to wait.
    SharedInputs,
    /// The streams take turns, and each launch reads the result of the last.
    Chained,
}

impl Pattern {
    /// A launch's stream, its second input and its output.
    #[inline]
    fn step(self, launch: usize) -> (usize, [usize; 2]) {
        let turn = launch % 2;
        match self {
            Self::OneStream => (0, [1, 2]),
            Self::SharedInputs => (turn, [1, 2 + turn]),
            Self::Chained => (turn, [3 - turn, 2 + turn]),
        }
    }
}

/// `synchronizes` is whether the wait at the end of a batch is timed too.
fn with_strex<'a>(
    (device, module): (&'a Device, &Module),
    pattern: Pattern,
    synchronizes: bool,
) -> Result<Contestant<'a>> {
    let add = module.kernel("add")?;
    let streams = [device.new_stream()?, device.new_stream()?];
    let zeros = || streams[0].zeros::<f32>(LEN as usize);
    let buffers = [zeros()?, zeros()?, zeros()?, zeros()?];
    Ok(Box::new(move || {
        let elapsed = time(|| {
            for launch in 0..BATCH {
                let (stream, [input, output]) = pattern.step(launch);
                let arguments = (&buffers[0], &buffers[input], buffers[output].shared_mut(), LEN);
                // SAFETY: the arguments are the kernel's, and each buffer has `LEN` elements.
                unsafe { streams[stream].launch(&add, GRID, arguments) }?;
            }
            Ok(if synchronizes { device.synchronize() } else { Ok(()) }?)
        })?;
        device.synchronize()?;
        Ok(elapsed)
    }))
}

/// Chained launches get the least that orders them: one record and one wait each.
fn with_raw_calls(bench: &Bench, pattern: Pattern) -> Result<Contestant<'_>> {
    let (raw, add) = (&bench.raw, bench.raw.function(c"add")?);
    let zeros = || raw.zeros(LEN as usize * size_of::<f32>());
    let buffers = [zeros()?, zeros()?, zeros()?, zeros()?];
    let events = raw.events(BATCH)?;
    Ok(Box::new(move || {
        let elapsed = time(|| {
            for (launch, &event) in events.iter().enumerate() {
                let (stream, [input, output]) = pattern.step(launch);
                let arguments = ([buffers[0], buffers[input], buffers[output]], LEN);
                // SAFETY: the arguments are the kernel's, and the events order what conflicts. The
                // last batch's events are complete.
                unsafe {
                    raw.launch(add, LEN, raw.streams[stream], arguments)?;
                    if pattern == Pattern::Chained {
                        checked(raw.calls.record(event, raw.streams[stream]))?;
                        checked(raw.calls.wait(raw.streams[1 - stream], event, 0))?;
                    }
                }
            }
            Ok(())
        })?;
        raw.synchronize()?;
        Ok(elapsed)
    }))
}

/// Without tracking, chained launches are ordered by hand, as the raw ones are.
fn with_cudarc(bench: &Bench, pattern: Pattern, tracking: bool) -> Result<Contestant<'static>> {
    let context = CudaContext::new(bench.device.ordinal())?;
    if !tracking {
        // SAFETY: the work below is ordered by hand, and complete before its buffers are dropped.
        unsafe { context.disable_event_tracking() };
    }
    let mut image = bench.image.clone();
    // PTX ends in a NUL.
    image.push(0);
    let add = context.load_module(Ptx::from_binary(image))?.load_function("add")?;
    let streams = [context.new_stream()?, context.new_stream()?];
    let zeros = || streams[0].alloc_zeros::<f32>(LEN as usize);
    let mut buffers = [zeros()?, zeros()?, zeros()?, zeros()?];
    let events = (0..BATCH).map(|_| context.new_event(None)).collect::<Result<Vec<_>, _>>()?;
    streams[0].synchronize()?;
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN, 1, 1), shared_mem_bytes: 0 };
    Ok(Box::new(move || {
        let elapsed = time(|| {
            for (launch, event) in events.iter().enumerate() {
                let (stream, [input, output]) = pattern.step(launch);
                let [first, input, output] = buffers.get_disjoint_mut([0, input, output])?;
                let mut builder = streams[stream].launch_builder(&add);
                builder.arg(&*first).arg(&*input).arg(output).arg(&LEN);
                // SAFETY: the arguments are the kernel's, and each buffer has `LEN` elements.
                unsafe { builder.launch(grid) }?;
                if pattern == Pattern::Chained && !tracking {
                    event.record(&streams[stream])?;
                    streams[1 - stream].wait(event)?;
                }
            }
            Ok(())
        })?;
        streams.iter().try_for_each(|stream| stream.synchronize())?;
        Ok(elapsed)
    }))
}

/// Why cudarc cannot run here, if so. It has its own search, and panics if that finds nothing.
fn cudarc_obstacle(bench: &Bench) -> Option<&'static str> {
    type Init = unsafe extern "C" fn(u32) -> i32;
    if bench.device.platform_name() != "cuda" {
        return Some("it runs only on CUDA");
    }
    // SAFETY: this loads only the CUDA driver, and calls no symbol.
    let same = unsafe {
        let ours = bench.raw.library.symbol::<Init>("cuInit").ok().map(|init| init as usize);
        sys::is_culib_present()
            && sys::culib().get::<Init>(b"cuInit\0").ok().map(|init| *init as usize) == ours
    };
    (!same).then_some("it does not find the driver that strex uses")
}

/// `against_raw` is the target on one stream.
pub(super) fn compare(table: &mut Table, bench: &Bench, against_raw: Target) -> Result<()> {
    const PEERS: [&str; 3] = ["raw calls", "cudarc, tracking off", "cudarc, tracking on"];
    let obstacle = cudarc_obstacle(bench).inspect(|why| table.skip("cudarc", why));
    let on_one = [against_raw, Target::None, Target::None];
    let on_two = [Target::None, Target::None, Target::Ahead];
    for (measure, pattern, targets) in [
        ("Launch, one stream", Pattern::OneStream, on_one),
        ("Launch, two streams that share inputs", Pattern::SharedInputs, on_two),
        ("Launch, two streams in a chain", Pattern::Chained, on_two),
    ] {
        let mut contestants = vec![
            with_strex((&bench.device, &bench.module), pattern, false)?,
            with_raw_calls(bench, pattern)?,
        ];
        if obstacle.is_none() {
            contestants.push(with_cudarc(bench, pattern, false)?);
            contestants.push(with_cudarc(bench, pattern, true)?);
        }
        let times = bench.budget.race(BATCH, &mut contestants)?;
        for ((&time, peer), target) in times[1..].iter().zip(PEERS).zip(targets) {
            table.compare(measure, times[0], (peer, time), target);
        }
    }
    Ok(())
}

/// What a profile adds. A batch is timed to its completion, since the profile is written then.
pub(super) fn profile(table: &mut Table, bench: &Bench, target: Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let options = Options::new().profile(folder.path().join("profile.json"));
    let platform = strex::registry().platform(bench.device.platform_name())?;
    let profiled = Device::open_with(platform, 0, options)?;
    // SAFETY: the compiler of this card made the image.
    let module = unsafe { profiled.load(&bench.image) }?;
    for (measure, pattern) in [
        ("Launch with a profile, one stream", Pattern::OneStream),
        ("Launch with a profile, two streams in a chain", Pattern::Chained),
    ] {
        let on = with_strex((&profiled, &module), pattern, true)?;
        let off = with_strex((&bench.device, &bench.module), pattern, true)?;
        let times = bench.budget.race(BATCH, &mut [on, off])?;
        table.compare(measure, times[0], ("strex with none", times[1]), target);
    }
    Ok(())
}

/// Replays are timed to their completion.
pub(super) fn graph(table: &mut Table, bench: &Bench) -> Result<()> {
    const NODES: usize = 32;
    const REPLAYS: usize = 64;
    let (stream, add) = (bench.device.new_stream()?, bench.module.kernel("add")?);
    let zeros = || stream.zeros::<f32>(LEN as usize);
    let (a, b, mut sum) = (zeros()?, zeros()?, zeros()?);
    // SAFETY: the arguments are the kernel's, and each buffer has `LEN` elements.
    let mut launch = |_| unsafe { stream.launch(&add, GRID, (&a, &b, &mut sum, LEN)) };
    let raw = &bench.raw;
    let (graph, graphs) =
        match (stream.capture(|| (0..NODES).try_for_each(&mut launch)), &raw.graphs) {
            (Ok((graph, ())), Some(graphs)) => (graph, graphs),
            (Err(error), _) if error.kind() != ErrorKind::Unsupported => return Err(error.into()),
            _ => {
                table.skip("graph replay", "the driver cannot capture");
                return Ok(());
            }
        };
    let ours = || {
        time(|| {
            (0..REPLAYS).try_for_each(|_| stream.replay(&graph))?;
            Ok(stream.synchronize()?)
        })
    };

    let (add, zeros) = (raw.function(c"add")?, || raw.zeros(LEN as usize * size_of::<f32>()));
    let arguments = ([zeros()?, zeros()?, zeros()?], LEN);
    // SAFETY: as above.
    let launch = |_| unsafe { raw.launch(add, LEN, raw.streams[0], arguments) };
    let ready = raw.capture(graphs, || (0..NODES).try_for_each(launch))?;
    let theirs = || {
        time(|| {
            // SAFETY: `raw` keeps the graph and its memory.
            let replay = |_| unsafe { graphs.launch(ready, raw.streams[0]) };
            checked((0..REPLAYS).try_for_each(replay))?;
            raw.synchronize()
        })
    };
    let times = bench.budget.race(REPLAYS, &mut [Box::new(ours), Box::new(theirs)])?;
    let measure = format!("Replay of a graph of {NODES} kernels");
    table.compare(&measure, times[0], ("raw calls", times[1]), Target::Ratio(1.05));
    Ok(())
}
