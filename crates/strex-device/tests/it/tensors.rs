//! What a tensor library asks of the API.

use std::sync::Arc;

use strex_device::{Error, ErrorKind, Grid, Result};

use crate::support::*;

#[test]
fn a_captured_body_can_have_its_own_error_type() -> Result<()> {
    #[derive(Debug, PartialEq)]
    enum Own {
        Shape,
        Device(ErrorKind),
    }
    impl From<Error> for Own {
        fn from(error: Error) -> Self {
            Self::Device(error.kind())
        }
    }

    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.upload(&[1u32])?;
    let fill = |value| Ok::<_, Own>(stream.fill(x.shared_mut(), value)?);

    let failed = stream.try_capture(|| fill(2).and(Err::<(), _>(Own::Shape)));
    assert_eq!(failed.unwrap_err(), Own::Shape);
    let nested = stream.try_capture(|| stream.try_capture(|| fill(3)));
    assert_eq!(nested.unwrap_err(), Own::Device(ErrorKind::InvalidArgument));
    let (graph, ()) = stream.try_capture(|| fill(4)).unwrap();
    assert_eq!(stream.download(&x)?, [1]);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&x)?, [4]);
    rig.finish();
    Ok(())
}

#[test]
fn one_launch_reads_and_writes_a_shared_buffer() -> Result<()> {
    let rig = rig();
    let (a, b) = rig.streams();
    let x = Arc::new(a.upload(&[1u32, 2, 3, 4])?);
    rig.mix.run(&b, x.shared_mut(), &*x)?;
    let (head, tail) = (x.shared_mut().view_mut(..2)?, x.shared_mut().view_mut(2..)?);
    // SAFETY: the arguments match the kernel, and both views have two elements.
    unsafe { a.launch(&rig.mix.0, Grid::linear(2), (head, &tail, 2usize))? };
    assert_eq!(b.download(&*x)?, [24, 40, 12, 16]);
    rig.finish();
    Ok(())
}

#[test]
fn a_literal_of_the_wrong_size_is_explained() -> Result<()> {
    let rig = rig();
    let stream = rig.device.stream();
    let x = stream.zeros::<u32>(2)?;
    // SAFETY: the simulator knows the signature, and refuses the launch.
    let launched = unsafe { stream.launch(&rig.mix.0, Grid::linear(2), (x.shared_mut(), &x, 2)) };
    assert_eq!(
        launched.unwrap_err().to_string(),
        "launching `mix`: argument 3 has 4 bytes, but its parameter has 8; \
         a literal with no suffix is an `i32` or an `f64`"
    );
    Ok(())
}
