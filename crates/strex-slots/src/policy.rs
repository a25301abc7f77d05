//! Who may take which card: pure functions of the ledger's live entries.
//!
//! A *pool* is a card, or a slot on it whose descendants share that slot. An entry belongs to its
//! parent's pool while the parent lives, and to the card's afterwards, so an orphan still counts.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ledger::{Entry, State};
use super::{Card, Waiting};

/// What a waiter does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// Takes the card with this key.
    Take(u64),
    /// Watches for room: it is first in line for a card.
    First,
    /// Sleeps: earlier waiters want all its cards.
    Behind,
}

impl Turn {
    pub(super) fn card(self) -> Option<u64> {
        if let Self::Take(card) = self { Some(card) } else { None }
    }
}

/// One waiter's view.
pub(super) struct Choice<'a> {
    pub(super) ticket: u64,
    pub(super) cards: &'a [Card],
    pub(super) slots: usize,
}

impl Choice<'_> {
    pub(super) fn turn(&self, entries: &[Entry]) -> Turn {
        let mut first = false;
        let mut open = Vec::new();
        for (card, claim) in self.claims(entries) {
            if rivals(entries, claim).any(|rival| self.follows(rival)) {
                continue;
            }
            first = true;
            let holders = || rivals(entries, claim).filter(|rival| rival.state == State::Holding);
            let used = holders().fold(claim.bytes, |sum, holder| sum.saturating_add(holder.bytes));
            let parent = entries.iter().find(|e| e.ticket == claim.parent && e.cap != 0);
            let memory = parent.map(|parent| parent.bytes).or(card.memory);
            let count = holders().count();
            if count < self.slots && memory.is_none_or(|memory| used <= memory) {
                open.push((count, card.key));
            }
        }
        match open.iter().min_by_key(|(count, _)| count) {
            Some(&(_, card)) => Turn::Take(card),
            None if first => Turn::First,
            None => Turn::Behind,
        }
    }

    pub(super) fn waiting(&self, entries: &[Entry], elapsed: Duration) -> Waiting {
        let all = || self.claims(entries).flat_map(|(_, claim)| rivals(entries, claim));
        let holders = all().filter(|rival| rival.state == State::Holding).map(|rival| rival.pid);
        let ahead: BTreeSet<_> = all().filter(|r| self.follows(r)).map(|r| r.ticket).collect();
        Waiting { elapsed, holders: holders.collect(), ahead: ahead.len() }
    }

    /// The waiter's own entries, in the order of its cards.
    fn claims<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = (&'a Card, &'a Entry)> {
        self.cards.iter().filter_map(|card| {
            let own = |entry: &&Entry| entry.ticket == self.ticket && entry.card == card.key;
            Some((card, entries.iter().find(own)?))
        })
    }

    fn follows(&self, rival: &Entry) -> bool {
        rival.state == State::Waiting && rival.ticket < self.ticket
    }
}

/// The ticket of the first waiter in each pool.
pub(super) fn first_waiters(entries: &[Entry]) -> impl Iterator<Item = u64> {
    let mut waiters: Vec<_> = entries.iter().filter(|e| e.state == State::Waiting).collect();
    waiters.sort_by_key(|entry| (pool(entry), entry.ticket));
    waiters.dedup_by_key(|entry| pool(entry));
    waiters.into_iter().map(|entry| entry.ticket)
}

fn rivals<'a>(entries: &'a [Entry], of: &'a Entry) -> impl Iterator<Item = &'a Entry> {
    entries.iter().filter(move |entry| entry.ticket != of.ticket && pool(entry) == pool(of))
}

fn pool(entry: &Entry) -> (u64, u64) {
    (entry.card, entry.parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards() -> [Card; 2] {
        [Card::new("a").with_memory(10), Card::new("b").with_memory(10)]
    }

    fn entry(ticket: u64, state: State, card: usize, bytes: u64) -> Entry {
        Entry { ticket, state, ..Entry::claim(cards()[card].key, bytes, bytes, 0) }
    }

    /// The turn of ticket 9, which wants `bytes` of either card.
    fn turn(others: &[Entry], bytes: u64) -> Turn {
        let own = [0, 1].map(|card| entry(9, State::Waiting, card, bytes));
        Choice { ticket: 9, cards: &cards(), slots: 2 }.turn(&[others, &own].concat())
    }

    #[test]
    fn a_waiter_passes_an_earlier_one_only_on_cards_that_it_does_not_want() {
        let [on_a, on_b] = [0, 1].map(|card| entry(1, State::Waiting, card, 10));
        assert_eq!(turn(&[on_a], 1), Turn::Take(cards()[1].key));
        assert_eq!(turn(&[on_a, on_b], 1), Turn::Behind);
    }

    #[test]
    fn later_and_suspended_waiters_are_not_in_the_way() {
        let others = [entry(10, State::Waiting, 0, 10), entry(1, State::Suspended, 0, 10)];
        assert_eq!(turn(&others, 1), Turn::Take(cards()[0].key));
    }

    #[test]
    fn a_card_fills_to_its_last_byte_and_no_further() {
        let others = [entry(1, State::Holding, 0, 7), entry(2, State::Holding, 1, 6)];
        assert_eq!(turn(&others, 4), Turn::Take(cards()[1].key));
        assert_eq!(turn(&others, 5), Turn::First);
    }

    #[test]
    fn only_the_first_waiter_of_each_card_is_woken() {
        let entries = [(5, 0), (3, 0), (4, 1), (5, 1)].map(|(t, c)| entry(t, State::Waiting, c, 1));
        assert_eq!(first_waiters(&entries).collect::<BTreeSet<_>>(), [3, 4].into());
    }
}
