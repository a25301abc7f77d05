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
