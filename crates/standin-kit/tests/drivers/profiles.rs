//! Labels in the vendors' profilers, and the libraries' work in strex's own.

use std::process::Command;

use serde_json::{Value, json};
use strex::blas::{Blas, Gemm};
use strex::collective::{Collective, Job, Reduction, group};

use crate::Case;

for_each_vendor! {
    labels_are_ranges_under_a_vendors_profiler,
    a_profiler_that_cannot_be_loaded_is_only_a_warning,
    products_and_collectives_are_named_in_a_profile,
}

fn label_some_work() {
    let device = strex::open(0).unwrap();
    device.with_label("step", || device.with_label("layer\0one", || crate::saxpy(&device)));
}

fn labels_are_ranges_under_a_vendors_profiler(mut case: Case) {
    let library = case.folder().join("librocprofiler-sdk-roctx.so.1");
    if !library.exists() {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drivers/profiler.cpp");
        let mut compile = Command::new("c++");
        compile.args(["-shared", "-fPIC", source, "-o"]).arg(&library);
        assert!(compile.status().unwrap().success());
    }
    let folders = [case.library_folder(), case.folder()];
    case.env("STREX_DRIVER_PATH", std::env::join_paths(folders).unwrap());
    assert_eq!(case.child(label_some_work).succeeds().stderr, "");
    case.env(case.pick("NVTX_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES"), &library);
    assert_eq!(case.child(label_some_work).succeeds().stderr, "(step (layer one ))");
}

fn a_profiler_that_cannot_be_loaded_is_only_a_warning(mut case: Case) {
    case.env(case.pick("NVTX_INJECTION64_PATH", "HSA_TOOLS_LIB"), "libabsent.so");
    let ended = case.child(|| {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        label_some_work();
    });
    ended.succeeds().says(&["WARN", "labels will not be", case.pick("libabsent.so", "libroctx64")]);
}

fn products_and_collectives_are_named_in_a_profile(mut case: Case) {
    let path = case.folder().join("job.json");
    case.cards("*2").env("STREX_PROFILE", &path);
    case.child(|| {
        let devices = [0, 1].map(|index| strex::open(index).unwrap());
        let ranks = Job::alone().join_all(&devices).unwrap();
        let streams = devices.map(|device| device.stream());
        let mut x = streams.each_ref().map(|stream| stream.zeros::<f32>(6).unwrap());
        let (a, blas) = (streams[0].zeros::<f32>(12).unwrap(), Blas::new(&streams[0]).unwrap());
        blas.gemm(Gemm::new(2, 3, 4), &a, &a, &mut x[0]).unwrap();
        group(ranks.iter().zip(&streams).zip(&mut x).map(|((rank, stream), x)| {
            (rank, stream, Collective::all_reduce_in_place(x, Reduction::Sum))
        }))
        .unwrap();
    })
    .is_clean();
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let named = |category| {
        let found = events.iter().filter(|event| event["cat"] == category && event["ph"] == "X");
        Value::from_iter(found.map(|event| json!([event["name"], event["args"]["bytes"]])))
    };
    assert_eq!(named("gemm"), json!([["gemm 2×4 by 4×3, f32", 104]]));
    let reduce = json!(["all_reduce(6 × f32, Sum)", 24]);
    assert_eq!(named("collective"), json!([reduce, reduce]));
}
