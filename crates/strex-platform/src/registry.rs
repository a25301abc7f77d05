//! Finding platforms by name, and holding one executor for each device.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::{Error, ErrorKind, Executor, Platform, Result, process};

type Loader = dyn Fn() -> Result<Arc<dyn Platform>> + Send + Sync;

struct Entry {
    name: String,
    load: Box<Loader>,
    platform: OnceLock<Result<Arc<dyn Platform>>>,
    executors: Mutex<HashMap<usize, Arc<dyn Executor>>>,
}

/// The platforms that a program can use, by name. Each is loaded on first use.
///
/// `strex::registry()` has the built-in platforms. Add a backend of your own with
/// [`with`](Self::with).
///
/// # Examples
///
/// Offer a backend whose driver may be missing:
///
/// ```
/// # use strex_platform::{Error, ErrorKind, Registry};
/// let registry = Registry::new().with("tpu", || Err(Error::new(ErrorKind::Absent, "no libtpu.so")));
/// assert_eq!(registry.platform("tpu").unwrap_err().kind(), ErrorKind::Absent);
/// ```
#[derive(Default)]
pub struct Registry {
    entries: Vec<Entry>,
}

impl Registry {
    /// A registry with no platform.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a platform after the others, in place of any of that name.
    #[must_use]
    pub fn with(
        mut self,
        name: &str,
        load: impl Fn() -> Result<Arc<dyn Platform>> + Send + Sync + 'static,
    ) -> Self {
        self.entries.retain(|entry| !entry.name.eq_ignore_ascii_case(name));
        self.entries.push(Entry {
            name: name.to_owned(),
            load: Box::new(load),
            platform: OnceLock::new(),
            executors: Mutex::default(),
        });
        self
    }

    /// The platforms' names, in the order in which they were added.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// The platform of that name, in any letter case.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the registry has no such name. Otherwise, the error that the
    /// platform gave when it was first loaded: usually [`ErrorKind::Absent`] or
    /// [`ErrorKind::BrokenDriver`].
    pub fn platform(&self, name: &str) -> Result<Arc<dyn Platform>> {
        let entry = self.entry(name)?;
        let load = || (entry.load)().inspect(|_| process::watch());
        entry.platform.get_or_init(load).clone()
    }

    /// The one executor of a device, which is opened on first use.
    ///
    /// # Errors
    ///
    /// Those of [`platform`](Self::platform) and [`Platform::open`]. Also [`ErrorKind::NotFound`]
    /// if the platform has no device with that ordinal.
    pub fn executor(&self, name: &str, ordinal: usize) -> Result<Arc<dyn Executor>> {
        let platform = self.platform(name)?;
        let mut executors =
            self.entry(name)?.executors.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(executor) = executors.get(&ordinal) {
            return Ok(executor.clone());
        }
        let count = platform.device_count()?;
        if ordinal >= count {
            let message = format!("there is no {name} device {ordinal}: the platform has {count}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let executor = platform.open(ordinal)?;
        process::watch();
        executors.insert(ordinal, executor.clone());
        Ok(executor)
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        process::check()?;
        let found = self.entries.iter().find(|entry| entry.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            let known = self.names().collect::<Vec<_>>().join(", ");
            Error::new(
                ErrorKind::NotFound,
                format!("there is no platform {name:?}; this program has: {known}"),
            )
        })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
