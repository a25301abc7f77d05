use std::process::Command;
use std::sync::Arc;

use strex_platform::{DeviceInfo, ErrorKind, Result};
use strex_sim::{Builder, Card, Sim};

use crate::rig::Rig;

fn builder(variables: &[(&str, &str)]) -> Result<Builder> {
    Builder::from_vars(|name| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned()))
}

fn cards(builder: Builder) -> Vec<DeviceInfo> {
    let platform = builder.build().platform();
    (0..platform.device_count().unwrap()).map(|n| platform.describe(n).unwrap()).collect()
}

fn listed(list: &str) -> Vec<DeviceInfo> {
    cards(builder(&[("STREX_SIM_DEVICES", list)]).unwrap())
}

/// The places in the machine of the cards that the variables leave.
fn visible(list: &str, variables: &[(&str, &str)]) -> Vec<usize> {
    let all = listed(list);
    let shown = cards(builder(&[&[("STREX_SIM_DEVICES", list)], variables].concat()).unwrap());
    let place = |(ordinal, card): (usize, &DeviceInfo)| {
        let place = all.iter().position(|other| other.uuid == card.uuid).unwrap();
        assert_eq!(card.description.index(), ordinal);
        assert_eq!(card.description.pci_bus_id(), all[place].description.pci_bus_id());
        place
    };
    shown.iter().enumerate().map(place).collect()
}

#[test]
fn the_default_is_one_h100_and_describing_opens_nothing() {
    let sim = builder(&[("STREX_SIM_DEVICES", " "), ("STREX_SIM_SEED", "")]).unwrap().build();
    let platform = sim.platform();
    assert_eq!((platform.name(), platform.device_count().unwrap()), ("sim", 1));
    assert_eq!(
        platform.describe(0).unwrap().description.to_string(),
        "device: 0, name: NVIDIA H100 80GB HBM3, pci bus id: 0000:10:00.0, compute capability: 9.0"
    );
    assert_eq!(platform.describe(1).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(platform.open(1).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!((sim.resources().contexts_opened, sim.calls().len()), (0, 0));
}

#[test]
fn the_process_has_one_machine() {
    let [first, second] = [(); 2].map(|()| Sim::global().unwrap().platform());
    assert!(Arc::ptr_eq(&first, &second));
}

#[test]
fn the_platform_is_absent_when_hidden_and_an_error_when_misconfigured() {
    const NAME: &str =
        "environment::the_platform_is_absent_when_hidden_and_an_error_when_misconfigured";
    if std::env::var_os("STREX_SIM_TEST_CHILD").is_some() {
        let count = strex_sim::platform().and_then(|platform| platform.device_count());
        return println!("<{:?}>", count.map_err(|error| error.kind()));
    }
    for (name, value, expected) in [
        ("STREX_SIM_DEVICES", "h100,mi300x", "<Ok(2)>"),
        ("CUDA_VISIBLE_DEVICES", "", "<Err(Absent)>"),
        ("STREX_SIM_SEED", "soon", "<Err(InvalidArgument)>"),
    ] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([NAME, "--exact", "--nocapture"]).env("STREX_SIM_TEST_CHILD", "1");
        for inherited in [
            "STREX_SIM_DEVICES",
            "CUDA_VISIBLE_DEVICES",
            "HIP_VISIBLE_DEVICES",
            "ROCR_VISIBLE_DEVICES",
        ] {
            child.env_remove(inherited);
        }
        let output = String::from_utf8(child.env(name, value).output().unwrap().stdout).unwrap();
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn profiles_have_their_vendors_traits() {
    let sim = builder(&[("STREX_SIM_DEVICES", "h100,t4,mi300x,rx7900xtx")]).unwrap().build();
    let traits = [0, 1, 2, 3].map(|n| {
        let (info, device) = (sim.platform().describe(n).unwrap(), sim.platform().open(n).unwrap());
        (info.total_memory >> 30, info.wave_width, device.virtual_memory().unwrap().is_default())
    });
    assert_eq!(traits, [(80, 32, true), (16, 32, true), (192, 64, false), (24, 32, false)]);
}

#[test]
fn a_custom_card_takes_every_setting() {
    let text = "custom(name=Radeon (TM) X, arch=gfx90a:xnack-, memory=2GiB, free=1.5 GB, \
                multiprocessors=7, bus=0005:3B:00.0, no-pages, No_Peer)";
    let rig = Rig::new(builder(&[("STREX_SIM_DEVICES", text)]).unwrap());
    let info = rig.sim.platform().describe(0).unwrap();
    assert_eq!(
        info.description.to_string(),
        "device: 0, name: Radeon (TM) X, pci bus id: 0005:3B:00.0, gcn arch name: gfx90a:xnack-"
    );
    assert_eq!((info.total_memory, info.multiprocessors, info.wave_width), (2 << 30, 7, 64));
    assert_eq!(rig.device.memory_info().unwrap().free, 3 << 29);
    assert!(rig.device.virtual_memory().is_none());
    let built = Card::t4().with_page_size(4096).with_bandwidth(1024).without_peer_access();
    assert_eq!("t4(page=4K, bandwidth=1K, no-peer)".parse::<Card>().unwrap(), built);
}

#[test]
fn values_read_the_same_however_they_are_typed() {
    for text in [
        "h100*2\rmi300x\r",
        "H100, h100 ,MI300X,",
        "\"h100*2,mi300x\"\r\n",
        "\u{feff}2 * h100; mi300x ( )",
        "h100\r\nh100\r\n\r\nmi300x",
    ] {
        assert_eq!(listed(text), listed("h100,h100,mi300x"), "{text:?}");
    }
    assert_eq!(listed("None"), []);
    for seed in ["1000", " 1_000\r", "'0x3E8'"] {
        let settings = builder(&[("STREX_SIM_SEED", seed), ("STREX_SIM_SCHEDULE", " LATE\r")]);
        assert_eq!(settings.unwrap().build().seed(), 1000);
    }
}

#[test]
fn a_bad_value_names_its_variable_and_its_cause() {
    for (name, value, cause) in [
        ("STREX_SIM_DEVICES", "h100,h1000", "\"h1000\" is not a card"),
        ("STREX_SIM_DEVICES", "h100(memory=lots)", "\"lots\" is not a size"),
        ("STREX_SIM_DEVICES", "h100(colour=red)", "the settings are"),
        ("STREX_SIM_DEVICES", "h100(page=3MiB)", "power of two"),
        ("STREX_SIM_DEVICES", "h100(no-peer=false)", "takes no value"),
        ("STREX_SIM_DEVICES", "h100(free=1G", "parentheses"),
        ("STREX_SIM_DEVICES", "h100*99999999999", "at most 1024 cards"),
        ("STREX_SIM_DEVICES", ",", "no card"),
        ("STREX_SIM_SEED", "-1", "whole number"),
        ("STREX_SIM_SCHEDULE", "soon", "random, late or eager"),
    ] {
        let error = builder(&[(name, value)]).unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(message.starts_with(name) && message.contains(cause), "{message}");
    }
}

#[test]
fn nvidia_cards_obey_cuda_visible_devices() {
    let shown = |list: &str| visible("h100*4", &[("CUDA_VISIBLE_DEVICES", list)]);
    assert_eq!(shown("2, 0"), [2, 0]);
    assert_eq!(shown("1,-1,2"), [1]);
    assert_eq!(shown("1,4,2"), [1]);
    assert_eq!(shown("1,1,2"), [1]);
    assert_eq!([shown(""), shown("GPU-")], [[0; 0]; 2]);
    let uuid = listed("h100*4").remove(3).uuid.unwrap();
    assert_eq!([shown(&uuid), shown(&uuid[..12].to_uppercase())], [[3]; 2]);
    assert_eq!(visible("h100", &[("ROCR_VISIBLE_DEVICES", ""), ("HIP_VISIBLE_DEVICES", "")]), [0]);
}

#[test]
fn hip_indexes_what_rocr_leaves_and_falls_back_to_the_cuda_variable() {
    let [rocr, hip, cuda] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    let shown = |variables: &[(&str, &str)]| visible("mi300x*4", variables);
    assert_eq!(shown(&[(rocr, "2,3"), (hip, "1")]), [3]);
    assert_eq!(shown(&[(rocr, "0"), (hip, "0,1")]), [0]);
    assert_eq!(shown(&[(rocr, "2,3"), (cuda, "1")]), [3]);
    assert_eq!(shown(&[(hip, "2"), (cuda, "1")]), [2]);
    assert_eq!(shown(&[(rocr, &listed("mi300x*4").remove(1).uuid.unwrap())]), [1]);
    assert_eq!(visible("h100,mi300x,h100", &[(cuda, "-1"), (hip, "0")]), [1]);
    assert_eq!(visible("h100,mi300x,h100", &[(cuda, "1"), (hip, "-1")]), [2]);
}

#[test]
fn one_vendors_cards_can_be_kept() {
    let kept =
        |list| cards(builder(&[("STREX_SIM_DEVICES", list)]).unwrap().retain_cards(Card::is_amd));
    assert_eq!(kept("h100,mi300x")[0].uuid, listed("h100,mi300x")[1].uuid);
    assert_eq!(kept("h100"), []);
}

#[test]
fn from_the_environment_a_race_loses_the_device() {
    let rig = Rig::new(builder(&[("STREX_SIM_SEED", "77")]).unwrap());
    let x = rig.allocate(2);
    rig.fill(rig.a, x, 0, 2).unwrap();
    for error in [rig.add(rig.b, x, x + 1, 1).unwrap_err(), rig.sync(rig.a).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::DeviceLost);
        let named = |part| error.to_string().contains(part);
        assert!(["a fill", "kernel `add`", "seed 77"].into_iter().all(named), "{error}");
    }
}
