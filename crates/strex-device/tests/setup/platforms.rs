use std::process::Command;

use strex_device::{Architecture, Device, Error, ErrorKind, Registry};

use crate::*;

enum Driver {
    Has(Card),
    Fails(ErrorKind),
}

use Driver::{Fails, Has};

/// The facade's platforms, with the two vendors played by simulators.
fn machine(cuda: Driver, rocm: Driver) -> Registry {
    let add = |registry: Registry, name: &'static str, driver| {
        registry.with(name, move || match &driver {
            Has(card) => Ok(sim([card.clone()]).platform()),
            Fails(kind) => Err(Error::new(*kind, format!("lib{name} said no"))),
        })
    };
    let registry = add(Registry::new(), "sim", Has(Card::h100()));
    add(add(registry, "cuda", cuda), "rocm", rocm).with("host", || Ok(strex_host::new_platform()))
}

fn on(registry: Registry, variables: &[(&str, &str)]) -> Result<Runtime> {
    start_logging();
    Runtime::new(registry, Options::new(), &Environment::from_iter(variables.iter().copied()))
}

fn chosen(runtime: &Runtime) -> &str {
    runtime.devices()[0].platform_name()
}

const ABSENT: Driver = Fails(ErrorKind::Absent);
const BROKEN: Driver = Fails(ErrorKind::BrokenDriver);

#[test]
fn the_first_platform_with_a_device_is_taken_and_absent_ones_are_passed_quietly() {
    assert_eq!(chosen(&on(machine(Has(Card::t4()), BROKEN), &[]).unwrap()), "cuda");
    assert_eq!(chosen(&on(machine(ABSENT, Has(Card::mi300x())), &[]).unwrap()), "rocm");
    let neither = on(machine(ABSENT, ABSENT), &[("STREX_PLATFORM", " ")]).unwrap();
    assert_eq!((chosen(&neither), neither.devices()[0].name()), ("host", "/device:CPU:0"));
    let reasons: Vec<_> = neither.unavailable().iter().map(ToString::to_string).collect();
    assert_eq!(
        reasons,
        ["cuda is unavailable: libcuda said no", "rocm is unavailable: librocm said no"]
    );
    assert_quiet();
}

#[test]
fn a_platform_that_is_not_needed_is_not_loaded() {
    let registry = machine(Has(Card::t4()), ABSENT).with("rocm", || panic!("loaded"));
    assert_eq!(on(registry, &[]).unwrap().open(0).unwrap().name(), "/device:GPU:0");
}

#[test]
fn the_other_vendors_cards_are_listed_as_left_out() {
    let runtime = on(machine(Has(Card::t4()), Has(Card::mi300x())), &[]).unwrap();
    let [card] = runtime.ignored() else { panic!("{:?}", runtime.ignored()) };
    assert_has(&card.to_string(), &["gfx942", "STREX_PLATFORM=rocm"]);
}

#[test]
fn falling_back_past_a_broken_driver_or_an_unfit_card_is_logged() {
    assert_eq!(chosen(&on(machine(BROKEN, ABSENT), &[]).unwrap()), "host");
    assert_logged_once(&["ERROR", "libcuda said no", "using host"]);
    let old = Card::t4().with_architecture(Architecture::cuda(3, 0));
    assert_eq!(chosen(&on(machine(Has(old), ABSENT), &[]).unwrap()), "host");
    assert_logged_once(&["ERROR", "capability is 3.0", "using host"]);
}

#[test]
fn with_no_subscriber_problems_reach_standard_error() {
    if std::env::var_os("IS_CHILD").is_some() {
        let variables = [("TF_FORCE_GPU_ALLOW_GROWTH", "on"), ("STREX_MEMORY_FRACTION", "2")];
        let environment = Environment::from_iter(variables);
        Runtime::new(machine(BROKEN, ABSENT), Options::tensorflow(), &environment).unwrap();
        return;
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "platforms::with_no_subscriber_problems_reach_standard_error"])
        .env("IS_CHILD", "1")
        .output()
        .unwrap();
    assert!(child.status.success());
    assert_has(
        &String::from_utf8_lossy(&child.stderr),
        &[
            "strex: error: STREX_MEMORY_FRACTION=\"2\"",
            "strex: warning: allow_growth = true",
            "strex: error: cuda is unavailable: libcuda said no; using host instead",
        ],
    );
}

#[test]
fn a_platform_that_is_insisted_on_has_no_fallback() {
    let insist = |cuda, name| on(machine(cuda, ABSENT), &[("STREX_PLATFORM", name)]);
    assert_eq!(chosen(&insist(Has(Card::t4()), " Sim\r").unwrap()), "sim");
    for (driver, kind) in [(ABSENT, ErrorKind::Absent), (BROKEN, ErrorKind::BrokenDriver)] {
        let error = insist(driver, "cuda").unwrap().open(0).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_has(&error.to_string(), &["libcuda said no"]);
    }
    let error = insist(ABSENT, "cdua").unwrap_err();
    assert_has(&error.to_string(), &["STREX_PLATFORM", "cdua", "cuda, rocm, host"]);
}

#[test]
fn a_platform_given_directly_is_not_overridden() {
    let runtime = runtime(&sim([]), Options::new(), &[("STREX_PLATFORM", "cuda")]).unwrap();
    assert_eq!(chosen(&runtime), "sim");
    assert_eq!(
        Device::open_with(sim([]).platform(), 0, Options::new()).unwrap().platform_name(),
        "sim"
    );
    assert_quiet();
}

#[test]
fn asking_for_no_gpu_gives_the_cpu_which_no_gpu_filter_touches() {
    for none in [("STREX_DEVICE_COUNT", "0"), ("STREX_VISIBLE_DEVICES", "-1")] {
        let variables =
            [none, ("STREX_MIN_MULTIPROCESSORS", "9999"), ("STREX_MIN_CAPABILITY", "7")];
        let card = Card::t4().with_multiprocessors(9999);
        assert_eq!(chosen(&on(machine(Has(card), ABSENT), &variables).unwrap()), "host");
    }
    assert_quiet();
}
