//! `strex compile`, run as a user runs it. The GPUs' compilers are the stand-ins.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use standin_kit::Standins;
use strex::{Grid, Source};
use tempfile::TempDir;

const KERNEL: &str =
    "#include \"n.h\"\ntemplate <class T> __global__ void k(T* out) { *out = N + M; }";

/// A folder with `src/k.cu` and `src/n.h`.
fn project() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/k.cu"), KERNEL).unwrap();
    fs::write(folder.path().join("src/n.h"), "#define N 40").unwrap();
    folder
}

fn compile(project: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strex"));
    command.current_dir(project.path()).arg("compile").args(arguments.split(' '));
    command.envs(Standins::built().unwrap().env().unwrap());
    command.env("STREX_CACHE_DIR", project.path().join("cache"));
    command
}

/// The exit status, and the `targets` of the JSON.
fn report(command: &mut Command) -> (i32, Value) {
    let Output { status, stdout, stderr } = command.arg("--json").output().unwrap();
    let report: Value = serde_json::from_slice(&stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&stderr)));
    (status.code().unwrap(), report["targets"].clone())
}

#[test]
fn each_target_is_reported_and_one_rejection_is_status_1() {
    let project = project();
    let text = "static_assert(STREX_WAVE_WIDTH == WIDTH);";
    fs::write(
        project.path().join("latin.cu"),
        [b"\xef\xbb\xbf// \xe9\r\n", text.as_bytes()].concat(),
    )
    .unwrap();
    let arguments = "latin.cu -D WIDTH=32 --target host,SM_90 --target gfx942:xnack-";
    let (status, targets) = report(&mut compile(&project, arguments));
    assert_eq!((status, &targets[0]), (1, &json!({"target": "host", "ok": true, "log": ""})));
    assert_eq!(targets[1], json!({"target": "sm_90", "ok": true, "log": ""}));
    assert_eq!((&targets[2]["target"], &targets[2]["ok"]), (&json!("gfx942"), &json!(false)));
    assert!(targets[2]["log"].as_str().unwrap().contains("kernel.cu:2:"), "{targets}");

    let output = compile(&project, "latin.cu -DWIDTH=64 --target host").output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(1), &b"latin.cu: host: rejected\n"[..])
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("kernel.cu:2:"));
}

#[test]
fn a_missing_compiler_is_status_2_whatever_the_other_targets_say() {
    let project = project();
    let mut command = compile(&project, "src/k.cu --target sm_90,gfx942,host");
    command.envs(Standins::built().unwrap().without_compilers().env().unwrap());
    let (status, targets) = report(&mut command);
    assert_eq!(status, 2);
    for (target, cause) in targets.as_array().unwrap().iter().zip(["NVRTC", "hipRTC", "'M'"]) {
        assert!(
            target["ok"] == false && target["log"].as_str().unwrap().contains(cause),
            "{target}"
        );
    }
    let (status, targets) =
        report(compile(&project, "src/k.cu --target host").env("CXX", "no-such-c++"));
    assert!(status == 2 && targets[0]["log"].as_str().unwrap().contains("no-such-c++"));
}

#[test]
fn bad_input_is_status_2_with_its_cause() {
    for (arguments, cause) in [
        ("none.cu --target host", "none.cu"),
        ("src/k.cu --target h100", "sm_90"),
        ("src/k.cu", "--target"),
    ] {
        let output = compile(&project(), arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn the_cache_follows_the_content_of_headers_wherever_they_are() {
    let project = project();
    let entries = || project.path().join("cache").read_dir().unwrap().count();
    fs::write(
        project.path().join("a.cu"),
        "#include <i.h>\n#include <c.h>\nstatic_assert(I == C);",
    )
    .unwrap();
    for (i, c, wanted, stored) in
        [(1, 1, 0, 1), (1, 1, 0, 1), (1, 2, 1, 1), (2, 2, 0, 2), (3, 2, 1, 2)]
    {
        for (folder, value) in [("i", i), ("c", c)] {
            fs::create_dir_all(project.path().join(folder)).unwrap();
            let text = format!("#define {} {value}", folder.to_uppercase());
            fs::write(project.path().join(format!("{folder}/{folder}.h")), text).unwrap();
        }
        let (status, _) = report(compile(&project, "a.cu -I i --target host").env("CPATH", "c"));
        assert_eq!((status, entries()), (wanted, stored), "with {i} and {c}");
    }
    // With the answer stored, a compiler that only tells its version is enough.
    let script = project.path().join("c++");
    fs::write(&script, "[ -e broken ] && [ \"$1\" != --version ] && exit 1\nexec c++ \"$@\"")
        .unwrap();
    let mut command = compile(&project, "src/k.cu -DM=1 --target host");
    assert!(
        command.env("CXX", format!("sh {}", script.display())).output().unwrap().status.success()
    );
    fs::write(project.path().join("broken"), "").unwrap();
    assert!(command.output().unwrap().status.success());
}

#[test]
fn stored_images_serve_every_backend_that_has_no_compiler() {
    let project = project();
    let arguments = "src/k.cu -DM=2 --kernel k<int> --target host,sm_90,gfx942 -o out/kernels";
    assert_eq!(report(&mut compile(&project, arguments)).0, 0);
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "runs_the_stored_kernel", "--ignored"]);
    child.envs(Standins::built().unwrap().without_compilers().env().unwrap());
    child.env("STANDIN_DEVICES", "h100,mi300x").env("CXX", "no-such-c++");
    let output =
        child.env("STREX_PRECOMPILED_DIR", project.path().join("out/kernels")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
#[ignore = "stored_images_serve_every_backend_that_has_no_compiler runs it"]
fn runs_the_stored_kernel() {
    let source = Source::new(KERNEL).with_option("-DM=2").with_kernel("k<int>");
    for platform in ["host", "cuda", "rocm"] {
        let device = strex::Device::open(strex::registry().platform(platform).unwrap(), 0).unwrap();
        let module =
            device.compile_source(&source.clone().with_header("n.h", "#define N 40")).unwrap();
        let (stream, kernel) = (device.stream(), module.kernel("k<int>").unwrap());
        let mut out = stream.zeros::<i32>(1).unwrap();
        // SAFETY: the kernel writes one `int`.
        unsafe { stream.launch(&kernel, Grid::new([1; 3], [1; 3]), (&mut out,)) }.unwrap();
        assert_eq!(stream.download(&out).unwrap(), [42]);
        let edited = device.compile_source(&source.clone().with_header("n.h", "#define N 41"));
        assert!(edited.unwrap_err().to_string().contains("STREX_PRECOMPILED_DIR"));
    }
}
