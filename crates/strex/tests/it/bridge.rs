//! The `cudarc` feature, over the stand-in driver, which aborts on a race or a wrong release.

use std::process::Command;

use cudarc::driver::{CudaContext, DevicePtr, DeviceSlice, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use standin_kit::{Standins, Vendor};
use strex::cudarc::Bridge;
use strex::{Device, ErrorKind, Stream, StreamHandle};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Runs the calling test again in a process that has the stand-ins, and `body` there.
fn on_standin(body: impl FnOnce(&Device, &Stream, Bridge) -> Outcome) -> Outcome {
    const INSIDE: &str = "STREX_TEST_ON_STANDIN";
    if std::env::var_os(INSIDE).is_some() {
        let device = strex::open(1)?;
        let stream = device.new_stream()?;
        // SAFETY: no test keeps cudarc's stream beyond `body`.
        return body(&device, &stream, unsafe { Bridge::new(&stream) }?);
    }
    let output = Command::new(std::env::current_exe()?)
        .args(["--exact", std::thread::current().name().ok_or("the test has no name")?])
        .envs(Standins::built()?.only(Vendor::Cuda).with_development_names().env()?)
        .envs([(INSIDE, "1"), ("STREX_PLATFORM", "cuda"), ("STANDIN_DEVICES", "h100*2")])
        .env("STREX_SIM_SCHEDULE", "late")
        .env_remove("CUDA_VISIBLE_DEVICES")
        .output()?;
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && log.contains("1 passed"), "{log}");
    Ok(())
}

#[test]
fn cudarc_reads_and_writes_buffers_in_order_with_other_streams() -> Outcome {
    on_standin(|device, _, bridge| {
        let other = device.stream();
        let (mut x, mut y) = (other.upload(&[1u32, 2, 3, 4])?, other.upload(&[9u32; 5])?);
        bridge.scope((x.view(1..)?, y.view_mut(..3)?), |cuda, (x, mut y)| {
            assert_eq!((x.len(), y.num_bytes(), cuda.context().ordinal()), (3, 12, 1));
            cuda.memcpy_dtod(&x, &mut y)
        })??;
        other.fill(&mut x, 0)?;
        bridge.scope((vec![y.view_mut(4..)?], Some(&x)), |cuda, (mut ys, x)| {
            assert_eq!(x.map(|x| x.len()), Some(4));
            cuda.memset_zeros(&mut ys[0])
        })??;
        assert_eq!(other.download(&y)?, [2, 3, 4, 9, 0]);
        Ok(())
    })
}

#[test]
fn cudarc_launches_a_kernel_on_buffers() -> Outcome {
    const SOURCE: &str = r#"extern "C" __global__ void twice(const int* x, int* y) {
        y[threadIdx.x] = 2 * x[threadIdx.x];
    }"#;
    on_standin(|device, stream, bridge| {
        let image = strex::cuda::compile(SOURCE, &[], "sm_90")?;
        let module = bridge.cuda_stream().context().load_module(Ptx::from_binary(image))?;
        let twice = module.load_function("twice")?;
        let (x, mut y) = (device.stream().upload(&[1, 2, 3])?, stream.alloc::<i32>(3)?);
        let shape = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the arguments match the kernel, and have an element for each thread.
        bridge.scope((&x, &mut y), |cuda, (x, mut y)| unsafe {
            cuda.launch_builder(&twice).arg(&x).arg(&mut y).launch(shape)
        })??;
        assert_eq!(device.stream().download(&y)?, [2, 4, 6]);
        Ok(())
    })
}

#[test]
fn the_stream_the_context_and_the_memory_outlive_cudarcs_handles() -> Outcome {
    on_standin(|_, stream, bridge| {
        let mut x = stream.upload(&[1u8, 2])?;
        bridge.scope(x.view_mut(..1)?, |cuda, mut x| cuda.memset_zeros(&mut x))??;
        drop(bridge);
        assert_eq!(stream.download(&x)?, [0, 2]);
        Ok(())
    })
}

#[test]
fn a_call_on_another_cudarc_stream_is_ordered_too() -> Outcome {
    on_standin(|_, stream, bridge| {
        let foreign = bridge.cuda_stream().context().new_stream()?;
        let (mut x, mut y) = (stream.upload(&[1u32, 2])?, stream.zeros::<u32>(2)?);
        bridge.scope((&x, &mut y), |_, (x, mut y)| foreign.memcpy_dtod(&x, &mut y))??;
        stream.fill(&mut x, 0)?;
        assert_eq!(stream.download(&y)?, [1, 2]);
        Ok(())
    })
}

#[test]
fn a_capture_records_calls_on_the_scopes_stream_and_refuses_others() -> Outcome {
    on_standin(|_, stream, bridge| {
        let mut x = stream.upload(&[1u32, 2])?;
        let (graph, queued) =
            stream.capture(|| bridge.scope(&mut x, |cuda, mut x| cuda.memset_zeros(&mut x)))?;
        queued?;
        assert_eq!(stream.download(&x)?, [1, 2]);
        stream.replay(&graph)?;
        assert_eq!(stream.download(&x)?, [0, 0]);
        let live = bridge.cuda_stream();
        let strayed = stream.capture(|| bridge.scope(&mut x, |_, mut x| live.memset_zeros(&mut x)));
        assert!(strayed.unwrap_err().to_string().contains("was not recorded"));
        Ok(())
    })
}

#[test]
fn strex_adopts_cudarcs_stream_and_memory_and_frees_neither() -> Outcome {
    on_standin(|device, other, _| {
        let cuda = CudaContext::new(device.ordinal())?.new_stream()?;
        let slice = cuda.clone_htod(&[1u32, 2, 3])?;
        let address = slice.device_ptr(&cuda).0;
        // SAFETY: cudarc's stream and slice outlive what adopts them, and rest meanwhile.
        unsafe {
            let stream = device.adopt_stream(StreamHandle(cuda.cu_stream() as usize))?;
            other.fill(stream.adopt_buffer::<u32>(address, 3)?.view_mut(1..)?, 7)?;
        }
        assert_eq!(cuda.clone_dtoh(&slice)?, [1, 7, 7]);
        Ok(())
    })
}

#[cfg(feature = "host")]
#[test]
fn another_platform_is_refused_before_cudarc_looks_for_its_driver() -> Outcome {
    let device = Device::open_with(strex::host::new_platform(), 0, strex::Options::new())?;
    // SAFETY: there is no cudarc stream to keep.
    let error = unsafe { Bridge::new(&device.stream()) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    Ok(())
}
