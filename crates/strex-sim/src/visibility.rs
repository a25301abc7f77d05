//! The vendors' visibility variables, applied to simulated cards.
//!
//! An index counts within one vendor's cards. A variable that is set but empty hides them all, and
//! the first entry that names no card, or names one again, ends its list.

use crate::Card;

/// The cards that the drivers would show. Each vendor's cards fill that vendor's places in order.
pub(crate) fn visible(cards: &[Card], variable: impl Fn(&str) -> Option<String>) -> Vec<Card> {
    let (amd, nvidia) = cards.iter().partition(|card| card.is_amd());
    let cuda = variable("CUDA_VISIBLE_DEVICES");
    let mut nvidia = select(nvidia, cuda.clone()).into_iter();
    let amd = select(amd, variable("ROCR_VISIBLE_DEVICES"));
    let mut amd = select(amd, variable("HIP_VISIBLE_DEVICES").or(cuda)).into_iter();
    let next = |card: &Card| if card.is_amd() { amd.next() } else { nvidia.next() };
    cards.iter().filter_map(next).cloned().collect()
}

fn select(cards: Vec<&Card>, list: Option<String>) -> Vec<&Card> {
    let Some(list) = list else { return cards };
    let mut chosen: Vec<&Card> = Vec::new();
    for entry in list.split(',') {
        match find(&cards, entry.trim()) {
            Some(card) if chosen.iter().all(|other| other.slot != card.slot) => chosen.push(card),
            _ => break,
        }
    }
    chosen
}

/// The card with that index, or the only one whose UUID starts so.
fn find<'a>(cards: &[&'a Card], entry: &str) -> Option<&'a Card> {
    if let Ok(index) = entry.parse::<usize>() {
        return cards.get(index).copied();
    }
    let digits = entry.strip_prefix("GPU-").filter(|digits| !digits.is_empty())?;
    let prefix = format!("GPU-{}", digits.to_ascii_lowercase());
    let mut matches = cards.iter().copied().filter(|card| card.uuid().starts_with(&prefix));
    matches.next().filter(|_| matches.next().is_none())
}
