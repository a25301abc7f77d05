//! Headers, kernels' names, and sources that bring their own definitions.

use strex::{ErrorKind, Source};

use crate::{answer, device, devices};

const KERNEL: &str = "extern \"C\" __global__ void k(int* out)";

fn run(source: &Source, kernel: &str) -> i32 {
    answer(&device(), &device().compile_source(source).unwrap(), kernel, 1)
}

/// The value of an expression, in a kernel that follows some text.
fn value(before: &str, expression: &str, options: &[&str]) -> i32 {
    run(
        &Source::new(format!("{before}\n{KERNEL} {{ *out = {expression}; }}"))
            .with_options(options),
        "k",
    )
}

#[test]
fn headers_in_memory_include_each_other_as_files_do() {
    let source = |n: i32| {
        Source::new(format!(
            "#include <ops/a.cuh>\n#include \"../up.h\"\n{KERNEL} {{ *out = b + UP; }}"
        ))
        .with_header("ops/a.cuh", "\u{feff}#include \"b.cuh\"\r\n#include \"../ops/b.cuh\"")
        .with_header("ops/b.cuh", format!("#pragma once\nconstexpr int b = {n};"))
        .with_header("../up.h", "#define UP 10")
    };
    assert_eq!([run(&source(1), "k"), run(&source(2), "k")], [11, 12]);
}

#[test]
fn an_error_in_a_header_has_the_headers_name_and_line() {
    let source = Source::new("#include \"ops/a.h\"").with_header("ops/a.h", "\nint x = missing;");
    let log = device().compile_source(&source).unwrap_err().to_string();
    assert!(log.contains("\nops/a.h:2:") || log.contains("\nops/a.h(2)"), "{log}");
}

#[test]
fn a_name_that_is_more_than_a_name_is_refused() {
    let empty = || Source::new("");
    let headers = ["/etc/a.h", "", "a/..", "a\"\n.h"].map(|name| empty().with_header(name, ""));
    let kernels = ["", "k; int x", "k\n#error", "k<1 /*"].map(|name| empty().with_kernel(name));
    for source in headers.iter().chain(&kernels) {
        assert_eq!(device().compile_source(source).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn cpp_kernels_and_templates_are_found_by_name() {
    let source = Source::new(
        "__global__ void plain(int* out) { *out = 1; }
         namespace a::b { __global__ void plain(int* out) { *out = 2; } }
         __global__ void twice(int*) {} __global__ void twice(float*) {}
         template <class T, int n> __global__ void sized(int* out) { *out = sizeof(T) * n; }",
    );
    let source =
        source.with_option("-DN=5").with_kernel("sized<uint16_t, N>").with_kernel("sized<float,1>");
    let module = device().compile_source(&source).unwrap();
    let names = ["plain", "a::b::plain", "sized<uint16_t,N>", "sized< float, 1 >"];
    assert_eq!(names.map(|name| answer(&device(), &module, name, 1)), [1, 2, 10, 4]);
    let hint = "with_kernel";
    for (name, text) in [("twice", "is ambiguous"), ("sized", hint), ("sized<int, 1>", hint)] {
        let error = module.kernel(name).unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(text), "{error}");
    }
    let error = device().compile_source(&source.with_kernel("ghost<int>")).unwrap_err();
    assert!(error.kind() == ErrorKind::Compile && error.to_string().contains("ghost"), "{error}");
}

#[test]
fn what_nvcc_supplies_needs_no_include() {
    let expression = "(-INFINITY < -FLT_MAX) + uint8_t(258) + sizeof(int64_t) + std::max(1, 2) \
                      + __half2float(__float2half(100)) + 1000 * (__CUDA_ARCH__ >= 500)";
    assert_eq!(value("", expression, &[]), 1113);
}

#[test]
fn a_source_can_instantiate_its_kernels_and_tell_integers_apart() {
    let text = "template <class T> constexpr int rank = 0;
        template <> constexpr int rank<long long> = 1;
        template <> constexpr int rank<int64_t> = 2;
        template <class T> __global__ void k(int* out) { *out = __vadd4(rank<T>, 40); }
        template __global__ void k<long>(int*);";
    assert_eq!(run(&Source::new(text).with_kernel("k<long>"), "k<long>"), 42);
}

#[test]
fn headers_for_host_code_are_harmless_if_nothing_uses_them() {
    let includes = "#include <iostream>\n#include <vector>\n#include <cuda_runtime_api.h>";
    assert_eq!(value(includes, "__vadd4(1, 2)", &[]), 3);
}

#[test]
fn the_users_macros_garble_no_header() {
    let includes = "#include <cuda_fp8.h>\n#include <cooperative_groups.h>\n#include <limits>";
    let options = ["-DT=int", "-DN=4", "-Dtile_size=2", "-Dvalue=1"];
    assert_eq!(value(includes, "T(N + tile_size + value)", &options), 7);
    assert_eq!(value(&format!("#define width 3\n{includes}"), "width", &[]), 3);
}

#[test]
fn a_source_keeps_its_own_definitions_and_still_has_the_dialect() {
    for own in [
        "typedef unsigned long long uint64_t; constexpr uint64_t own = 7;",
        "using uint64_t = unsigned long; constexpr uint64_t own = 7;",
        "#include <stdint.h>\ntypedef unsigned long uint64_t; constexpr uint64_t own = 7;",
        "#define INFINITY 7\nconstexpr int own = INFINITY;",
        "constexpr int INFINITY = 7, own = INFINITY;",
        "__device__ unsigned __vneg4(unsigned) { return 7; }\n#define own __vneg4(1)",
        "struct __half { int n; }; constexpr int own = __half{7}.n;",
        "namespace std { template <class T> struct is_void { enum { n = 7 }; }; }\n#define own std::is_void<int>::n",
    ] {
        // NVRTC's own intrinsics cannot be defined again.
        if !own.contains("__vneg4") || device().platform_name() != "cuda" {
            assert_eq!(value(own, "own + __vadd4(10, 20) + uint8_t(256)", &[]), 37, "{own}");
        }
    }
}

#[test]
fn a_source_that_collides_with_the_dialect_compiles_without_it() {
    assert_eq!(value("enum { FLT_MAX, INT_MAX }; struct uint8_t;", "INT_MAX", &[]), 1);
}

#[test]
fn ptx_that_has_an_alternative_is_left_to_nvidia() {
    let one = "#include <cuda_fp8.h>
        __device__ int one() {
        #ifdef __CUDA_ARCH__
          int x; asm volatile(\"mov.u32 %0, 1;\" : \"=r\"(x)); return x;
        #else
          return 1;
        #endif
        }";
    assert_eq!(value(one, "one()", &[]), 1);
}

#[test]
fn a_source_for_whole_waves_keeps_the_cards_warp_size() {
    let text = format!(
        "{KERNEL} {{
           int sum = 1;
           for (int step = warpSize / 2; step > 0; step /= 2) sum += strex_shfl_xor(sum, step);
         #if 0
           __shfl_sync(0xffffffff, sum, 0);
         #endif
           if (threadIdx.x == 0) *out = sum;
         }}"
    );
    for device in devices() {
        let sum = answer(&device, &device.compile(&text).unwrap(), "k", 64);
        assert_eq!(sum as u32, device.info().wave_width);
    }
}

#[test]
fn what_a_backend_lacks_is_named_with_its_line() {
    let ptx = format!("\n{KERNEL} {{ asm(\"mov.u32 %0, %%warpid;\" : \"=r\"(*out)); }}");
    let guarded = format!("#include <cuda_fp8.h>\n#if __CUDA_ARCH__ >= 800{ptx}\n#endif");
    let cases = [
        (format!("{KERNEL} {{}}\nvoid go() {{ k<<<1, 1>>>(0); }}"), "kernel.cu:2: host code"),
        (ptx, "kernel.cu:2: inline PTX is unsupported"),
        (guarded, "kernel.cu:3: inline PTX is unsupported"),
        ("\n\n__global__ void k(cudaTextureObject_t) {}".into(), "kernel.cu:3: textures"),
        ("#include <mma.h>".into(), "kernel.cu:1: tensor cores"),
    ];
    let lacks_all = device().platform_name() != "cuda";
    for (text, start) in &cases[..if lacks_all { cases.len() } else { 1 }] {
        let error = device().compile(text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Compile && error.to_string().starts_with(start),
            "{error}"
        );
    }
}
