//! strex on AMD's runtime, in the cases that the conformance suite leaves out: the process's exit,
//! bad images, and a driver that refuses.

use strex::{Device, ErrorKind, Grid, MemoryKind, Options};

use crate::child::in_a_child;
use crate::{card, hip_release, launch};

const MIB: usize = 1 << 20;
const ONE: Grid = Grid::new([1; 3], [1; 3]);

const SOURCE: &str = r#"
extern "C" __global__ void kernel(const unsigned* rounds, unsigned* out) {
    unsigned state = 1;
    for (unsigned round = 0; round < *rounds; round++) state = (state ^ state >> 13) * 1664525u + round;
    *out = state;
}"#;

fn has_pages() -> bool {
    hip_release() >= (6, 2)
}

fn assert_works(device: &Device) {
    assert_eq!(launch::<u32, u32>(device, SOURCE, ONE, &[1], 1), [1_664_525]);
}

#[test]
#[ignore = "needs the emulated card"]
fn a_process_exits_cleanly_with_work_pending_and_memory_in_use() {
    for kind in ["regions"].into_iter().chain(has_pages().then_some("pages")) {
        // The C library then overwrites what is freed, so that a use of it at the exit shows.
        let variables = [("STREX_MEMORY_KIND", kind), ("MALLOC_PERTURB_", "165")];
        let (status, errors) = in_a_child(&variables, || {
            let (stream, module) = (card().stream(), card().compile(SOURCE).unwrap());
            let rounds = stream.upload(&[2_000_000u32]).unwrap();
            let mut out = stream.zeros::<u32>(1).unwrap();
            // SAFETY: the arguments match, and each buffer has the one element that the kernel uses.
            unsafe { stream.launch(&module.kernel("kernel").unwrap(), ONE, (&rounds, &mut out)) }
                .unwrap();
            stream.then(drop).unwrap();
            std::process::exit(3);
        });
        assert_eq!(status.code(), Some(3), "with {kind}, {status}: {errors}");
    }
}

#[test]
#[ignore = "needs the emulated card"]
fn a_garbage_image_and_another_processors_are_refused_and_the_card_goes_on() {
    let device = card();
    for image in [vec![7; 256], strex::rocm::compile(SOURCE, &[], "gfx1100").unwrap()] {
        // SAFETY: the second image is whole. The first starts as no format does, so HIP reads no sizes.
        let error = unsafe { device.load(&image) }.and_then(|m| m.kernel("kernel")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains("loading an image on gfx9"), "{error}");
        assert_works(&device);
    }
}

#[test]
#[ignore = "needs the emulated card"]
fn asking_for_pages_gives_them_or_an_error_that_names_the_version() {
    let (major, minor) = hip_release();
    let platform = strex::registry().platform("rocm").unwrap();
    match Device::open_with(platform, 0, Options::new().memory_kind(MemoryKind::Pages)) {
        Ok(device) if has_pages() => {
            assert_works(&device);
            let error = device.stream().alloc::<u8>(9 << 30).unwrap_err();
            assert_eq!(error.detail().map(strex::OutOfMemory::memory), Some(MemoryKind::Pages));
        }
        Err(error) if !has_pages() => {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            assert!(error.to_string().contains(&format!("HIP {major}.{minor}")), "{error}");
        }
        other => panic!("HIP {major}.{minor} gave {other:?}"),
    }
}

#[test]
#[ignore = "needs the emulated card"]
fn refused_mappings_give_regions_one_warning_and_no_leak() {
    if !has_pages() {
        strex_test::skip!("strex maps no pages before HIP 6.2");
    }
    let variables = [("STREX_MEMORY_KIND", "pages"), ("EMULATED_CARD_FAIL", "mappings")];
    let (status, errors) = in_a_child(&variables, || {
        let platform = strex::registry().platform("rocm").unwrap();
        let round = |device: Device| {
            for len in [1000, 3 * MIB, 9 * MIB] {
                let (stream, data) = (device.stream(), vec![7u8; len]);
                assert!(stream.download(&stream.upload(&data).unwrap()).unwrap() == data);
            }
            device.trim().unwrap();
            device.memory_info().unwrap().free
        };
        // HIP takes some memory for itself on first use.
        let regions = Options::new().memory_kind(MemoryKind::Regions);
        let free = round(Device::open_with(platform, 0, regions).unwrap());
        assert_eq!(round(card()), free);
    });
    let warnings = Vec::from_iter(errors.lines().filter(|line| line.starts_with("strex:")));
    assert!(status.success() && warnings.len() == 1, "{status}: {errors}");
    for words in ["the driver refused", "using regions instead of pages"] {
        assert!(warnings[0].contains(words), "{errors}");
    }
}
