use strex_desc::{Architecture, Description};

#[test]
fn each_vendor_prints_its_own_key() {
    let card = Description::new(2, "X").with_pci_bus_id("0000:06:00.0");
    let line = |architecture: &str| {
        card.clone().with_architecture(architecture.parse().unwrap()).to_string()
    };
    let start = "device: 2, name: X, pci bus id: 0000:06:00.0";
    assert_eq!(line("9.0"), format!("{start}, compute capability: 9.0"));
    assert_eq!(line("gfx90a:xnack-"), format!("{start}, gcn arch name: gfx90a:xnack-"));
    assert_eq!(line("unknown"), start);
}

#[test]
fn descriptions_round_trip_through_text_and_serde() {
    let names =
        ["", "Ada's T4", "TITAN X (Pascal)", "Vega [RX 56/64]", "Acme, Inc. GPU", "gfx906", "显卡"];
    for name in names {
        for id in [None, Some("0005:0A:00.0"), Some("00000000:3b:00.0")] {
            for architecture in
                ["unknown", "3.5", "12.0a", "gfx942:sramecc+:xnack-", "gfx10-3-generic"]
            {
                let mut card =
                    Description::new(11, name).with_architecture(architecture.parse().unwrap());
                if let Some(id) = id {
                    card = card.with_pci_bus_id(id);
                }
                assert_eq!(card.to_string().parse().as_ref(), Ok(&card));
                let json = serde_json::to_string(&card).unwrap();
                assert_eq!(serde_json::from_str::<Description>(&json).unwrap(), card);
            }
        }
    }
}

#[test]
fn a_gfx_value_is_accepted_under_any_key() {
    for key in ["gcn arch name", "compute capability", "gcnArchName", "isa"] {
        let card: Description =
            format!("device: 0, name: MI210, {key}: gfx90a:sramecc+:xnack-").parse().unwrap();
        assert_eq!(card.name(), "MI210");
        assert_eq!(card.architecture().to_string(), "gfx90a:sramecc+:xnack-", "{key}");
    }
}

#[test]
fn a_description_without_a_capability_is_ordinary() {
    let card: Description = "device: 0, name: METAL, pci bus id: <undefined>".parse().unwrap();
    assert_eq!((card.pci_bus_id(), card.architecture()), (None, &Architecture::Unknown));
}

#[test]
fn text_that_is_not_one_sound_description_is_an_error() {
    for text in [
        "",
        "device: XLA_CPU device",
        "device: 99999999999999999999999, name: A",
        "device: 0, name: A, compute capability: eight",
        "device: 0, name: A, pci bus id: 0000:0",
        "device: 0, name: A\ndevice: 1, name: B",
    ] {
        assert!(text.parse::<Description>().is_err(), "{text:?}");
    }
}
