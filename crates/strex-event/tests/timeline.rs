//! What stamps claim, on the host's streams.

use strex_event::{Hub, Stamps, Timeline};
use strex_platform::{Priority, Result};

#[test]
fn absorbing_keeps_work_that_was_numbered_after_the_absorber_was_made() -> Result<()> {
    let platform = strex_host::new_platform();
    // SAFETY: the executor is this platform's.
    let hub = unsafe { Hub::new(platform.clone(), platform.open(0)?) };
    let (own, other) =
        (Timeline::new(&hub, Priority::Normal)?, Timeline::new(&hub, Priority::Normal)?);
    let followed = other.advance();
    own.follow(&followed.into())?;
    let absorb = own.absorber();
    let newer = own.advance();
    let mut stamps = Stamps::from_iter([followed, newer]);
    absorb(&mut stamps);
    assert!(stamps.is_within(own.id()) && stamps.covers(newer), "{stamps:?} lacks {newer:?}");
    Ok(())
}

/// A pool knows a stream by its id, so a seeded run would otherwise depend on other threads.
#[test]
fn a_device_gets_its_own_spare_ids_whatever_other_devices_do() -> Result<()> {
    let platform = strex_host::new_platform();
    // SAFETY: the executor is this platform's.
    let open = || platform.open(0).map(|executor| unsafe { Hub::new(platform.clone(), executor) });
    let (own, other) = (open()?, open()?);
    let id = Timeline::new(&own, Priority::Normal)?.id();
    let meanwhile = Timeline::new(&other, Priority::Normal)?;
    assert_ne!(meanwhile.id(), id);
    assert_eq!(Timeline::new(&own, Priority::Normal)?.id(), id);
    Ok(())
}
