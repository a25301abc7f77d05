//! Sources and images that people really bring, good and bad.

use strex_host::program::{Program, compile};
use strex_platform::{Argument, ErrorKind, Grid};

fn answer(source: &str, options: &[&str]) -> i32 {
    let (image, mut out) = (compile(source, options, 32).unwrap(), 0);
    let kernel = unsafe { Program::load(&image) }.unwrap().kernel("k").unwrap();
    unsafe { kernel.run(&Grid::new([1; 3], [1; 3]), &[Argument::of(&&raw mut out).value]) }
        .unwrap();
    out
}

fn log(source: &str) -> String {
    let error = compile(source, &[], 32).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
    error.to_string()
}

#[test]
fn a_source_saved_on_windows_compiles_and_keeps_its_line_numbers() {
    let source = "\u{feff}#define A \\\r\n N\r\n// é\r\nextern \"C\" __global__ void k(int* out) {\r\n\
                  *out = A * 100 + __LINE__; } // no newline";
    assert_eq!(answer(source, &["-DN=7", "--use_fast_math"]), 705);
}

#[test]
fn an_error_has_the_users_line_and_text() {
    let log =
        log("extern \"C\" __global__ void k() {\nextern __shared__ int s[];\n  s[0] = missing;\n}");
    assert!(log.contains("kernel.cu:3:10: error") && log.contains("s[0] = missing;"), "{log}");
    assert!(!log.contains("strex_") && !log.contains("warning"), "{log}");
}

#[test]
fn what_cannot_run_is_rejected_with_its_cause() {
    for (source, cause) in [
        ("\n#error stop here", "kernel.cu:2"),
        ("void nowhere(); extern \"C\" __global__ void k() { nowhere(); }", "nowhere"),
        ("extern \"C\" __global__ void k(int&) {}", "cannot be a reference"),
        (
            "extern \"C\" __global__ void k(int i) { volatile char a[1 << 20]; a[i] = 1; }",
            "128 KiB",
        ),
    ] {
        assert!(log(source).contains(cause), "{}", log(source));
    }
}

#[test]
fn code_that_loading_would_run_is_rejected() {
    for source in [
        "int noisy = printf(\"loaded\");",
        "__attribute__((destructor)) void last() { printf(\"unloaded\"); }",
        "extern \"C\" { void (*pick())() { return 0; } void f() __attribute__((ifunc(\"pick\"))); }",
    ] {
        assert!(log(source).contains("would run when it is loaded"), "{}", log(source));
    }
}

#[test]
fn a_source_may_include_the_standard_headers() {
    let headers = ["assert.h", "math.h", "cmath", "stdint.h", "stdio.h", "stdlib.h", "string.h"];
    let source = headers.map(|header| format!("#include <{header}>\n")).concat()
        + "extern \"C\" __global__ void k(int32_t* out) {
               float x = *out; assert(!isnan(x) && isfinite(x));
               *out = abs(-2) + sqrt(x + 9) + std::fmax(x, 4.f) + min(fmaxf(x, 1), INFINITY) + __expf(x);
           }";
    assert_eq!(answer(&source, &[]), 11);
}

#[test]
fn an_edited_header_is_read_again() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#include \"n.h\"\nextern \"C\" __global__ void k(int* out) { *out = N; }";
    for n in [1, 2] {
        std::fs::write(folder.path().join("n.h"), format!("#define N {n}")).unwrap();
        assert_eq!(answer(source, &[&format!("-I{}", folder.path().display())]), n);
    }
}

#[test]
fn each_load_has_its_own_globals() {
    let source =
        "__device__ int calls; extern \"C\" __global__ void k(int* out) { *out = ++calls; }";
    assert_eq!([answer(source, &[]), answer(source, &[])], [1, 1]);
}

#[test]
fn an_image_of_another_kind_is_an_error() {
    for (image, cause) in [
        (&b""[..], "not compiled for the CPU"),
        (b".version 8.0\n.target sm_90", "PTX"),
        (b"\x7fELF\x02\x01\x01\x33", "cubin"),
        (b"strex-host 0 vax\n", "compile it again"),
    ] {
        let error = unsafe { Program::load(image) }.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause));
    }
}
