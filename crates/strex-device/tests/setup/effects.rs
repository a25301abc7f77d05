//! Each setting must change what the driver is asked for, under each of its names.

use strex_device::{Device, ErrorKind, MemoryKind};
use strex_sim::Call;

use crate::*;

const CAP: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";

fn card() -> Sim {
    sim([Card::t4().with_memory(16 * GIB)])
}

fn open(sim: &Sim, options: Options, variables: &[(&str, &str)]) -> Device {
    runtime(sim, options, variables).unwrap().open(0).unwrap()
}

fn alloc(device: &Device, bytes: u64) -> Result<impl Sized + use<>> {
    device.stream().alloc::<u8>(bytes as usize)
}

/// The sizes of the device memory that the driver was asked for.
fn requests(sim: &Sim) -> Vec<u64> {
    let calls = sim.calls().into_iter();
    calls
        .filter(|record| matches!(record.call, Call::Allocate | Call::Map))
        .map(|r| r.bytes)
        .collect()
}

#[test]
fn a_runtime_gives_the_same_device_to_every_thread() {
    let sim = card();
    let runtime = runtime(&sim, Options::new(), &[]).unwrap();
    let devices = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| runtime.open(0).unwrap())).map(|t| t.join().unwrap())
    });
    assert!(devices.iter().all(|device| *device == devices[0]));
    assert_eq!(sim.resources().contexts_opened, 1);
}

#[test]
fn memory_grows_on_demand_unless_growth_is_off() {
    let held = |options, variables| {
        let sim = card();
        let _buffer = alloc(&open(&sim, options, variables), 1024).unwrap();
        sim.resources().device_bytes
    };
    assert_eq!(held(Options::new(), &[]), 2 * MIB);
    assert_eq!(held(Options::tensorflow(), &[("TF_FORCE_GPU_ALLOW_GROWTH", "True")]), 2 * MIB);
    assert_eq!(held(Options::tensorflow(), &[("STREX_MEMORY_FRACTION", "0.25")]), 4 * GIB);
    for (options, variables) in [
        (Options::tensorflow(), &[("STREX_MEMORY_RESERVE", "1GiB")][..]),
        (
            Options::new(),
            &[("STREX_ALLOW_GROWTH", "0"), ("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "1024")],
        ),
        (Options::new().memory_reserve(GIB), &[("TF_FORCE_GPU_ALLOW_GROWTH", "false")]),
    ] {
        assert_eq!(held(options, variables), 15 * GIB, "{variables:?}");
    }
}

#[test]
fn under_a_cap_the_driver_is_never_asked_for_more_on_either_vendor() {
    for card in [Card::t4(), Card::mi300x()] {
        for options in [Options::new(), Options::tensorflow()] {
            for variable in [(CAP, "1024"), ("STREX_MEMORY_CAP", "1GiB")] {
                let sim = sim([card.clone().with_memory(16 * GIB)]);
                let device = open(&sim, options.clone(), &[variable]);
                let _buffer = alloc(&device, 512 * MIB).unwrap();
                let error = alloc(&device, 1536 * MIB).err().unwrap();
                assert_eq!(error.kind(), ErrorKind::OutOfMemory);
                assert_has(&error.to_string(), &["cap of 1 GiB", variable.0]);
                assert_eq!(error.to_string().contains("strex run --memory"), variable.0 == CAP);
                assert!(requests(&sim).iter().sum::<u64>() <= GIB);
                assert!(sim.calls().iter().all(|record| record.error.is_none()));
            }
        }
    }
    assert_quiet();
}

#[test]
fn virtual_devices_have_their_own_limits_and_share_the_cap() {
    let sim = card();
    let options = Options::new().virtual_devices([[GIB, GIB]]);
    let runtime = runtime(&sim, options, &[(CAP, "1536")]).unwrap();
    let [first, second] = [0, 1].map(|index| runtime.open(index).unwrap());
    let _whole = alloc(&first, GIB).unwrap();
    assert_has(&alloc(&first, 1).err().unwrap().to_string(), &["virtual_devices"]);
    assert_has(&alloc(&second, GIB).err().unwrap().to_string(), &["cap of 1.5 GiB", CAP]);
    alloc(&second, 512 * MIB).unwrap();
    assert_eq!(sim.resources().peak_device_bytes, 1536 * MIB);
}

#[test]
fn without_garbage_collection_idle_regions_stay() {
    let regrows = |variables| {
        let options = Options::new().memory_cap(64 * MIB).memory_kind(MemoryKind::Regions);
        let device = open(&card(), options, variables);
        drop(alloc(&device, 32 * MIB).unwrap());
        alloc(&device, 60 * MIB).is_ok()
    };
    assert!(regrows(&[]));
    assert!(!regrows(&[("STREX_GARBAGE_COLLECTION", "off")]));
    assert!(!regrows(&[("TF_ENABLE_GPU_GARBAGE_COLLECTION", "false")]));
}

#[test]
fn the_kind_of_memory_and_the_policy_choose_the_drivers_calls() {
    let maps = |variables| {
        let sim = card();
        alloc(&open(&sim, Options::new(), variables), 3 * MIB).unwrap();
        assert_ne!(sim.count(Call::Map) > 0, sim.count(Call::Allocate) > 0);
        sim.count(Call::Map) > 0
    };
    let tensorflow = ("STREX_ALLOCATOR_POLICY", "tensorflow");
    let (alone, paged) = ([tensorflow], [tensorflow, ("STREX_MEMORY_KIND", "pages")]);
    assert!(maps(&[]) && maps(&paged));
    assert!(!maps(&[("STREX_MEMORY_KIND", "regions")]) && !maps(&alone));
}

#[test]
fn an_allocation_waits_for_frees_as_long_as_it_is_told_to() {
    let device = open(&card(), Options::new().memory_cap(4 * MIB), &[("STREX_FREE_WAIT_MS", "80")]);
    let _all = alloc(&device, 4 * MIB).unwrap();
    let start = std::time::Instant::now();
    assert!(alloc(&device, MIB).is_err());
    assert!(start.elapsed().as_millis() >= 80);
}

#[test]
fn the_pinned_limit_bounds_pinned_memory() {
    for variable in [("STREX_PINNED_LIMIT", "8MiB"), ("TF_GPU_HOST_MEM_LIMIT_IN_MB", "8")] {
        let device = open(&card(), Options::new(), &[variable]);
        device.alloc_pinned::<u8>(1 << 20).unwrap();
        assert_eq!(device.alloc_pinned::<u8>(9 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

#[test]
fn pinned_memory_is_pooled_for_each_numa_node() {
    start_logging();
    let sysfs = tempfile::tempdir().unwrap();
    let cards = [("0000:01:00.0", "0"), ("0000:02:00.0", "0"), ("0000:81:00.0", "1")];
    for (id, node) in cards {
        let folder = sysfs.path().join("bus/pci/devices").join(id);
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("numa_node"), node).unwrap();
    }
    let sim = sim(cards.map(|(id, _)| Card::t4().with_pci_bus_id(id)));
    let environment = Environment::empty().with_sysfs(sysfs.path());
    let runtime = Runtime::on_platform(sim.platform(), Options::new(), &environment).unwrap();
    let devices = [0, 1, 2].map(|index| runtime.open(index).unwrap());
    let _buffer = devices[0].alloc_pinned::<u8>(4096).unwrap();
    assert_eq!(devices.map(|device| device.pinned_stats().in_use_bytes), [4096, 4096, 0]);
}

#[test]
fn each_device_records_to_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.trace");
    let variables = [("STREX_RECORD", path.to_str().unwrap())];
    let runtime = runtime(&sim(vec![Card::t4(); 2]), Options::new(), &variables).unwrap();
    alloc(&runtime.open(0).unwrap(), 1111).unwrap();
    alloc(&runtime.open(1).unwrap(), 2222).unwrap();
    alloc(&open(&card(), Options::new(), &variables), 3333).unwrap();
    for (name, bytes) in
        [("job.trace", " 1111"), ("job.1.trace", " 2222"), ("job.2.trace", " 3333")]
    {
        assert_has(&std::fs::read_to_string(folder.path().join(name)).unwrap(), &[bytes]);
    }
}
