//! The driver's events, on which ROCr sleeps until a card interrupts it.
//!
//! Setting an event wakes all who wait for it. An event that resets itself stays set only if nobody
//! was waiting, and then only for the next waiter. Each setting also adds one to the event's age, so
//! a waiter that gives the last age it saw misses nothing.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use libc::{EINVAL, EIO, ENOSPC};

use super::Errno;
use super::abi::Awaited;

/// The kind of event that an HSA signal has.
pub(super) const SIGNAL: u32 = 0;
/// The kind of event that a fault sets.
const MEMORY: u32 = 8;

/// Ids are below this, and none is 0.
const ID_LIMIT: usize = 4096;

#[derive(Default)]
struct Event {
    /// Tells the event from a later one with the same id.
    serial: u64,
    kind: u32,
    auto_reset: bool,
    is_set: bool,
    age: u64,
    waiters: usize,
}

impl Event {
    fn set(&mut self) {
        self.is_set = !self.auto_reset || self.waiters == 0;
        self.age += 1;
    }
}

#[derive(Default)]
struct State {
    /// Each event, at its id less one.
    slots: Vec<Option<Event>>,
    created: u64,
    /// The card and the address of the last fault.
    fault: (u32, u64),
}

impl State {
    fn slot(&mut self, id: u32) -> Option<&mut Option<Event>> {
        self.slots.get_mut((id as usize).checked_sub(1)?)
    }

    fn event(&mut self, id: u32) -> Result<&mut Event, Errno> {
        self.slot(id).and_then(Option::as_mut).ok_or(EINVAL)
    }
}

/// What one waiter knew of one event when it began to wait.
struct Watch {
    id: u32,
    serial: u64,
    age: u64,
    was_ready: bool,
}

impl Watch {
    /// The event, unless it has been destroyed.
    fn event<'a>(&self, state: &'a mut State) -> Result<&'a mut Event, Errno> {
        state.event(self.id).ok().filter(|event| event.serial == self.serial).ok_or(EIO)
    }

    fn is_ready(&self, event: &Event) -> bool {
        self.was_ready || event.age != self.age
    }
}

#[derive(Default)]
pub(crate) struct Events {
    state: Mutex<State>,
    changed: Condvar,
}

impl Events {
    /// Makes an event, with the lowest id that is free.
    pub(super) fn create(&self, kind: u32, auto_reset: bool) -> Result<u32, Errno> {
        let mut state = self.state.lock().unwrap();
        state.slots.resize_with(ID_LIMIT - 1, || None);
        let index = state.slots.iter().position(Option::is_none).ok_or(ENOSPC)?;
        state.created += 1;
        let serial = state.created;
        state.slots[index] = Some(Event { serial, kind, auto_reset, age: 1, ..Event::default() });
        Ok(index as u32 + 1)
    }

    pub(super) fn destroy(&self, id: u32) -> Result<(), Errno> {
        self.state.lock().unwrap().slot(id).and_then(Option::take).ok_or(EINVAL)?;
        self.changed.notify_all();
        Ok(())
    }

    pub(crate) fn set(&self, id: u32) -> Result<(), Errno> {
        self.state.lock().unwrap().event(id)?.set();
        self.changed.notify_all();
        Ok(())
    }

    pub(super) fn reset(&self, id: u32) -> Result<(), Errno> {
        self.state.lock().unwrap().event(id).map(|event| event.is_set = false)
    }

    /// Tells the runtime that a card touched an address that it has not mapped.
    pub(crate) fn report_fault(&self, gpu_id: u32, address: u64) {
        let mut state = self.state.lock().unwrap();
        state.fault = (gpu_id, address);
        state.slots.iter_mut().flatten().filter(|event| event.kind == MEMORY).for_each(Event::set);
        self.changed.notify_all();
    }

    /// Waits for one of the events or for all, and says whether that came before the time was up.
    pub(super) fn wait(
        &self,
        entries: &mut [Awaited],
        for_all: bool,
        limit: Duration,
    ) -> Result<bool, Errno> {
        let mut state = self.state.lock().unwrap();
        entries.iter().try_for_each(|entry| state.event(entry.id).map(drop))?;
        let mut watches = Vec::with_capacity(entries.len());
        for entry in &*entries {
            let event = state.event(entry.id)?;
            let was_missed = event.kind == SIGNAL && ![0, event.age].contains(&entry.age_or_cause);
            let was_ready = event.is_set || was_missed;
            watches.push(Watch { id: entry.id, serial: event.serial, age: event.age, was_ready });
            event.is_set &= !event.auto_reset;
            event.waiters += 1;
        }

        let is_over = |state: &mut State| {
            let mut ready = 0;
            for watch in &watches {
                ready += usize::from(watch.is_ready(watch.event(state)?));
            }
            Ok(if for_all { ready == watches.len() } else { ready > 0 })
        };
        let goes_on = |state: &mut State| is_over(state) == Ok(false);
        state = self.changed.wait_timeout_while(state, limit, goes_on).unwrap().0;

        let fault = state.fault;
        for (watch, entry) in watches.iter().zip(entries) {
            let Ok(event) = watch.event(&mut state) else { continue };
            event.waiters -= 1;
            match event.kind {
                _ if !watch.is_ready(event) => {}
                SIGNAL if entry.age_or_cause != 0 => entry.age_or_cause = event.age,
                MEMORY => {
                    entry.age_or_cause = Awaited::PAGE_NOT_PRESENT;
                    (entry.fault_gpu_id, entry.fault_address) = fault;
                }
                _ => {}
            }
        }
        is_over(&mut state)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn entry(id: u32, age: u64) -> Awaited {
        let mut entry = Awaited::default();
        (entry.id, entry.age_or_cause) = (id, age);
        entry
    }

    fn poll(events: &Events, ids: &[u32], for_all: bool) -> Result<bool, Errno> {
        let mut entries: Vec<_> = ids.iter().map(|&id| entry(id, 0)).collect();
        events.wait(&mut entries, for_all, Duration::ZERO)
    }

    /// Does something while another thread waits for the event, and gives how that wait ended.
    fn during_a_wait(events: &Events, id: u32, action: impl FnOnce()) -> Result<bool, Errno> {
        thread::scope(|scope| {
            let waiter = scope.spawn(|| events.wait(&mut [entry(id, 0)], true, Duration::MAX));
            while events.state.lock().unwrap().event(id).unwrap().waiters == 0 {
                thread::yield_now();
            }
            action();
            waiter.join().unwrap()
        })
    }

    #[test]
    fn an_event_that_resets_itself_serves_one_wait_and_another_stays_set() {
        let events = Events::default();
        let [once, lasting] = [true, false].map(|resets| events.create(SIGNAL, resets).unwrap());
        assert_eq!(poll(&events, &[once, lasting], false), Ok(false));
        events.set(lasting).unwrap();
        assert_eq!(poll(&events, &[once, lasting], false), Ok(true));
        assert_eq!(poll(&events, &[once, lasting], true), Ok(false));
        events.set(once).unwrap();
        assert_eq!(poll(&events, &[once, lasting], true), Ok(true));
        assert_eq!(poll(&events, &[once], true), Ok(false));
        events.reset(lasting).unwrap();
        assert_eq!(poll(&events, &[lasting], true), Ok(false));
    }

    #[test]
    fn a_waiter_that_gives_an_age_sees_a_setting_that_another_took() {
        let events = Events::default();
        let id = events.create(SIGNAL, true).unwrap();
        assert_eq!(during_a_wait(&events, id, || events.set(id).unwrap()), Ok(true));
        assert_eq!(poll(&events, &[id], true), Ok(false));
        let mut entries = [entry(id, 1)];
        assert_eq!(events.wait(&mut entries, true, Duration::ZERO), Ok(true));
        assert_eq!(entries[0].age_or_cause, 2);
        assert_eq!(events.wait(&mut entries, true, Duration::ZERO), Ok(false));
    }

    #[test]
    fn destroying_an_event_fails_its_waiters_and_frees_its_id() {
        let events = Events::default();
        let id = events.create(SIGNAL, true).unwrap();
        let replace = || {
            events.destroy(id).unwrap();
            assert_eq!(events.create(SIGNAL, true), Ok(id));
        };
        assert_eq!(during_a_wait(&events, id, replace), Err(EIO));
        assert_eq!(poll(&events, &[id, id + 1], false), Err(EINVAL));
        assert_eq!(events.set(0), Err(EINVAL));
    }

    #[test]
    fn a_fault_sets_only_memory_events_and_gives_its_address() {
        let events = Events::default();
        let [signal, memory] = [SIGNAL, MEMORY].map(|kind| events.create(kind, false).unwrap());
        events.report_fault(1001, 0xdead_0000);
        assert_eq!(poll(&events, &[signal], true), Ok(false));
        let mut entries = [entry(memory, 0)];
        assert_eq!(events.wait(&mut entries, true, Duration::ZERO), Ok(true));
        assert_eq!((entries[0].fault_gpu_id, entries[0].fault_address), (1001, 0xdead_0000));
    }
}
