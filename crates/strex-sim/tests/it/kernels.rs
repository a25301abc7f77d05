use strex_platform::ErrorKind::{Compile, DeviceLost, InvalidArgument, NotFound};
use strex_platform::{Argument, Grid, RustKernel};
use strex_sim::ViolationKind::{BadCall, Race};
use strex_sim::{Card, Sim};

use crate::rig::{Rig, checked, peek};

const SOURCE: &str = r#"
extern "C" __global__ void widths(unsigned char* out, const unsigned char* in, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] + STREX_WAVE_WIDTH;
}"#;

#[test]
fn compiled_kernels_run_and_their_constness_decides_what_races() {
    let rig = Rig::new(Sim::builder().card(Card::mi300x()));
    let image = rig.device.compiler().unwrap().compile(SOURCE, &[]).unwrap();
    let module = checked!(rig.device.load_module(&image)).unwrap();
    assert_eq!(checked!(rig.device.function(module, "width")).unwrap_err().kind(), NotFound);
    let function = checked!(rig.device.function(module, "widths")).unwrap();
    assert_eq!(function.parameter_sizes, Some(vec![8, 8, 4]));
    assert_eq!(checked!(rig.device.function(module, "widths")).unwrap(), function);

    let (x, input) = (rig.allocate(600), rig.pin(&[1; 300]));
    let launch = |stream, out: u64| {
        let buffers = [&out, &input].map(|pointer| Argument::of(pointer).with_extent(300));
        let arguments = [buffers[0], buffers[1], Argument::of(&300i32)];
        checked!(rig.device.launch(stream, function.handle, &Grid::linear(300), &arguments))
            .unwrap();
    };
    launch(rig.a, x);
    launch(rig.b, x + 300);
    rig.sim.assert_clean();
    launch(rig.b, x + 299);
    assert_eq!(rig.violations(), [Race]);
    rig.sim.run_all();
    assert_eq!(peek(x, 600), [65; 600]);
}

#[test]
fn a_rejected_source_is_a_compile_error() {
    let rig = Rig::late();
    assert_eq!(
        rig.device.compiler().unwrap().compile("nonsense", &[]).unwrap_err().kind(),
        Compile
    );
}

#[test]
fn a_panic_in_a_kernel_is_a_fault_of_its_device() {
    let rig = Rig::late();
    let module =
        rig.device.load_rust_kernel(RustKernel::new(|_, ()| panic!("on purpose"))).unwrap();
    let function = checked!(rig.device.function(module, "broken")).unwrap().handle;
    checked!(rig.device.launch(rig.a, function, &Grid::linear(1), &[])).unwrap();
    assert_eq!(rig.sync(rig.a).unwrap_err().kind(), DeviceLost);
}

#[test]
fn a_kernels_captures_may_call_the_device_when_they_drop() {
    struct Caller(Rig);
    impl Drop for Caller {
        fn drop(&mut self) {
            self.0.allocate(1);
        }
    }
    let rig = Rig::late();
    let caller = Caller(Rig::open(&rig.sim, 0));
    let module = rig.device.load_rust_kernel(RustKernel::new(move |_, ()| _ = &caller)).unwrap();
    checked!(rig.device.function(module, "any")).unwrap();
    checked!(rig.device.unload_module(module)).unwrap();
    assert_eq!(rig.sim.resources().allocations, 1);
}

#[test]
fn launches_beyond_the_cards_limits_are_refused() {
    let rig = Rig::new(Sim::builder().card(Card::rx7900xtx()));
    let arguments = [Argument::of(&0u64); 3];
    let launch = |grid, arguments| checked!(rig.device.launch(rig.a, rig.kernel, &grid, arguments));
    for grid in [
        Grid::new([1; 3], [33, 32, 1]),
        Grid::new([1; 3], [u32::MAX; 3]),
        Grid::new([1, 65_536, 1], [1; 3]),
        Grid::linear(1 << 32),
        Grid::linear(1).with_shared_bytes((64 << 10) + 1),
    ] {
        assert_eq!(launch(grid, &arguments).unwrap_err().kind(), InvalidArgument, "{grid:?}");
    }
    rig.sim.assert_clean();
    rig.refuses(BadCall, launch(Grid::linear(0), &arguments));
    rig.refuses(BadCall, launch(Grid::linear(1), &arguments[..2]));
}
