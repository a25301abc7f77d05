//! The setting, and the checks of a launch as a whole.

use half::{bf16, f16};
use strex::sim::Card;
use strex::{
    ByValue, Check, Checks, Device, Environment, ErrorKind, Grid, Indirect, KernelArgument, Null,
    Options, Result, Runtime, Source,
};

use crate::{assert_finding, both, host, simulated, threads};

const SOURCE: &str = r#"
    #include <cuda_fp16.h>
    struct Handle { float* to; };
    template <class T> __global__ void take(T value) {}
    template <int N> __global__ void __launch_bounds__(N << 5, 2) bounded();
    template <int N> __global__ void bounded() {}
    __global__ void large(float* y) { __shared__ float fixed[32768]; *y = fixed[0] = 1; }
    __global__ void both_kinds(float* y) {
      __shared__ float fixed[10240];
      extern __shared__ float dynamic[];
      *y = fixed[0] = dynamic[0] = 1;
    }"#;

#[test]
fn an_argument_must_be_of_its_parameters_kind() -> Result<()> {
    let types = ["float", "int", "size_t", "__half", "Handle"];
    let pointers = ["float*", "const int*", "__half*", "float4*", "void*"];
    let name = |parameter: &str| format!("take<{parameter}>");
    let source =
        types.into_iter().chain(pointers).map(name).fold(Source::new(SOURCE), Source::with_kernel);
    for device in both() {
        let (stream, module) = (device.stream(), device.compile_source(&source)?);
        let (floats, longs) = (&stream.alloc::<f32>(4)?, &stream.alloc::<i64>(4)?);
        let (halves, bytes) = (&stream.alloc::<f16>(4)?, &stream.alloc::<u8>(4)?);
        let launch = |parameter: &str, argument: &dyn KernelArgument| {
            let arguments = [argument, &Indirect(floats)];
            // SAFETY: the kernel does nothing.
            unsafe { stream.launch(&module.kernel(&name(parameter))?, threads(1), &arguments[..]) }
        };
        let wrong: [(_, &dyn KernelArgument, _); 9] = [
            ("float", &2, "1 (`value`) is a number of type `i32`, but its parameter is `float`"),
            ("int", &2f32, "a number of type `f32`, but its parameter is `int`"),
            ("__half", &bf16::ONE, "bf16`, but its parameter is `__half`"),
            ("size_t", &floats, "a buffer of `f32`"),
            ("size_t", &Null, "a null pointer"),
            ("float*", &3usize, "a number of type `usize`"),
            ("float*", &halves, "f16`, but its parameter is `float"),
            ("__half*", &floats, "a buffer of `f32`"),
            ("const int*", &longs, "a buffer of `i64`"),
        ];
        for (parameter, argument, text) in wrong {
            let error = launch(parameter, argument).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert_finding(&error, Check::Launches, text);
        }
        let right: [(_, &dyn KernelArgument); 12] = [
            ("float", &2f32),
            ("float", &ByValue(&[0; 4])),
            ("int", &2u32),
            ("__half", &f16::ONE),
            ("__half", &0x3c00u16),
            ("Handle", &floats),
            ("float*", &bytes),
            ("float*", &Null),
            ("float*", &0u64),
            ("float*", &floats.address()),
            ("float4*", &floats),
            ("void*", &longs),
        ];
        right.into_iter().try_for_each(|(parameter, argument)| launch(parameter, argument))?;
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn launch_bounds_are_a_kernels_limit() -> Result<()> {
    for device in both() {
        let module = device.compile_source(&Source::new(SOURCE).with_kernel("bounded<2>"))?;
        let (stream, kernel) = (device.stream(), module.kernel("bounded<2>")?);
        assert_eq!(kernel.limits()?.max_threads_per_block, 64);
        // SAFETY: the kernel does nothing.
        let launch = |count| unsafe { stream.launch(&kernel, threads(count), ()) };
        let text = "a block has 65 threads, but the kernel has __launch_bounds__(64)";
        assert_finding(&launch(65).unwrap_err(), Check::Launches, text);
        launch(64).and_then(|()| stream.synchronize())?;
    }
    Ok(())
}

#[test]
fn shared_memory_must_fit_the_compilers_limit_and_the_card() {
    let run = |device: Device, name: &str, dynamic: u32| {
        let (stream, kernel) = (device.stream(), device.compile(SOURCE)?.kernel(name)?);
        let grid = threads(1).with_shared_bytes(dynamic);
        // SAFETY: the kernel writes one element.
        unsafe { stream.launch(&kernel, grid, (&mut stream.alloc::<f32>(1)?,)) }?;
        stream.synchronize()
    };
    run(simulated(Card::t4()), "both_kinds", 24 << 10).unwrap();
    let error = run(simulated(Card::t4()), "both_kinds", 25 << 10).unwrap_err();
    assert_finding(&error, Check::Launches, "to 66560 bytes, but the card has 65536");
    let error = run(host(true), "large", 0).unwrap_err();
    assert_finding(&error, Check::Launches, "to 131072 bytes, but a kernel can have only 49152");
    run(host(Checks::all().without(Check::Launches)), "large", 0).unwrap();
}

#[test]
fn a_finding_names_a_header_and_coordinates_in_three_dimensions() -> Result<()> {
    let source = Source::new("#include \"ops/mark.cuh\"").with_kernel("mark<int>").with_header(
        "ops/mark.cuh",
        "template <class T>\r\n__global__ void mark(T* out) {\r\n  \
         if (threadIdx.y == 2 && threadIdx.z == 1 && blockIdx.z == 3) out[1] = 1;\r\n}",
    );
    let device = host(true);
    let (stream, kernel) = (device.stream(), device.compile_source(&source)?.kernel("mark<int>")?);
    let grid = Grid::new([2, 2, 4], [4, 3, 2]);
    // SAFETY: the sanitizer stops the kernel.
    let launched = unsafe { stream.launch(&kernel, grid, (&mut stream.alloc::<i32>(1)?,)) };
    let error = launched.and_then(|()| stream.synchronize()).unwrap_err();
    let text = "kernel `mark<int>`: at ops/mark.cuh:3, thread (0, 2, 1) of block (0, 0, 3) writes";
    assert_finding(&error, Check::Bounds, text);
    Ok(())
}

#[test]
fn the_variable_chooses_the_checks() {
    let checks = |value: &str| {
        let environment = Environment::empty().with("STREX_SANITIZE", value);
        let runtime =
            Runtime::on_platform(strex::host::new_platform(), Options::new(), &environment);
        runtime.unwrap().settings().sanitize()
    };
    assert_eq!(checks("1"), Checks::all());
    assert_eq!(checks("\u{feff}\"No-Races\"\r\n"), Checks::all().without(Check::Races));
    assert_eq!([checks("0"), checks("")], [Checks::none(); 2]);
}
