//! Timing a window of a stream's work on the device.

use std::collections::HashMap;

use cubecl_common::profile::{Instant, ProfileDuration, ProfileTicks};
use cubecl_environment::backtrace::BackTrace;
use cubecl_server::server::{ProfileError, ProfilingToken, ServerError};
use strex::{Stream, Timestamp};

use crate::errors::{Convert, Outcome};

#[derive(Debug)]
struct Window {
    stream: Stream,
    start: Timestamp,
    opened: Instant,
    failure: Option<ServerError>,
}

#[derive(Debug, Default)]
pub(crate) struct Profiles {
    open: HashMap<ProfilingToken, Window>,
    made: u64,
}

impl Profiles {
    pub(crate) fn start(&mut self, stream: Stream) -> Outcome<ProfilingToken> {
        let (start, token) = (stream.timestamp().convert()?, ProfilingToken { id: self.made });
        self.made += 1;
        self.open.insert(token, Window { stream, start, opened: Instant::now(), failure: None });
        Ok(token)
    }

    /// Ends a window on the stream that it was opened on, whichever stream the caller has.
    pub(crate) fn end(&mut self, token: ProfilingToken) -> Result<ProfileDuration, ProfileError> {
        let unknown = || ProfileError::NotRegistered { backtrace: BackTrace::capture() };
        let Window { stream, start, opened, failure } =
            self.open.remove(&token).ok_or_else(unknown)?;
        let close = || stream.timestamp().and_then(|end| Ok((end, stream.mark()?))).convert();
        let (end, mark) =
            failure.map_or_else(close, Err).map_err(|error| ProfileError::from(&error))?;
        Ok(ProfileDuration::new_device_time_maybe(async move {
            let took = mark.await.and_then(|()| end.since(&start)).ok()?;
            Some(ProfileTicks::from_start_end(opened, opened + took))
        }))
    }

    pub(crate) fn abandon(&mut self, token: ProfilingToken) {
        self.open.remove(&token);
    }

    /// Makes the stream's open windows end with this error. Otherwise the autotuner would time a
    /// kernel that failed, and choose it as the fastest.
    pub(crate) fn fail(&mut self, stream: &Stream, error: &ServerError) {
        let spoiled = self.open.values_mut().filter(|window| window.stream == *stream);
        spoiled.for_each(|window| _ = window.failure.get_or_insert_with(|| error.clone()));
    }
}
