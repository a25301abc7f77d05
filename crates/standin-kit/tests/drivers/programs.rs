//! Whole programs.

use crate::Case;
use crate::case::assert_has;

#[path = "../../../strex/examples/digits/main.rs"]
mod digits;

for_each_vendor! {
    the_conformance_suite_passes,
    the_digits_example_learns,
}

fn the_conformance_suite_passes(mut case: Case) {
    let report = case.cards("*2").strex(&["check", "--json"]).succeeds().json();
    assert_eq!(report["device"]["platform"], case.vendor.name());
    let checks = report["checks"].as_array().unwrap().iter();
    let rest: Vec<_> =
        checks.filter(|check| check["outcome"] != "passed").map(|c| &c["name"]).collect();
    // No driver runs Rust, and HIP does not tell a kernel's parameters.
    let impossible = ["kernel/wrong-arguments", "kernel/rust-function"];
    assert_eq!(rest, impossible[case.pick(1, 0)..]);
}

fn the_digits_example_learns(case: Case) {
    let ended = case.child(|| digits::main().unwrap());
    assert_has(&ended.is_clean().stdout, &["(stand-in)"]);
    let accuracy = ended.stdout.trim_end().rsplit_once("accuracy ").unwrap().1;
    assert!(accuracy.trim_end_matches('%').parse::<f32>().unwrap() >= 95.0, "{ended}");
}

/// cudarc's declarations come from NVIDIA's header, so this checks the stand-in against them.
mod cudarc {
    for_each_vendor!(cuda, Cuda: its_safe_api_runs_on_the_stand_in);

    fn its_safe_api_runs_on_the_stand_in(mut case: crate::Case) {
        use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

        case.standins(|standins| standins.with_development_names());
        case.child(|| {
            let image = strex::cuda::compile(crate::SAXPY, &[], "sm_90").unwrap();
            let context = CudaContext::new(0).unwrap();
            let module = context.load_module(cudarc::nvrtc::Ptx::from_binary(image)).unwrap();
            let saxpy = module.load_function("saxpy").unwrap();
            let (first, second) = (context.new_stream().unwrap(), context.new_stream().unwrap());
            let x = first.clone_htod(&[1.0f32, 2.0]).unwrap();
            let mut y = first.alloc_zeros::<f32>(2).unwrap();
            let mut launch = second.launch_builder(&saxpy);
            launch.arg(&2.0f32).arg(&x).arg(&mut y).arg(&2usize);
            // SAFETY: the arguments match the kernel, which stays within two elements.
            unsafe { launch.launch(LaunchConfig::for_num_elems(2)) }.unwrap();
            assert_eq!(first.clone_dtoh(&y).unwrap(), [2.0, 4.0]);
        })
        .is_clean();
    }
}
