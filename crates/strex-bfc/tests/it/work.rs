//! A tag like a device's, and the ladder that a device climbs with it.

use std::collections::BTreeMap;

use strex_bfc::{Allocator, Block, Error, Growth, Lane, Request, Source, Tag};

/// The number of the newest operation on each of some streams.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Work(pub(crate) BTreeMap<u32, u64>);

impl Work {
    pub(crate) fn on(stream: u32, number: u64) -> Self {
        Self([(stream, number)].into())
    }

    pub(crate) fn prune(&mut self, done: &Work) {
        self.0.retain(|stream, number| done.0.get(stream).is_none_or(|done| done < number));
    }

    pub(crate) fn is_within(&self, other: &Work) -> bool {
        let mut rest = self.clone();
        rest.prune(other);
        rest.0.is_empty()
    }
}

impl Tag for Work {
    fn join(&mut self, other: &Self) {
        for (&stream, &number) in &other.0 {
            let held = self.0.entry(stream).or_default();
            *held = number.max(*held);
        }
    }

    fn lane(&self) -> Lane {
        match self.0.first_key_value() {
            None => Lane::Idle,
            Some((&stream, _)) if self.0.len() == 1 => Lane::Stream(stream),
            Some(_) => Lane::Mixed,
        }
    }
}

/// Every step in turn. Waiting for work adds it to `done`.
pub(crate) fn climb<S: Source>(
    allocator: &mut Allocator<S, Work>,
    request: Request,
    lane: Lane,
    done: &mut Work,
) -> Result<(Block, Work), Error<S::Error>> {
    let ready = |(block, tag): (Block, Work)| {
        assert!([Lane::Idle, lane].contains(&tag.lane()), "{tag:?} is not ready for {lane:?}");
        Ok((block, tag))
    };
    loop {
        if let Some(taken) = allocator.take(request, lane) {
            return ready(taken);
        }
        allocator.settle_if_due(|tag| tag.prune(done));
        if let Some(taken) = allocator.take(request, lane) {
            return ready(taken);
        }
        match allocator.grow(request, lane).map_err(Error::Source)? {
            Growth::Block(block, tag) => return ready((block, tag)),
            Growth::Full => break,
            Growth::Wait(tag) => {
                assert_eq!(tag.lane(), lane);
                done.join(&tag);
                allocator.settle(|tag| tag.prune(done));
            }
        }
    }
    if let Some(taken) = allocator.take_any(request) {
        return Ok(taken);
    }
    done.join(&allocator.pending().unwrap_or_default());
    allocator.settle(|tag| tag.prune(done));
    assert_eq!(allocator.pending(), None);
    if let Some(taken) = allocator.take_any(request) {
        return Ok(taken);
    }
    let taken = allocator.reclaim(request).map_err(Error::Source)?;
    taken.ok_or_else(|| allocator.out_of_memory(request).into())
}
