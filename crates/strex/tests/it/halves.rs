//! The `half` crate's types, with its `bytemuck` feature, are elements and arguments.

use half::{bf16, f16};
use strex::{Device, Grid, Options};

const FLIP: &str = r#"
extern "C" __global__ void flip(unsigned short sign, unsigned short* x, size_t n) {
    if (threadIdx.x < n) x[threadIdx.x] ^= sign;
}"#;

#[test]
fn halves_are_copied_filled_cast_and_passed_to_kernels() -> strex::Result<()> {
    let device = Device::open_with(strex::host::new_platform(), 0, Options::new())?;
    let (stream, flip) = (device.stream(), device.compile(FLIP)?.kernel("flip")?);
    let mut x = stream.upload(&[1.5, 2.0, 3.0].map(f16::from_f32))?;
    stream.fill(x.view_mut(1..)?, f16::MAX)?;
    // SAFETY: an `f16` has the size of an `unsigned short`, and the kernel stays within two.
    unsafe { stream.launch(&flip, Grid::linear(2), (f16::NEG_ZERO, &mut x, 2usize)) }?;
    assert_eq!(stream.download(&x)?, [f16::from_f32(-1.5), f16::MIN, f16::MAX]);

    let mut y = stream.zeros::<bf16>(3)?;
    stream.fill(y.view_mut(..2)?, bf16::ONE)?;
    assert_eq!(stream.download(&y.cast::<u16>()?)?, [0x3f80, 0x3f80, 0]);
    Ok(())
}
