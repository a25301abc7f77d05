//! Memory caps, as `strex run` sets them.

use crate::Case;

for_each_vendor! {
    a_large_test_fails_under_a_small_cap_and_passes_under_the_default,
    the_driver_is_never_asked_for_more_than_the_cap,
    the_runners_child_sees_one_card,
}

fn a_large_test_fails_under_a_small_cap_and_passes_under_the_default(mut case: Case) {
    let needs_1536_mib = || {
        let stream = strex::open(0).unwrap().stream();
        match stream.alloc::<u8>(1536 << 20) {
            Ok(mut buffer) => stream.fill(buffer.view_mut(buffer.len() - 4..).unwrap(), 1).unwrap(),
            Err(error) => {
                eprintln!("{error}");
                std::process::exit(1);
            }
        }
        stream.synchronize().unwrap();
    };
    case.cards("(memory=16GiB)");
    case.child_under(&["run", "--"], needs_1536_mib).is_clean();

    let capped = case.child_under(&["run", "--memory", "1GiB", "--"], needs_1536_mib);
    capped.says(&[
        "allocating 1.5",
        "cap of 1 GiB",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB",
        "strex run --memory",
    ]);
    assert_eq!(capped.status.code(), Some(1));
    assert_eq!(capped.stderr.to_lowercase().matches("out of").count(), 1, "{capped}");
}

fn the_driver_is_never_asked_for_more_than_the_cap(mut case: Case) {
    case.cards("(memory=16GiB)").env("TF_PER_DEVICE_MEMORY_LIMIT_MB", "1024").logged();
    for growth in ["false", "true"] {
        case.env("TF_FORCE_GPU_ALLOW_GROWTH", growth);
        case.child(|| drop(strex::open(0).unwrap().stream().alloc::<u8>(1 << 20).unwrap()))
            .is_clean();

        let calls = case.calls();
        let is_request = |call: &&String| {
            ["cuMemAlloc_v2 ", "hipMalloc ", "cuMemCreate ", "hipMemCreate "]
                .iter()
                .any(|name| call.starts_with(name))
        };
        let mut total = 0;
        for request in calls.iter().filter(is_request) {
            assert!(request.ends_with("-> 0"), "{request}");
            total += request
                .split(' ')
                .find_map(|word| word.strip_prefix("bytes="))
                .unwrap()
                .parse::<u64>()
                .unwrap();
        }
        let least = if growth == "true" { 1 << 20 } else { 1 << 30 };
        assert!((least..=1 << 30).contains(&total), "{total} bytes with growth {growth}");
        std::fs::remove_file(case.folder().join("calls")).unwrap();
    }
}

fn the_runners_child_sees_one_card(mut case: Case) {
    let model = case.pick("h100", "mi300x");
    case.env("STANDIN_DEVICES", format!("{model}(name=a), {model}(name=b), {model}(name=c)"));
    case.env(case.pick("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "2,1");
    case.child_under(&["run", "--"], || {
        let [card] = strex::runtime().unwrap().devices() else { panic!("there is not one card") };
        assert_eq!(card.info().description.name(), "c (stand-in)");
    })
    .is_clean();
}
