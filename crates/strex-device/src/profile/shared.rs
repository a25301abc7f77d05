//! One file and the devices that write it. A profile lasts as long as the process, so a device that is
//! opened later joins the same timeline.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use strex_platform::{Result, process};

use super::clock::Stopwatch;
use super::file::TraceFile;
use super::memory::Counters;
use super::tracks::{Effort, Track};
use crate::setup::Config;

/// How often finished work is written while no thread blocks.
const INTERVAL: Duration = Duration::from_millis(100);

/// How long the exit waits for the last work to be written.
const EXIT_GRACE: Duration = Duration::from_secs(2);

static PROFILES: Mutex<BTreeMap<PathBuf, &'static Profile>> = Mutex::new(BTreeMap::new());

pub(super) struct Profile {
    pub(super) start: Instant,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) file: TraceFile,
    /// The open devices, by their number in the file.
    pub(super) devices: BTreeMap<u32, DeviceState>,
    /// Their streams, by the id of the timeline.
    pub(super) tracks: BTreeMap<u16, Track>,
    has_timer: bool,
}

pub(super) struct DeviceState {
    pub(super) stopwatch: Stopwatch,
    pub(super) memory: Counters,
}

impl Profile {
    pub(super) fn of(path: &Path) -> io::Result<&'static Self> {
        let (path, mut profiles) = (std::path::absolute(path)?, PROFILES.lock());
        // A test may have removed the folder of an earlier profile, and made it again.
        if let Some(profile) = profiles.get(&path).filter(|_| path.exists()) {
            return Ok(profile);
        }
        let (file, (devices, tracks)) = (TraceFile::create(&path)?, Default::default());
        let state = Mutex::new(State { file, devices, tracks, has_timer: false });
        let profile = Box::leak(Box::new(Self { start: Instant::now(), state }));
        profiles.insert(path, profile);
        process::before_exit(finish_all);
        Ok(profile)
    }

    /// Gives the device's number in the file.
    pub(super) fn add_device(&'static self, config: &Config, stopwatch: Stopwatch) -> Result<u32> {
        let mut state = self.state.lock();
        if !state.has_timer {
            process::spawn("strex-profile", || while self.tick() {})?;
            state.has_timer = true;
        }
        let name = format!("{} ({})", config.name, config.info.description.name());
        let pid = state.file.add_process(&name, stopwatch.clock.is_virtual());
        state.devices.insert(pid, DeviceState { stopwatch, memory: Counters::new(pid) });
        Ok(pid)
    }

    /// Says whether to go on.
    fn tick(&self) -> bool {
        std::thread::sleep(INTERVAL);
        let write = || {
            let mut state = self.state.lock();
            let is_real = |(_, device): &(_, &DeviceState)| !device.stopwatch.clock.is_virtual();
            let real = Vec::from_iter(state.devices.iter().filter(is_real).map(|(&pid, _)| pid));
            state.collect_all(Effort::AskDriver, |pid| real.contains(&pid));
            let State { devices, file, .. } = &mut *state;
            for (_, device) in devices.iter_mut().filter(|(pid, _)| real.contains(pid)) {
                device.memory.write(file);
            }
            file.flush();
            let goes_on = !state.devices.is_empty();
            state.has_timer = goes_on;
            unlock(state);
            Ok(goes_on)
        };
        process::delay_exit(write).unwrap_or(false)
    }
}

impl State {
    pub(super) fn device(&mut self, pid: u32) -> &mut DeviceState {
        self.devices.get_mut(&pid).expect("a device outlives its profiler and its tracks")
    }

    pub(super) fn remove_device(&mut self, pid: u32) -> Option<DeviceState> {
        self.tracks.retain(|_, track| track.row.pid != pid);
        self.devices.remove(&pid)
    }

    pub(super) fn flush(&mut self) {
        self.devices.values_mut().for_each(|device| device.memory.write(&mut self.file));
        self.file.flush();
    }
}

/// Unlocks a profile, and then logs a failed write. A subscriber may take locks of its own.
pub(super) fn unlock(mut state: MutexGuard<'_, State>) {
    let failure = state.file.take_failure();
    drop(state);
    failure.inspect(|failure| tracing::warn!("{failure}"));
}

/// Writes the work of the devices that are still open when the process exits.
///
/// That has a thread of its own, because the simulator answers no call while a kernel runs, and because
/// the exiting thread's locals are gone.
fn finish_all() {
    let write = || {
        for profile in PROFILES.lock().values() {
            let mut state = profile.state.lock();
            state.collect_all(Effort::Force, |_| true);
            state.flush();
            unlock(state);
        }
        Ok(())
    };
    let Ok(writer) = process::spawn("strex-profile", move || process::delay_exit(write)) else {
        return;
    };
    let start = Instant::now();
    while !writer.is_finished() && start.elapsed() < EXIT_GRACE {
        std::thread::sleep(Duration::from_micros(200));
    }
}
