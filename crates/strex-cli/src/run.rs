//! `strex run`: takes a slot on a GPU, then *becomes* the command.
//!
//! No runner stays behind as a parent. So signals and the exit status need no forwarding, and the
//! slot, a lock that belongs to the process, ends exactly when the command does.

mod args;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod probe;
#[cfg(target_os = "linux")]
mod visibility;

pub(crate) use args::Args;
#[cfg(target_os = "linux")]
pub(crate) use launch::run;

#[cfg(not(target_os = "linux"))]
pub(crate) fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`strex run` needs Linux")
}
