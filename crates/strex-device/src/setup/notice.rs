//! Telling the user what they must know, whether or not the program has set up logging.

use std::io::{self, Write};

use tracing::Level;
use tracing::subscriber::NoSubscriber;

#[derive(Clone, Debug)]
pub(crate) enum Notice {
    /// Goes to the subscriber, or to standard error if there is none.
    Warning(String),
    /// Goes to the subscriber, or to standard error if none would show it.
    Error(String),
}

impl Notice {
    pub(crate) fn report(&self) {
        let has_subscriber = tracing::dispatcher::get_default(|to| !to.is::<NoSubscriber>());
        // A closed standard error is no reason to fail.
        let print = |level, text| drop(writeln!(io::stderr(), "strex: {level}: {text}"));
        match self {
            Self::Warning(text) if has_subscriber => tracing::warn!("{text}"),
            Self::Warning(text) => print("warning", text),
            Self::Error(text) if tracing::enabled!(Level::ERROR) => tracing::error!("{text}"),
            Self::Error(text) => print("error", text),
        }
    }
}
