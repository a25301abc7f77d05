//! CUDA as people write it: warps of 32 lanes, narrow floats, headers and templates.

use strex::{Grid, Source};

use super::rig::{Check, Checked, Rig, optional, same};

pub(super) const CHECKS: &[Check] = &[
    ("kernel/warps-of-32", warps_of_32),
    ("kernel/narrow-floats", narrow_floats),
    ("kernel/headers-and-templates", headers_and_templates),
];

fn block(threads: usize) -> Grid {
    Grid::new([1; 3], [threads as u32, 1, 1])
}

fn warps_of_32(rig: &Rig) -> Checked {
    let results = |i: u32| {
        let warp = i / 32 * 32..i / 32 * 32 + 32;
        let votes = warp.clone().filter(|i| i % 3 == 0).map(|i| 1 << (i % 32));
        [warp.clone().sum(), warp.end - 1, votes.sum(), i / 8 * 8]
    };
    let wanted: Vec<[u32; 4]> = (0..96).map(results).collect();
    let (kernel, mut out) = (rig.kernel("warps")?, rig.stream.zeros::<[u32; 4]>(wanted.len())?);
    // SAFETY: `out` has four numbers for each thread, and every warp is full.
    unsafe { rig.stream.launch(&kernel, block(wanted.len()), (&mut out,)) }?;
    same("a sum, a shuffle, a ballot and a tile's shuffle", &rig.stream.download(&out)?, &wanted)
}

fn narrow_floats(rig: &Rig) -> Checked {
    // The formats keep 11, 8 and 4 bits, and a tie goes to the even neighbour.
    let cases = [
        (-1.5f32, [-1.5f32, -1.5, -1.5, 2.25]),
        (19.0, [19.0, 19.0, 20.0, 361.0]),
        (47.0, [47.0, 47.0, 48.0, 2208.0]),
        (2051.0, [2052.0, 2048.0, 448.0, f32::INFINITY]),
        (70_000.0, [f32::INFINITY, 70_144.0, 448.0, f32::INFINITY]),
    ];
    let (kernel, mut x) = (rig.kernel("narrow")?, rig.stream.upload(&cases.map(|(x, _)| [x; 4]))?);
    // SAFETY: `x` has a `float4` for each thread.
    unsafe { rig.stream.launch(&kernel, block(cases.len()), (&mut x,)) }?;
    same("half, bfloat16, E4M3 and a square", &rig.stream.download(&x)?, &cases.map(|case| case.1))
}

fn headers_and_templates(rig: &Rig) -> Checked {
    let text = "#include \"ops/scale.h\"\n\
        template <class T> __global__ void size(int* out) { out[0] = scale * sizeof(T); }\n\
        namespace ops { __global__ void plain(int* out) { out[1] = scale; } }";
    let mut out = rig.stream.zeros::<i32>(2)?;
    for scale in [3, 5] {
        let header = format!("constexpr int scale = {scale};");
        let source = Source::new(text).with_header("ops/scale.h", header);
        let module = optional(rig.device.compile_source(&source.with_kernel("size<double>")))?;
        for name in ["size<double>", "ops::plain"] {
            // SAFETY: each kernel writes one of the two `int`s.
            unsafe { rig.stream.launch(&module.kernel(name)?, block(1), (&mut out,)) }?;
        }
        same("a header's constant", &rig.stream.download(&out)?, &[8 * scale, scale])?;
    }
    Ok(())
}
