use std::fs;

use strex_device::{Architecture, BusAdjacency, ErrorKind};

use crate::*;

fn ordinals(runtime: &Runtime) -> Vec<usize> {
    runtime.devices().iter().map(|device| device.ordinal()).collect()
}

fn names(runtime: &Runtime) -> Vec<&str> {
    runtime.devices().iter().map(|device| device.name()).collect()
}

fn cards(count: usize) -> Sim {
    sim(vec![Card::t4(); count])
}

fn old_card() -> Card {
    Card::t4().with_architecture(Architecture::cuda(3, 0))
}

#[test]
fn devices_are_named_in_order_under_the_prefix() {
    let plain = runtime(&cards(2), Options::new(), &[]).unwrap();
    assert_eq!(names(&plain), ["/device:GPU:0", "/device:GPU:1"]);
    let worker = runtime(&cards(1), Options::new().name_prefix("/job:w/task:3/"), &[]).unwrap();
    assert_eq!(worker.open(0).unwrap().name(), "/job:w/task:3/device:GPU:0");
}

#[test]
fn a_card_that_is_too_old_is_left_out_and_never_gets_a_context() {
    let sim = sim([old_card(), Card::t4().with_architecture(Architecture::cuda(3, 5))]);
    let runtime = runtime(&sim, Options::new(), &[]).unwrap();
    assert_eq!(sim.resources().contexts_opened, 0);
    assert_eq!(runtime.open(0).unwrap().info().description.index(), 1);
    assert_has(runtime.ignored()[0].reason(), &["3.0", "3.5", "STREX_MIN_CAPABILITY"]);
    let error = runtime.open(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_has(&error.to_string(), &["no device 1", "compute capability is 3.0"]);
    assert_eq!(sim.device_resources(0).contexts_opened, 0);
    assert_eq!(sim.device_resources(1).contexts_opened, 1);
}

#[test]
fn a_minimum_capability_does_not_apply_to_other_vendors() {
    let new = Card::mi300x().with_architecture("gfx1310:xnack-".parse().unwrap());
    let small = Card::rx7900xtx().with_architecture("gfx1102".parse().unwrap());
    let sim = sim([Card::t4(), Card::mi300x(), new, small, Card::h100()]);
    let runtime = runtime(&sim, Options::new().min_capability(8, 0), &[]).unwrap();
    assert_eq!(ordinals(&runtime), [1, 2, 3, 4]);
}

#[test]
fn a_small_card_is_left_out_only_beside_a_larger_one() {
    let kept = |counts: &[u32], variables| {
        let sim = sim(counts.iter().map(|&count| Card::t4().with_multiprocessors(count)));
        runtime(&sim, Options::new(), variables).unwrap()
    };
    assert_eq!(ordinals(&kept(&[7, 7], &[])), [0, 1]);
    assert_eq!(ordinals(&kept(&[1], &[])), [0]);
    assert_eq!(ordinals(&kept(&[5, 6], &[])), [1]);
    assert_eq!(ordinals(&kept(&[68, 8], &[])), [0, 1]);
    assert_eq!(ordinals(&kept(&[68, 6], &[("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "0")])), [0, 1]);
    assert_eq!(ordinals(&kept(&[68, 6], &[("STREX_VISIBLE_DEVICES", "1")])), [1]);
    let uneven = kept(&[68, 6], &[]);
    assert_eq!(ordinals(&uneven), [0]);
    assert_has(uneven.ignored()[0].reason(), &["count is 6", "minimum is 8"]);
}

#[test]
fn a_large_card_that_is_too_old_does_not_push_out_a_small_one() {
    let sim = sim([old_card().with_multiprocessors(15), Card::t4().with_multiprocessors(2)]);
    assert_eq!(ordinals(&runtime(&sim, Options::new(), &[]).unwrap()), [1]);
}

#[test]
fn the_visible_list_gives_the_order_and_the_count_cuts_it() {
    let options = Options::new().visible_devices("3, 0,2,").device_count(2);
    let runtime = runtime(&cards(4), options, &[]).unwrap();
    assert_eq!(ordinals(&runtime), [3, 0]);
    assert_eq!(names(&runtime), ["/device:GPU:0", "/device:GPU:1"]);
    let ignored: Vec<_> = runtime.ignored().iter().map(ToString::to_string).collect();
    assert_has(&ignored[0], &["device: 1", "visible_devices"]);
    assert_has(&ignored[1], &["device: 2", "device_count is 2"]);
}

#[test]
fn runtimes_with_different_lists_work_side_by_side() {
    let sim = cards(2);
    let open = |list| runtime(&sim, Options::new().visible_devices(list), &[]).unwrap().open(0);
    let devices = ["0", "1"].map(|list| open(list).unwrap());
    assert_eq!(devices.each_ref().map(|device| device.info().description.index()), [0, 1]);
}

#[test]
fn a_bad_visible_list_is_an_error_that_names_the_entry() {
    for (list, entry) in [("0,0", "0 twice"), ("9", "entry 9"), ("0,x", "\"x\""), ("0 1", "0 1")] {
        let error = runtime(&cards(2), Options::new(), &[("STREX_VISIBLE_DEVICES", list)]);
        assert_has(&error.unwrap_err().to_string(), &["STREX_VISIBLE_DEVICES", entry]);
    }
}

#[test]
fn the_visible_list_counts_within_what_the_vendors_variables_leave() {
    let ids = |rocr: &str, hip: &str, list: &str| -> Vec<String> {
        let builder = strex_sim::Builder::from_vars(|name| match name {
            "STREX_SIM_DEVICES" => {
                Some((0..4).map(|n| format!("mi300x(name=card {n})")).collect::<Vec<_>>().join(","))
            }
            "ROCR_VISIBLE_DEVICES" => Some(rocr.into()),
            "HIP_VISIBLE_DEVICES" => Some(hip.into()),
            _ => None,
        });
        let options = Options::new().visible_devices(list);
        let runtime = runtime(&builder.unwrap().build(), options, &[]).unwrap();
        runtime.devices().iter().map(|device| device.info().description.name().into()).collect()
    };
    assert_eq!(ids("2,3", "1", ""), ["card 3"]);
    assert_eq!(ids("0", "0,1", ""), ["card 0"]);
    assert_eq!(ids("1,2,3", "2,0", "1"), ["card 1"]);
}

#[test]
fn virtual_devices_split_a_card_and_later_cards_stay_whole() {
    let runtime =
        runtime(&cards(2), Options::new().virtual_devices([[GIB, 3 * GIB]]), &[]).unwrap();
    assert_eq!(ordinals(&runtime), [0, 0, 1]);
    assert_eq!(names(&runtime), ["/device:GPU:0", "/device:GPU:1", "/device:GPU:2"]);
    let limits = [0, 1, 2].map(|index| runtime.open(index).unwrap().memory_limit());
    assert_eq!(limits[..2], [GIB, 3 * GIB]);
    assert!(limits[2] > 10 * GIB);
}

#[test]
fn virtual_devices_that_do_not_fit_the_machine_are_an_error() {
    let sim = sim([Card::t4().with_memory(4 * GIB)]);
    for (text, cause) in [("3GiB,2GiB", "asks for 5 GiB"), ("1GiB;1GiB", "splits 2 cards")] {
        let error = runtime(&sim, Options::new(), &[("STREX_VIRTUAL_DEVICES", text)]).unwrap_err();
        assert_has(&error.to_string(), &["STREX_VIRTUAL_DEVICES", cause]);
    }
    assert!(runtime(&sim, Options::new().virtual_devices([[u64::MAX; 2]]), &[]).is_err());
}

#[test]
fn an_unknown_numa_node_is_any_bus_and_is_not_reported() {
    start_logging();
    let sysfs = tempfile::tempdir().unwrap();
    let cases = [
        ("0000:01:00.0", Some("-1\n"), None),
        ("0000:02:00.0", None, None),
        ("0000:03:00.0", Some("garbage"), None),
        ("0000:04:00.0", Some("0\n"), Some(0)),
        ("0005:3B:00.0", Some("1\n"), Some(1)),
    ];
    for (id, contents, _) in cases {
        let folder = sysfs.path().join("bus/pci/devices").join(id.to_lowercase());
        fs::create_dir_all(&folder).unwrap();
        contents.inspect(|contents| fs::write(folder.join("numa_node"), contents).unwrap());
    }
    let sim = sim(cases.map(|(id, ..)| Card::t4().with_pci_bus_id(id)));
    let environment = Environment::empty().with_sysfs(sysfs.path());
    let runtime = Runtime::on_platform(sim.platform(), Options::new(), &environment).unwrap();
    for (index, (id, _, node)) in cases.into_iter().enumerate() {
        let adjacency = node.map_or(BusAdjacency::Any, BusAdjacency::Node);
        assert_eq!(runtime.devices()[index].bus_adjacency(), adjacency, "{id}");
        assert_eq!(runtime.open(index).unwrap().numa_node(), node, "{id}");
    }
    assert_quiet();
}
