//! Drivers and compilers that are missing, old, incomplete or broken.

use std::env;

use standin_kit::Standins;
use strex::ErrorKind;

use crate::case::assert_has;
use crate::{Case, SAXPY, saxpy};

for_each_vendor! {
    a_driver_is_found_by_its_versioned_name_alone,
    with_no_driver_the_probe_lists_the_names_and_the_cpu_works,
    a_driver_with_no_device_is_passed_over_in_silence,
    an_old_driver_is_called_old,
    a_missing_required_symbol_is_named,
    an_unknown_status_at_start_is_reported,
    a_missing_optional_symbol_costs_only_its_capability,
    a_missing_compiler_costs_only_compiling,
    a_card_that_is_newer_than_the_compiler_crashes_nothing,
    a_rejected_source_is_reported_in_its_own_lines,
    describing_a_card_creates_no_context,
    the_visibility_variables_choose_the_cards,
}

fn probe(case: &Case) -> strex::Error {
    strex::registry().platform(case.vendor.name()).unwrap_err()
}

fn runs_on(platform: &str) {
    let device = strex::open(0).unwrap();
    assert_eq!(device.platform_name(), platform);
    saxpy(&device);
}

/// The probe fails with these words, the CPU takes over, and standard error says both.
#[track_caller]
fn falls_back_loudly(case: &Case, phrases: &[&str]) {
    let ended = case.child(|| {
        let error = probe(case);
        assert_eq!(error.kind(), ErrorKind::BrokenDriver, "{error}");
        assert_has(error, phrases);
        runs_on("host");
    });
    ended.succeeds().says(phrases).says(&["using host instead"]);
    assert_eq!(ended.stderr.lines().count(), 1, "{ended}");
}

fn a_driver_is_found_by_its_versioned_name_alone(mut case: Case) {
    // The stand-in gets the name that is tried first, so that no real driver on this machine wins.
    let (platform, folder) = (case.vendor.name(), case.folder());
    let link = folder.join(case.pick("libcuda.so.1", "libamdhip64.so.7"));
    if !link.exists() {
        let standins = Standins::built().unwrap().folder().unwrap();
        std::os::unix::fs::symlink(standins.join(case.vendor.driver_file()), link).unwrap();
    }
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let search = env::join_paths([folder].into_iter().chain(env::split_paths(&inherited))).unwrap();
    // With `STREX_DRIVER_PATH` empty, the loader's own search path is used.
    case.env("LD_LIBRARY_PATH", search)
        .env("STREX_DRIVER_PATH", "")
        .env("STREX_PLATFORM", platform);
    let ended = case.child(|| {
        let device = strex::open(0).unwrap();
        assert_has(&device, &["(stand-in)"]);
        let stream = device.stream();
        assert_eq!(stream.download(&stream.upload(&[1, 2]).unwrap()).unwrap(), [1, 2]);
    });
    ended.is_clean();
}

fn with_no_driver_the_probe_lists_the_names_and_the_cpu_works(mut case: Case) {
    let empty = case.folder();
    case.env("STREX_DRIVER_PATH", &empty);
    case.child(|| {
        let error = probe(&case);
        assert_eq!(error.kind(), ErrorKind::Absent);
        assert_has(error, &[case.vendor.driver_file(), empty.to_str().unwrap(), "install"]);
        runs_on("host");
    })
    .is_clean();
}

fn a_driver_with_no_device_is_passed_over_in_silence(mut case: Case) {
    case.env("STANDIN_DEVICES", "none");
    case.child(|| {
        let error = probe(&case);
        assert_eq!(error.kind(), ErrorKind::Absent);
        assert_has(error, &["100", "_VISIBLE_DEVICES"]);
        runs_on("host");
    })
    .is_clean();
}

fn an_old_driver_is_called_old(mut case: Case) {
    let needed = case.pick("CUDA 12", "ROCm 6");
    falls_back_loudly(case.standins(|standins| standins.old()), &["too old", needed]);
}

fn a_missing_required_symbol_is_named(mut case: Case) {
    let symbol = case.pick("cuEventRecord", "hipEventRecord");
    falls_back_loudly(case.standins(|standins| standins.without_symbol(symbol)), &[symbol]);
}

fn an_unknown_status_at_start_is_reported(mut case: Case) {
    let init = case.pick("cuInit", "hipInit");
    falls_back_loudly(case.env("STANDIN_FAIL", format!("{init}=12345")), &[init, "12345"]);
}

fn a_missing_optional_symbol_costs_only_its_capability(mut case: Case) {
    let symbols =
        ["cuMemMap", "hipMemMap", "cuGraphLaunch", "hipGraphLaunch", "cuFuncGetParamInfo"];
    case.standins(|all| symbols.iter().fold(all, |rest, name| rest.without_symbol(name)));
    case.child(|| {
        runs_on(case.vendor.name());
        let error = strex::open(0).unwrap().stream().capture(|| Ok(())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    })
    .is_clean();
}

fn a_missing_compiler_costs_only_compiling(mut case: Case) {
    case.standins(|standins| standins.without_compilers());
    case.child(|| {
        let device = strex::open(0).unwrap();
        let error = device.compile(SAXPY).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_has(error, &[case.pick("libnvrtc.so", "libhiprtc.so"), "install", "precompiled"]);
        assert_eq!(
            device.stream().download(&device.stream().zeros::<u8>(2).unwrap()).unwrap(),
            [0, 0]
        );
    })
    .is_clean();
}

fn a_card_that_is_newer_than_the_compiler_crashes_nothing(mut case: Case) {
    case.cards(case.pick("(arch=13.1)", "(arch=gfx950)"));
    case.child(|| match case.vendor.name() {
        // The driver compiles older PTX.
        "cuda" => runs_on("cuda"),
        _ => {
            let error = strex::open(0).unwrap().compile(SAXPY).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert_has(error, &["gfx950", "only for gfx90a"]);
        }
    })
    .is_clean();
}

fn a_rejected_source_is_reported_in_its_own_lines(case: Case) {
    case.child(|| {
        let source = "\nextern \"C\" __global__ void f() { misspelt(); }";
        let error = strex::open(0).unwrap().compile(source).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile);
        assert_has(error, &["kernel.cu:2:", "misspelt"]);
    })
    .is_clean();
}

fn describing_a_card_creates_no_context(mut case: Case) {
    case.cards("(name=Card, memory=3GiB, multiprocessors=77, bus=0005:3B:00.0)").logged();
    case.child(|| {
        let info = strex::runtime().unwrap().devices()[0].info();
        let architecture = case.pick("compute capability: 9.0", "gcn arch name: gfx942");
        let start = "device: 0, name: Card (stand-in), pci bus id: 0005:3b:00.0";
        assert_has(&info.description, &[start, architecture]);
        assert_eq!((info.total_memory, info.multiprocessors), (3 << 30, 77));
        assert_eq!((info.wave_width, info.max_threads_per_block), (case.pick(32, 64), 1024));
        assert_eq!(info.uuid.as_ref().unwrap().len(), case.pick(40, 20));
    })
    .is_clean();
    let calls = case.calls().join("\n");
    assert!(
        ["Ctx", "SetDevice", "Mem"]
            .iter()
            .all(|part| !calls.replace("TotalMem", "").contains(part)),
        "{calls}"
    );
}

fn the_visibility_variables_choose_the_cards(mut case: Case) {
    let model = case.pick("h100", "mi300x");
    let cards = ["a", "b", "c", "d"].map(|name| format!("{model}(name={name})"));
    case.env("STANDIN_DEVICES", cards.join(","));
    let names = |case: &Case| -> String {
        let listing = case.strex(&["devices", "--json"]).succeeds().json();
        let descriptions = listing["devices"].as_array().unwrap().iter().map(|d| &d["description"]);
        descriptions
            .map(|text| &text.as_str().unwrap().split("name: ").nth(1).unwrap()[..1])
            .collect()
    };
    assert_eq!(names(&case), "abcd");
    if case.vendor.name() == "cuda" {
        assert_eq!(names(case.env("CUDA_VISIBLE_DEVICES", "3,1,x,0")), "db");
    } else {
        assert_eq!(
            names(case.env("ROCR_VISIBLE_DEVICES", "2,3").env("HIP_VISIBLE_DEVICES", "1")),
            "d"
        );
        assert_eq!(
            names(case.env("ROCR_VISIBLE_DEVICES", "0").env("HIP_VISIBLE_DEVICES", "0,1")),
            "a"
        );
    }
}
