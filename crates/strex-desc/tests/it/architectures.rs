use strex_desc::{Architecture, Capability, Family, GfxTarget};

fn parse(text: &str) -> Architecture {
    text.parse().unwrap()
}

#[test]
fn a_gfx_name_is_read_from_the_right() {
    for (name, version) in [("gfx90a", (9, 0, 10)), ("gfx1100", (11, 0, 0)), ("gfx942", (9, 4, 2))]
    {
        assert_eq!(parse(name).gfx().unwrap().version(), Some(version));
    }
}

#[test]
fn features_have_three_states_and_print_in_order() {
    let target: GfxTarget = " GFX90A:xnack-:sramecc+ ".parse().unwrap();
    assert_eq!(target.to_string(), "gfx90a:sramecc+:xnack-");
    assert_eq!(target.processor(), "gfx90a");
    let features = ["sramecc", "xnack", "tgsplit"].map(|name| target.feature(name));
    assert_eq!(features, [Some(true), Some(false), None]);
    assert_eq!(parse("amdgcn-amd-amdhsa--gfx900:xnack-"), parse("gfx900:xnack-"));
}

#[test]
fn a_generic_target_has_a_family_and_no_version() {
    let generic = parse("gfx9-4-generic:xnack+");
    assert!(generic.gfx().unwrap().is_generic());
    assert_eq!(generic.gfx().unwrap().version(), None);
    assert_eq!(generic.family(), Some(Family::Gfx9));
}

#[test]
fn a_capability_keeps_its_suffix() {
    let capability: Capability = "12.0a".parse().unwrap();
    assert_eq!((capability.major(), capability.minor(), capability.suffix()), (12, 0, Some('a')));
    assert_eq!(capability.to_string(), "12.0a");
    assert_eq!("sm_120a".parse(), Ok(capability));
    assert!(capability.is_at_least(9, 0) && !capability.is_at_least(12, 1));
}

#[test]
fn one_vendors_question_has_no_answer_on_the_other() {
    assert_eq!(parse("9.0").gfx(), None);
    for other in [parse("gfx1100"), parse("gfx942"), Architecture::Unknown] {
        assert_eq!(other.capability(), None);
        assert!(!other.is_cuda_at_least(8, 0) && !other.is_cuda_at_least(0, 0));
    }
}

#[test]
fn features_do_not_follow_the_order_of_versions() {
    for (text, family, wave, matrix) in [
        ("gfx90a", Family::Gfx9, 64, true),
        ("gfx90c", Family::Gfx9, 64, false),
        ("gfx942", Family::Gfx9, 64, true),
        ("gfx1030", Family::Gfx10, 32, false),
        ("gfx1102", Family::Gfx11, 32, true),
        ("gfx1201", Family::Gfx12, 32, true),
        ("6.1", Family::Pascal, 32, false),
        ("8.9", Family::Ada, 32, true),
        ("12.0a", Family::Blackwell, 32, true),
    ] {
        let found = parse(text);
        let facts = (found.family(), found.wave_width(), found.has_matrix_units());
        assert_eq!(facts, (Some(family), Some(wave), Some(matrix)), "{text}");
    }
}

#[test]
fn a_new_processor_parses_and_its_features_are_not_guessed() {
    let new = parse("gfx1310:xnack-");
    assert!(!new.gfx().unwrap().is_known());
    assert_eq!((new.family(), new.wave_width(), new.has_matrix_units()), (None, None, None));
    assert_eq!(parse("gfx1170").family(), Some(Family::Gfx11));
}

#[test]
fn malformed_names_are_refused() {
    for text in [
        "",
        "9",
        "9.",
        "9.0.1",
        "9.-1",
        "sm_9",
        "gfx",
        "gfx11",
        "gfx000",
        "gfx1030gfx1100",
        "gfx90a:",
        "gfx90a:xnack",
        "gfx90a:xnack+:xnack-",
        "gfx-generic",
        "gfx9é",
    ] {
        assert!(text.parse::<Architecture>().is_err(), "{text:?}");
    }
}
