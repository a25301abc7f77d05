//! Which cards a runner may use, and the variables that show a child just one of them.
//!
//! CUDA reads `CUDA_VISIBLE_DEVICES`. On AMD, `ROCR_VISIBLE_DEVICES` filters first, and
//! `HIP_VISIBLE_DEVICES`, or else CUDA's variable, indexes what is left. Either way a driver's
//! device *n* is entry *n* of its list, so entries are passed on as text and never interpreted.
//! A child never sees a card that the runner's own lists hide.

use strex_slots::Card;

use super::probe::{Found, Machine, Vendor};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

/// Hides every card. An empty value would make some versions of HIP read CUDA's list instead.
const NONE: &str = "-1";

type Variables = Vec<(&'static str, String)>;

/// A card, and the variables that select it.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) card: Card,
    pub(super) variables: Variables,
}

/// The inherited lists; `None` for a variable that is not set.
pub(super) struct Lists {
    cuda: Option<Vec<String>>,
    hip: Option<Vec<String>>,
    rocr: Option<Vec<String>>,
}

impl Lists {
    pub(super) fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let [cuda, hip, rocr] = [CUDA, HIP, ROCR].map(|name| variable(name).map(|l| entries(&l)));
        Self { cuda, hip, rocr }
    }

    /// Without a count, the usable cards that were found. With one, that many entries in order, as
    /// far as the list goes, whether or not their cards were found.
    pub(super) fn targets(&self, machine: &Machine, count: Option<usize>) -> Vec<Target> {
        let found = &machine.cards;
        let known = |card: &Found| {
            let variables = self.select(card.vendor, card.position, machine.mixed)?;
            Some(Target { card: Card::new(&card.id).with_memory(card.memory), variables })
        };
        let Some(count) = count else {
            return found.iter().filter(|card| card.usable).filter_map(known).collect();
        };
        let vendor = found.first().map(|card| card.vendor);
        let next = found.iter().filter(|card| Some(card.vendor) == vendor).count();
        let trusted = (next..).take_while(|_| !machine.listed).map_while(|position| {
            let variables = match vendor {
                Some(vendor) => self.select(vendor, position, machine.mixed),
                None => self.select_on_either_vendor(position),
            }?;
            Some(Target { card: Card::new(self.entry_of(&variables)), variables })
        });
        found.iter().filter_map(known).chain(trusted).take(count).collect()
    }

    fn select(&self, vendor: Vendor, position: usize, mixed: bool) -> Option<Variables> {
        let mut variables = match vendor {
            Vendor::Nvidia => vec![(CUDA, entry(&self.cuda, position)?)],
            Vendor::Amd => self.select_amd(position)?,
        };
        // With HIP's variable unset, both vendors read CUDA's.
        let shared = self.cuda.as_ref().filter(|_| self.hip.is_none());
        let chosen = variables[0].1.clone();
        let hide = mixed || shared.is_some_and(|list| could_reveal(list, &chosen));
        match vendor {
            Vendor::Nvidia if hide => variables.push((HIP, NONE.into())),
            Vendor::Amd if hide => variables.push((CUDA, NONE.into())),
            // Some frameworks refuse to start if the two lists disagree.
            Vendor::Amd if self.cuda.is_some() && (shared.is_some() || self.cuda == self.hip) => {
                variables.push((CUDA, chosen));
            }
            _ => {}
        }
        Some(variables)
    }

    /// HIP's variable comes first in the result.
    fn select_amd(&self, position: usize) -> Option<Variables> {
        let Some(list) = self.hip.as_ref().or(self.cuda.as_ref()) else {
            return Some(match &self.rocr {
                Some(rocr) => vec![(HIP, "0".into()), (ROCR, rocr.get(position)?.clone())],
                None => vec![(HIP, position.to_string())],
            });
        };
        let beyond_rocr = |entry: &String| {
            self.rocr
                .as_ref()
                .is_some_and(|rocr| entry.parse().is_ok_and(|n: usize| n >= rocr.len()))
        };
        let entry = list.iter().take_while(|entry| !beyond_rocr(entry)).nth(position)?;
        Some(vec![(HIP, entry.clone())])
    }

    /// For a card that no driver has described, sets both vendors' variables, as TensorFlow's
    /// script does. An inherited list that is empty stays so.
    fn select_on_either_vendor(&self, position: usize) -> Option<Variables> {
        let cuda = || entry(&self.cuda, position);
        if self.hip.as_ref().is_some_and(Vec::is_empty) {
            return self.cuda.as_ref().and(cuda()).map(|entry| vec![(CUDA, entry)]);
        }
        let mut variables = self.select_amd(position)?;
        match &self.cuda {
            None => variables.push((CUDA, variables[0].1.clone())),
            Some(list) if list.is_empty() => {}
            Some(_) => variables.push((CUDA, cuda()?)),
        }
        Some(variables)
    }

    /// The best name for a card that no driver has described: its entry in the outermost list.
    fn entry_of<'a>(&'a self, variables: &'a Variables) -> &'a str {
        let value = |name| variables.iter().find(|(other, _)| *other == name).map(|(_, v)| v);
        let through_rocr = || self.rocr.as_ref()?.get(value(HIP)?.parse::<usize>().ok()?);
        value(ROCR).or_else(through_rocr).unwrap_or(&variables[0].1)
    }
}

/// A list's distinct entries, up to the first that no driver accepts: a blank or negative one.
fn entries(list: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        if entry.is_empty() || entry.starts_with('-') {
            break;
        }
        if !entries.iter().any(|earlier| earlier == entry) {
            entries.push(entry.into());
        }
    }
    entries
}

fn entry(list: &Option<Vec<String>>, position: usize) -> Option<String> {
    list.as_ref().map_or_else(|| Some(position.to_string()), |list| list.get(position).cloned())
}

/// Whether a list of just `chosen` might show a card that `list` hides. A vendor's driver sees no
/// card at all if the first entry is not one of its own, but `chosen` may be.
fn could_reveal(list: &[String], chosen: &str) -> bool {
    let number = |entry: &str| entry.parse::<usize>().ok();
    let first = list.first().and_then(|first| number(first));
    number(chosen).is_some_and(|chosen| first.is_none_or(|first| chosen < first))
}
