//! The faults that a test has asked for.

use strex_platform::ErrorKind;

use crate::Call;

/// The most injected faults that are remembered.
const MOST_REMEMBERED: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Fail(ErrorKind),
    /// The call succeeds, and does nothing.
    Ignore,
}

pub(crate) struct Rule {
    /// The kind of call that it counts, or every kind.
    pub(crate) call: Option<Call>,
    /// How many such calls pass first.
    pub(crate) after: u64,
    pub(crate) repeats: bool,
    pub(crate) effect: Effect,
}

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) rules: Vec<Rule>,
    /// The kernels that fault when they run.
    pub(crate) kernels: Vec<String>,
    pub(crate) injected: Vec<Call>,
}

impl Faults {
    /// Counts a call against every rule. Of the rules that are due, the oldest decides.
    pub(crate) fn count_call(&mut self, call: Call) -> Option<Effect> {
        let mut effect = None;
        self.rules.retain_mut(|rule| {
            if rule.call.is_some_and(|counted| counted != call) {
                return true;
            }
            if rule.after != 0 {
                rule.after -= 1;
                return true;
            }
            effect.get_or_insert(rule.effect);
            rule.repeats
        });
        if effect.is_some() && self.injected.len() < MOST_REMEMBERED {
            self.injected.push(call);
        }
        effect
    }
}
