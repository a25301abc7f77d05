//! Compiling and launching kernels.

use strex::{
    ByValue, ErrorKind, Grid, Indirect, KernelArgument, Null, Nullable, Pod, View, Zeroable,
};

use super::rig::{
    Check, Checked, LEN, Rig, SOURCE, ensure, equal, invalid, optional, ramp, refused, same, skip,
};

pub(super) const CHECKS: &[Check] = &[
    ("kernel/saxpy", saxpy),
    ("kernel/three-dimensions", three_dimensions),
    ("kernel/static-shared-memory", static_shared_memory),
    ("kernel/dynamic-shared-memory", dynamic_shared_memory),
    ("kernel/atomics", atomics),
    ("kernel/waves", waves),
    ("kernel/arguments", arguments),
    ("kernel/indirect-buffers", indirect_buffers),
    ("kernel/wrong-arguments", wrong_arguments),
    ("kernel/wrong-shapes-and-names", wrong_shapes_and_names),
    ("kernel/launch-bounds", launch_bounds),
    ("kernel/limits-and-occupancy", limits_and_occupancy),
    ("kernel/compile-options", compile_options),
    ("kernel/compile-errors", compile_errors),
    ("kernel/rust-function", rust_function),
];

const ONE: Grid = Grid::new([1, 1, 1], [1, 1, 1]);

fn saxpy(rig: &Rig) -> Checked {
    let (stream, n) = (&rig.stream, 10_007);
    let saxpy = optional(rig.device.compile(SOURCE))?.kernel("saxpy")?;
    let x = stream.upload(&(0..n).map(|i| i as f32).collect::<Vec<_>>())?;
    let mut y = stream.upload(&vec![1.0f32; n + 2])?;
    // SAFETY: the arguments match, and the kernel stays within the length that it is given.
    unsafe {
        stream.launch(&saxpy, Grid::linear(n), (2.0f32, &x, y.view_mut(1..=n)?, n))?;
        stream.launch(&saxpy, Grid::linear(0), (2.0f32, &x, &mut y, 0usize))?;
    }
    // strex must keep the module loaded until its launch is complete.
    drop(saxpy);
    let inner = (0..n).map(|i| 2.0 * i as f32 + 1.0);
    let wanted: Vec<f32> = [1.0].into_iter().chain(inner).chain([1.0]).collect();
    same("2x + 1", &stream.download(&y)?, &wanted)
}

fn three_dimensions(rig: &Rig) -> Checked {
    let (stream, kernel) = (&rig.stream, rig.kernel("coordinates")?);
    let grid = Grid::new([2, 3, 4], [7, 6, 5]);
    let mut wanted = vec![0u32];
    for side in [grid.threads, grid.blocks].concat().into_iter().rev() {
        wanted = wanted.iter().flat_map(|outer| (0..side).map(move |i| outer << 4 | i)).collect();
    }
    let mut out = stream.zeros::<u32>(wanted.len())?;
    // SAFETY: `out` has an element for each thread.
    unsafe { stream.launch(&kernel, grid, (&mut out,)) }?;
    same("the threads' coordinates", &stream.download(&out)?, &wanted)
}

fn static_shared_memory(rig: &Rig) -> Checked {
    let (stream, kernel, data) = (&rig.stream, rig.kernel("block_sums")?, ramp(1));
    let (x, mut sums) = (stream.upload(&data)?, stream.zeros::<u32>(LEN / 256)?);
    // SAFETY: `x` has an element for each thread, and `sums` one for each block of 256.
    unsafe { stream.launch(&kernel, Grid::linear(LEN), (&x, &mut sums)) }?;
    let wanted: Vec<u32> = data.chunks(256).map(|block| block.iter().sum()).collect();
    same("the blocks' sums", &stream.download(&sums)?, &wanted)
}

/// The second launch has the largest block and the most shared memory that the device claims.
fn dynamic_shared_memory(rig: &Rig) -> Checked {
    let (stream, kernel, info) = (&rig.stream, rig.kernel("reverse")?, rig.device.info());
    for (threads, n) in [(64, 100), (info.max_threads_per_block, info.max_shared_bytes / 4)] {
        let mut data: Vec<u32> = (0..2 * n).collect();
        let mut x = stream.upload(&data)?;
        let grid = Grid::new([2, 1, 1], [threads, 1, 1]).with_shared_bytes(4 * n);
        // SAFETY: each of the two blocks has `n` elements of `x`, and as many of shared memory.
        unsafe { stream.launch(&kernel, grid, (&mut x, n)) }?;
        data.chunks_mut(n as usize).for_each(<[u32]>::reverse);
        same(&format!("{} shared bytes, reversed", 4 * n), &stream.download(&x)?, &data)?;
    }
    Ok(())
}

fn atomics(rig: &Rig) -> Checked {
    let (stream, kernel, n) = (&rig.stream, rig.kernel("tally")?, 16_384u32);
    let mut counts = stream.zeros::<u32>(17)?;
    let (mut wide, mut real) = (stream.zeros::<u64>(1)?, stream.zeros::<f32>(1)?);
    let totals = (&mut counts, &mut wide, &mut real);
    // SAFETY: the buffers have the kernel's types and lengths, and it changes them atomically.
    unsafe { stream.launch(&kernel, Grid::linear(n as usize), totals) }?;
    same("the counts", &stream.download(&counts)?, &[vec![n / 16; 16], vec![n - 1]].concat())?;
    same("a 64-bit sum", &stream.download(&wide)?, &[u64::from(n * (n - 1) / 2) << 20])?;
    same("a sum of floats", &stream.download(&real)?, &[n as f32 / 2.0])
}

fn waves(rig: &Rig) -> Checked {
    let (stream, kernel) = (&rig.stream, rig.kernel("waves")?);
    let width = u64::from(rig.device.info().wave_width);
    let results = |i: u64| {
        let (lane, first) = (i % width, i / width * width);
        [
            width * 1000 + lane,
            first + width - 1,
            if lane >= 3 { i - 3 } else { i },
            if lane + 3 < width { i + 3 } else { i },
            i ^ (width / 2),
            (first..first + width).sum(),
            (0..width).step_by(3).map(|lane| 1 << lane).sum(),
            if (first..first + width).contains(&5) { 2 } else { 1 },
        ]
    };
    let wanted: Vec<[u64; 8]> = (0..2 * width).map(results).collect();
    let mut out = stream.zeros::<[u64; 8]>(wanted.len())?;
    // SAFETY: `out` has eight numbers for each thread, and both waves are full.
    unsafe { stream.launch(&kernel, Grid::new([1; 3], [2 * width as u32, 1, 1]), (&mut out,)) }?;
    same("lane, shuffles, sum, ballot and votes", &stream.download(&out)?, &wanted)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Mixed {
    real: f64,
    whole: i32,
    pair: [u16; 2],
    wide: i64,
}

// SAFETY: its fields are all numbers.
unsafe impl Zeroable for Mixed {}
// SAFETY: its fields are all numbers, with no padding.
unsafe impl Pod for Mixed {}

fn arguments(rig: &Rig) -> Checked {
    let (stream, echo) = (&rig.stream, rig.kernel("echo")?);
    let mixed = Mixed { real: 0.25, whole: -3, pair: [4, 5], wide: 1 << 40 };
    let wanted = |last| [200.0, 0.25, -3.0, 5.0, (1u64 << 40) as f64, -7.0, 1e300, 1.5, last];
    let (extra, mut out) = (stream.upload(&[9.0f64])?, stream.zeros::<f64>(9)?);
    // SAFETY: the arguments match, the kernel tests its pointer for null, and `out` has nine numbers.
    unsafe { stream.launch(&echo, ONE, (200u8, mixed, -7i16, 1e300f64, 1.5f32, Null, &mut out)) }?;
    same("a tuple with a null pointer", &stream.download(&out)?, &wanted(-1.0))?;
    let list: [&dyn KernelArgument; 7] =
        [&200u8, &mixed, &-7i16, &1e300f64, &1.5f32, &&extra, &out.shared_mut()];
    // SAFETY: as above, and `extra` has the one number that the kernel reads.
    unsafe { stream.launch(&echo, ONE, &list[..]) }?;
    same("a list made at run time", &stream.download(&out)?, &wanted(9.0))?;

    // The first byte leaves the struct unaligned.
    let fields: [&[u8]; 6] = [
        &[0],
        &mixed.real.to_le_bytes(),
        &mixed.whole.to_le_bytes(),
        &mixed.pair[0].to_le_bytes(),
        &mixed.pair[1].to_le_bytes(),
        &mixed.wide.to_le_bytes(),
    ];
    let bytes = fields.concat();
    for (view, last) in [(None, -1.0), (Some(View::from(&extra)), 9.0)] {
        let arguments =
            (200u8, ByValue(&bytes[1..]), -7i16, 1e300f64, 1.5f32, Nullable(view), &mut out);
        // SAFETY: as above, and the bytes are those of a `Mixed`.
        unsafe { stream.launch(&echo, ONE, arguments) }?;
        same("a struct as bytes, and an optional view", &stream.download(&out)?, &wanted(last))?;
    }
    Ok(())
}

fn indirect_buffers(rig: &Rig) -> Checked {
    let (stream, other) = (&rig.stream, rig.device.new_stream()?);
    let (gather, slow) = (rig.kernel("gather")?, rig.slow()?);
    let (a, b) = (other.upload(&ramp(10))?, other.upload(&ramp(20))?);
    let (table, mut out) = (stream.upload(&[a.address(), b.address()])?, stream.zeros::<u32>(2)?);
    slow.bump(&other, &b)?;
    let two = Grid::new([1, 1, 1], [2, 1, 1]);
    // SAFETY: the table has an address for each thread, of a buffer that is declared.
    unsafe { stream.launch(&gather, two, (&table, &mut out, Indirect(vec![&a, &b]))) }?;
    same("what the table points to", &stream.download(&out)?, &[10, 21])
}

fn wrong_arguments(rig: &Rig) -> Checked {
    let (stream, executor, slow) = (&rig.stream, rig.executor()?, rig.kernel("slow_increment")?);
    // SAFETY: this card's compiler made the image, and nothing is launched from it.
    let sizes = unsafe {
        let module = executor.load_module(rig.image()?)?;
        let function = executor.function(module, "echo");
        executor.unload_module(module)?;
        function?.parameter_sizes
    };
    let sizes = sizes.ok_or_else(|| skip("the driver does not tell a kernel's parameters"))?;
    same("the parameters' sizes", &sizes, &[1, 24, 2, 8, 4, 8, 8])?;
    let launch = |arguments: &[&dyn KernelArgument]| {
        // SAFETY: the grid has no block, so nothing runs even if the arguments are let through.
        unsafe { stream.launch(&slow, Grid::linear(0), arguments) }
    };
    launch(&[&Null, &Null, &0u32, &0u32, &0u32])?;
    invalid("too few arguments", launch(&[&Null, &Null, &0u32, &0u32]))?;
    invalid("too many arguments", launch(&[&Null, &Null, &0u32, &0u32, &0u32, &0u32]))?;
    invalid("too wide an argument", launch(&[&Null, &Null, &0u64, &0u32, &0u32]))
}

fn wrong_shapes_and_names(rig: &Rig) -> Checked {
    let (stream, saxpy, info) = (&rig.stream, rig.kernel("saxpy")?, rig.device.info());
    // SAFETY: with a length of zero the kernel touches no memory.
    let launch = |grid| unsafe { stream.launch(&saxpy, grid, (0f32, Null, Null, 0usize)) };
    invalid("too large a block", launch(Grid::new([1; 3], [info.max_threads_per_block, 2, 1])))?;
    let shared = info.max_shared_bytes.saturating_add(1);
    invalid("too much shared memory", launch(ONE.with_shared_bytes(shared)))?;
    let unknown = rig.device.compile(SOURCE)?.kernel("no_such_kernel");
    let error = refused("an unknown kernel", unknown, ErrorKind::NotFound)?;
    ensure(error.to_string().contains("no_such_kernel"), format_args!("no name in {error:?}"))?;
    Ok(launch(ONE)?)
}

const DEFINED: &str = "extern \"C\" __global__ void defined(int* out) {\n\n  *out = VALUE;\n}\n";

fn compile_options(rig: &Rig) -> Checked {
    let mut out = rig.stream.zeros::<i32>(1)?;
    for value in [6, 7] {
        let module = optional(rig.device.compile_with(DEFINED, &[&format!("-DVALUE={value}")]))?;
        // SAFETY: the kernel writes one `int`.
        unsafe { rig.stream.launch(&module.kernel("defined")?, ONE, (&mut out,)) }?;
        same("a macro from the options", &rig.stream.download(&out)?, &[value])?;
    }
    Ok(())
}

fn compile_errors(rig: &Rig) -> Checked {
    let compiled = match rig.device.compile(DEFINED) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return optional(Err(error)),
        compiled => compiled,
    };
    let log = refused("an undefined name", compiled, ErrorKind::Compile)?.to_string();
    let has_line = log.contains(":3:") || log.contains("(3)");
    ensure(has_line && log.contains("VALUE"), format_args!("no `VALUE` and line 3 in: {log}"))
}

fn rust_function(rig: &Rig) -> Checked {
    let count = |block: strex::ThreadBlock, (out, n): (*mut u32, usize)| {
        // SAFETY: `out` has `n` elements, and each is one block's.
        block.range(n).for_each(|i| unsafe { *out.add(i) = i as u32 });
    };
    let kernel = optional(rig.device.rust_kernel("count", count))?;
    let mut out = rig.stream.zeros::<u32>(LEN)?;
    // SAFETY: the arguments match the function.
    unsafe { rig.stream.launch(&kernel, Grid::linear(LEN), (&mut out, LEN)) }?;
    same("the indices", &rig.stream.download(&out)?, &ramp(0))
}

/// HIP refuses such a launch with the status of a fault, although the device is unharmed.
fn launch_bounds(rig: &Rig) -> Checked {
    let (stream, kernel) = (&rig.stream, rig.kernel("bounded")?);
    let mut x = stream.zeros::<u32>(128)?;
    // SAFETY: each thread of the one block has an element of its own.
    let mut launch = |threads| unsafe {
        stream.launch(&kernel, Grid::new([1, 1, 1], [threads, 1, 1]), (&mut x,))
    };
    // The CPU has no such bound, and runs the block.
    let ran = match launch(128) {
        Ok(()) => 1,
        refused => invalid("a block beyond the kernel's bounds", refused).map(|()| 0)?,
    };
    launch(64)?;
    same("the buffer after the next launch", &stream.download(x.view(63..65)?)?, &[ran + 1, ran])
}

fn limits_and_occupancy(rig: &Rig) -> Checked {
    let (module, info) = (rig.module_on(&rig.device)?, rig.device.info());
    let (reverse, sums) = (module.kernel("reverse")?, module.kernel("block_sums")?);
    let limits = optional(reverse.limits())?;
    let (threads, shared) = (limits.max_threads_per_block, limits.max_dynamic_shared_bytes);
    let of_device = (info.max_threads_per_block, info.max_shared_bytes);
    equal("a small kernel's largest block", (threads, shared), of_device)?;

    // The CPU has no launch bounds, and keeps a kernel's own shared memory apart.
    let bounded = module.kernel("bounded")?;
    let (most, mut x) = (bounded.limits()?.max_threads_per_block, rig.stream.zeros::<u32>(LEN)?);
    ensure(
        [64, threads].contains(&most),
        format_args!("a bound of 64 threads is given as {most}"),
    )?;
    let block = Grid::new([1; 3], [most.min(LEN as u32), 1, 1]);
    // SAFETY: each thread of the one block has an element of its own.
    unsafe { rig.stream.launch(&bounded, block, (&mut x,)) }?;
    let rest = sums.limits()?;
    let fixed = rest.static_shared_bytes.unwrap_or(0);
    ensure([0, 1024].contains(&fixed), format_args!("1024 shared bytes are given as {fixed}"))?;
    equal("static and dynamic shared memory", fixed + rest.max_dynamic_shared_bytes, shared)?;

    let blocks = |threads, shared| reverse.blocks_per_multiprocessor(threads, shared);
    let (small, large) = (blocks(64, 0)?, blocks(threads, 0)?);
    ensure(
        small >= large && large > 0,
        format_args!("{small} small blocks fit, and {large} large"),
    )?;
    equal("the blocks that fit, if each has all the shared memory", blocks(64, shared)?, 1)?;
    let beyond = [blocks(0, 0)?, blocks(threads + 1, 0)?, blocks(64, shared + 1)?];
    equal("the blocks that fit, if none can be launched", beyond, [0; 3])
}
