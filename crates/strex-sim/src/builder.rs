//! The settings of a simulated machine, from code or from the environment.

use strex_platform::Result;

use crate::card::{self, clean, invalid};
use crate::{Card, Schedule, Sim, visibility};

/// The settings of a [`Sim`]: its cards, and when their work runs.
///
/// # Examples
///
/// A machine with a small NVIDIA card and a large AMD one, whose work runs as late as it can:
///
/// ```
/// use strex_sim::{Card, Schedule, Sim};
///
/// let sim = Sim::builder()
///     .card(Card::t4().with_memory(4 << 30))
///     .card(Card::mi300x())
///     .schedule(Schedule::Late)
///     .build();
/// assert_eq!(sim.platform().describe(0)?.total_memory, 4 << 30);
/// # Ok::<(), strex_platform::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    /// `None` until a card is given or removed.
    cards: Option<Vec<Card>>,
    pub(crate) seed: u64,
    pub(crate) schedule: Schedule,
    pub(crate) poison_on_violation: bool,
    pub(crate) log_capacity: usize,
    pub(crate) pinned_limit: u64,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            cards: None,
            seed: 0,
            schedule: Schedule::default(),
            poison_on_violation: false,
            log_capacity: 1 << 16,
            pinned_limit: 64 << 30,
        }
    }
}

impl Builder {
    /// [`from_vars`](Self::from_vars), over the process's environment.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// Reads `STREX_SIM_DEVICES`, `STREX_SIM_SEED`, `STREX_SIM_SCHEDULE` and the vendors'
    /// visibility variables through a function.
    ///
    /// On such a machine a violation [loses the device](Self::poison_on_violation), and calls are
    /// counted but not [logged](Self::log_capacity).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](strex_platform::ErrorKind::InvalidArgument) if one of the first three
    /// does not parse.
    pub fn from_vars(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let cards = setting(&variable, "STREX_SIM_DEVICES", card::parse_list)?;
        let cards = cards.unwrap_or_else(|| vec![Card::h100()]);
        let all = cards.into_iter().fold(Self::default(), Self::card);
        Ok(Self {
            cards: Some(visibility::visible(all.cards.as_deref().unwrap_or_default(), &variable)),
            seed: setting(&variable, "STREX_SIM_SEED", parse_seed)?.unwrap_or(all.seed),
            schedule: setting(&variable, "STREX_SIM_SCHEDULE", str::parse)?.unwrap_or(all.schedule),
            poison_on_violation: true,
            log_capacity: 0,
            ..all
        })
    }

    /// Adds a card. A machine that is given none has one [`Card::h100`].
    pub fn card(mut self, mut card: Card) -> Self {
        let cards = self.cards.get_or_insert_default();
        card.slot = cards.iter().map(|other| other.slot + 1).max().unwrap_or(0);
        cards.push(card);
        self
    }

    /// Keeps only some of the cards so far, such as one vendor's. It may leave none.
    pub fn retain_cards(mut self, keep: impl FnMut(&Card) -> bool) -> Self {
        self.cards = Some(self.take_cards().into_iter().filter(keep).collect());
        self
    }

    /// Sets the seed of [`Schedule::Random`]. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets when queued work runs.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Makes a violation loud: it is printed on standard error, and the device is lost with its
    /// message. By default it is only added to [`Sim::violations`].
    pub fn poison_on_violation(self, poison_on_violation: bool) -> Self {
        Self { poison_on_violation, ..self }
    }

    /// Sets how many of the latest calls [`Sim::calls`] keeps: 65,536 by default. All are counted.
    pub fn log_capacity(self, log_capacity: usize) -> Self {
        Self { log_capacity, ..self }
    }

    /// Sets the bytes of host memory that can be pinned: 64 GiB by default.
    pub fn pinned_limit(self, pinned_limit: u64) -> Self {
        Self { pinned_limit, ..self }
    }

    /// Makes the machine.
    pub fn build(mut self) -> Sim {
        Sim::new(self.take_cards(), &self)
    }

    fn take_cards(&mut self) -> Vec<Card> {
        self.cards.take().unwrap_or_else(|| vec![Card::h100()])
    }
}

/// Parses a variable, unless it is unset or blank.
fn setting<T>(
    variable: impl Fn(&str) -> Option<String>,
    name: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let Some(text) = variable(name).filter(|text| !clean(text).is_empty()) else { return Ok(None) };
    parse(clean(&text)).map(Some).map_err(|error| error.context(format!("{name}={text:?}")))
}

fn parse_seed(text: &str) -> Result<u64> {
    let digits = text.to_ascii_lowercase().replace('_', "");
    let seed = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    seed.map_err(|_| invalid("a seed is a whole number of up to 64 bits, such as 42 or 0x2a"))
}
