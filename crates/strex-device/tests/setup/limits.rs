use strex_device::{ErrorKind, MemoryKind};
use strex_sim::Call;

use crate::*;

fn card(total: u64, free: u64) -> Sim {
    sim([Card::h100().with_memory(total).with_free_memory(free)])
}

fn limit(total: u64, free: u64, options: Options) -> Result<u64> {
    runtime(&card(total, free), options, &[])?.memory_limit(0)
}

#[test]
fn the_default_limit_is_what_is_available_less_a_reserve() {
    for (free, reserve) in [
        (GIB, 200 * MIB),
        (2 * GIB - 1, 200 * MIB),
        (2 * GIB, 300 * MIB),
        (6000 * MIB, 300 * MIB),
        (80 * GIB, 4 * GIB),
    ] {
        assert_eq!(limit(80 * GIB, free, Options::new()).unwrap(), free - reserve);
    }
    assert_quiet();
}

#[test]
fn a_card_with_no_more_than_the_reserve_is_used_whole() {
    for free in [150 * MIB, 200 * MIB] {
        assert_eq!(limit(GIB, free, Options::new()).unwrap(), free);
    }
}

#[test]
fn free_memory_above_the_total_is_clamped() {
    assert_eq!(limit(20 * GIB, 55 * GIB, Options::new()).unwrap(), 19 * GIB);
}

#[test]
fn a_card_with_nothing_free_needs_an_explicit_limit() {
    let error = limit(8 * GIB, 0, Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_has(&error.to_string(), &["0 B available of 8 GiB", "STREX_MEMORY_CAP"]);
    assert_eq!(limit(8 * GIB, 0, Options::new().memory_cap(GIB)).unwrap(), GIB);
    assert_eq!(limit(8 * GIB, 0, Options::new().memory_fraction(0.5)).unwrap(), 4 * GIB);
}

#[test]
fn a_fraction_multiplies_total_memory_and_warns_if_that_is_not_free() {
    assert_eq!(limit(16 * GIB, 6 * GIB, Options::new().memory_fraction(0.25)).unwrap(), 4 * GIB);
    assert_eq!(limit(16 * GIB, 16 * GIB, Options::new().memory_fraction(1.0)).unwrap(), 16 * GIB);
    assert_quiet();
    assert_eq!(limit(16 * GIB, 6 * GIB, Options::new().memory_fraction(0.5)).unwrap(), 8 * GIB);
    assert_logged_once(&["WARN", "8 GiB", "only 6 GiB is available", "memory_fraction"]);
}

#[test]
fn a_given_reserve_replaces_the_default_and_also_bounds_a_fraction() {
    let reserve = |bytes| Options::new().memory_reserve(bytes);
    assert_eq!(limit(16 * GIB, 10 * GIB, reserve(0)).unwrap(), 10 * GIB);
    assert_eq!(limit(16 * GIB, 10 * GIB, reserve(4 * GIB).memory_fraction(0.5)).unwrap(), 6 * GIB);
    assert_eq!(limit(16 * GIB, 10 * GIB, reserve(GIB).memory_fraction(0.5)).unwrap(), 8 * GIB);
    assert_quiet();
    assert_eq!(limit(16 * GIB, 10 * GIB, reserve(11 * GIB)).unwrap(), 10 * GIB - 512 * MIB);
    assert_logged_once(&["WARN", "memory_reserve is ignored", "11 GiB"]);
}

#[test]
fn the_cap_bounds_every_kind_of_limit_and_raises_none() {
    let capped = Options::new().memory_cap(GIB);
    assert_eq!(limit(16 * GIB, 16 * GIB, capped.clone()).unwrap(), GIB);
    assert_eq!(limit(16 * GIB, 16 * GIB, capped.clone().memory_fraction(0.5)).unwrap(), GIB);
    assert_eq!(
        limit(16 * GIB, 16 * GIB, capped.clone().virtual_devices([[2 * GIB]])).unwrap(),
        GIB
    );
    assert_eq!(limit(16 * GIB, 500 * MIB, capped).unwrap(), 300 * MIB);
}

#[test]
fn pages_on_a_card_without_them_are_not_silently_regions() {
    let sim = sim([Card::t4().without_pages()]);
    runtime(&sim, Options::new(), &[]).unwrap().open(0).unwrap();
    assert_quiet();
    runtime(&sim, Options::new().memory_kind(MemoryKind::Pages), &[]).unwrap().open(0).unwrap();
    assert_logged_once(&["WARN", "memory_kind", "using regions"]);
}

#[test]
fn a_device_that_failed_to_open_can_be_tried_again() {
    let sim = card(GIB, GIB);
    let runtime = runtime(&sim, Options::new(), &[]).unwrap();
    sim.fail_next(Call::MemoryInfo, ErrorKind::Driver);
    assert_has(&runtime.open(0).unwrap_err().to_string(), &["opening /device:GPU:0"]);
    assert_eq!(runtime.open(0).unwrap().memory_limit(), 824 * MIB);
}

/// The limit of a card with 3 GiB free, in a system that has 121 GiB and can reclaim nearly all.
fn limit_beside_a_file_cache(card: Card) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let line = |name, gibibytes: u64| format!("{name}: {:>12} kB\n", gibibytes << 20);
    let meminfo = line("MemTotal", 121) + &line("MemFree", 3) + &line("MemAvailable", 100);
    std::fs::write(folder.path().join("meminfo"), meminfo).unwrap();
    let (sim, environment) = (sim([card.with_free_memory(3 * GIB)]), Environment::empty());
    let environment = environment.with_procfs(folder.path());
    Runtime::on_platform(sim.platform(), Options::new(), &environment)
        .unwrap()
        .memory_limit(0)
        .unwrap()
}

#[test]
fn only_memory_that_is_shared_with_the_system_counts_what_the_system_can_reclaim() {
    let card = |gibibytes| Card::h100().with_memory(gibibytes * GIB);
    assert_eq!(limit_beside_a_file_cache(card(121).integrated()), 95 * GIB);
    assert_eq!(limit_beside_a_file_cache(card(121)), 3 * GIB - 300 * MIB);
    // This much was set aside by the firmware.
    assert_eq!(limit_beside_a_file_cache(card(16).integrated()), 3 * GIB - 300 * MIB);
}

#[test]
fn running_out_blames_other_programs_only_if_they_hold_the_card() {
    let complaint = |free| {
        let device = runtime(&card(8 * GIB, free), Options::new(), &[]).unwrap().open(0).unwrap();
        device.stream().alloc::<u8>(8 << 30).unwrap_err().to_string()
    };
    assert_has(&complaint(4 * GIB), &["stop other programs that use this memory"]);
    assert!(!complaint(8 * GIB - 400 * MIB).contains("other"));
}

#[test]
fn reaching_a_shared_cap_is_not_called_a_full_device() {
    let (sim, options) = (card(8 * GIB, 8 * GIB), || Options::new().memory_cap(64 * MIB));
    let [first, second] = [(); 2].map(|()| runtime(&sim, options(), &[]).unwrap().open(0).unwrap());
    let _held = first.stream().alloc::<u8>(40 << 20).unwrap();
    let complaint = second.stream().alloc::<u8>(40 << 20).unwrap_err().to_string();
    assert_has(&complaint, &["have reached their cap", "cap of 64 MiB"]);
    assert!(
        !complaint.contains("exhausted") && !complaint.contains("other programs"),
        "{complaint}"
    );
}
