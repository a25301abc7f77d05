//! The profile of the digits example, against the simulator's log.

#[path = "../../../strex-device/tests/it/arrows.rs"]
mod arrows;
#[allow(dead_code)]
#[path = "../../examples/digits/network.rs"]
mod network;

use arrows::{arrows, logged_waits, read, slices, time};
use network::{BATCH, Batch, Network, digits};
use strex::sim::{Card, Sim};
use strex::{Device, Options, Result};

#[test]
fn the_digits_uploads_overlap_compute_and_each_wait_is_an_arrow_that_names_its_buffer() -> Result<()>
{
    let folder = tempfile::tempdir().unwrap();
    let (path, sim) =
        (folder.path().join("digits.json"), Sim::builder().card(Card::h100()).build());
    {
        let device = Device::open_with(sim.platform(), 0, Options::new().profile(&path))?;
        let (copy, compute) = (device.new_stream()?, device.stream());
        let (mut network, mut loss) = (Network::new(&compute)?, compute.zeros(1)?);
        for rows in digits().0.chunks(BATCH) {
            network.step(&Batch::upload(&copy, rows)?, &mut loss, 1.0)?;
        }
    }
    sim.assert_clean();

    let events = read(&path);
    let (uploads, kernels) = (slices(&events, "copy"), slices(&events, "kernel"));
    assert_eq!((uploads.len(), kernels.len()), (2 * 45, 2 + 7 * 45));
    // The link moves 50 bytes a nanosecond. Waiting for memory to come free is no part of an upload.
    assert!(uploads.iter().all(|it| it["dur"].as_f64().unwrap() < 0.05), "{uploads:?}");
    for upload in uploads.into_iter().map(time) {
        let mut running = kernels.iter().map(|kernel| time(kernel));
        assert!(running.any(|kernel| kernel.start < upload.end && upload.start < kernel.end));
    }
    assert_eq!(arrows(&events), logged_waits(&sim));
    let mut named = 0;
    for kernel in kernels {
        for wait in kernel["args"]["waits"].as_array().into_iter().flatten() {
            let buffer = if kernel["name"] == "normalize" { "pixels (" } else { "labels (" };
            assert!(wait["cause"].as_str().unwrap().starts_with(buffer), "{kernel}");
            assert_eq!(wait["work"], "upload");
            named += 1;
        }
    }
    assert!(named > 0 && named == arrows(&events).len());
    Ok(())
}
