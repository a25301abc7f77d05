//! What an allocation does and says when the driver refuses it.

use strex_device::{Device, ErrorKind, MemoryKind, Options, Result};
use strex_sim::{Call, Card, Sim};

use crate::support::*;

#[test]
fn a_refusal_is_the_drivers_own_only_if_the_card_has_room_to_spare() -> Result<()> {
    // A driver may keep back 128 MiB, or a sixteenth of a small card.
    for (total, kept_back) in [(80 << 30, 128 * MIB), (1 << 30, 64 * MIB)] {
        for (spare, is_the_drivers) in [(kept_back, true), (kept_back - 2 * MIB, false)] {
            let card = Card::h100().with_memory(total).with_free_memory(16 * MIB + spare);
            let sim = Sim::builder().card(card).build();
            let options = Options::new().memory_kind(MemoryKind::Regions);
            let stream = Device::open_with(sim.platform(), 0, options)?.stream();
            sim.fail_every(Call::Allocate, ErrorKind::OutOfMemory);
            let message = stream.alloc::<u8>(16 << 20).unwrap_err().to_string();
            assert_eq!(message.contains("although"), is_the_drivers, "{message}");
            // Advice on the limit would mislead if the driver is the cause.
            assert_eq!(message.contains("The limit"), !is_the_drivers, "{message}");
        }
    }
    Ok(())
}

#[test]
fn refused_pages_give_way_to_regions_that_lie_beside_them() -> Result<()> {
    for kind in [ErrorKind::Unsupported, ErrorKind::OutOfMemory] {
        let rig = rig();
        let stream = rig.device.stream();
        let paged = stream.upload(&[1u8; 4])?;
        rig.sim.fail_every(Call::Map, kind);
        let region = stream.zeros::<u8>(4 << 20)?;
        // The region is full, so this comes from the page.
        let later = stream.upload(&[2u8; 4])?;
        assert_eq!(rig.sim.count(Call::Allocate), 1);
        assert_eq!([stream.download(&paged)?, stream.download(&later)?], [[1; 4], [2; 4]]);
        assert_eq!(stream.download(region.view(..4)?)?, [0; 4]);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_full_card_keeps_its_pages() -> Result<()> {
    let sim = Sim::builder().card(Card::h100().with_free_memory(64 * MIB)).build();
    let open = || Device::open_with(sim.platform(), 0, Options::new());
    let (first, second) = (open()?.stream(), open()?.stream());
    let most = first.alloc::<u8>(48 << 20)?;
    assert_eq!(second.alloc::<u8>(32 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(most);
    second.alloc::<u8>(32 << 20)?;
    assert_eq!(sim.count(Call::Allocate), 0);
    Ok(())
}

#[test]
fn refused_pinned_memory_is_an_error_with_the_drivers_answer() {
    for kind in [ErrorKind::OutOfMemory, ErrorKind::Driver] {
        let rig = rig();
        rig.sim.fail_every(Call::AllocatePinned, kind);
        let error = rig.device.alloc_pinned::<u8>(1).unwrap_err();
        assert_eq!(error.kind(), kind);
        for words in ["refused to pin", "`pinned_limit`"] {
            assert_eq!(error.to_string().contains(words), kind == ErrorKind::OutOfMemory);
        }
    }
}

#[test]
fn a_transfer_reports_a_driver_that_fails_to_pin() {
    let rig = rig();
    rig.sim.fail_next(Call::AllocatePinned, ErrorKind::Driver);
    assert_eq!(rig.device.stream().upload(&[1u8; 4096]).unwrap_err().kind(), ErrorKind::Driver);
}
