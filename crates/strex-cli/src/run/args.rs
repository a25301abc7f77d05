//! The runner's flags, and the variables that stand in for them.

use std::env;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use strex_desc::ByteSize;

pub(super) const MIB: u64 = 1 << 20;

/// The variable that gives the child its cap, in MiB.
pub(super) const CAP_IN_MIB: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";
/// The same setting as a size. It wins, so the child must not inherit it.
pub(super) const CAP: &str = "STREX_MEMORY_CAP";

const AFTER_HELP: &str = "\
STREX_MEMORY_CAP, STREX_GPU_COUNT and STREX_TESTS_PER_GPU win over the TF_ variables.

The exit status is the command's. If the command does not start, it is 2 for bad input or a cap
that no GPU can hold, 124 for a timeout, 126 if it cannot be run and 127 if it is not found.

As Cargo's runner, in .cargo/config.toml:
  [target.'cfg(target_os = \"linux\")']
  runner = \"strex run --memory-for big_model=4GiB --\"";

/// Run a command in a slot of a shared GPU, under a memory cap
///
/// Waits until a GPU has a free slot and room for the cap, and shows the command only that GPU.
/// With no GPU, the command simply runs.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// The cap on the command's GPU memory; 0 takes a whole GPU [default: 2GiB]
    /// [env: TF_PER_DEVICE_MEMORY_LIMIT_MB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,

    /// Another cap for the test binary, module or test called NAME; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_parser = named_size)]
    memory_for: Vec<(String, u64)>,

    /// Use the first N GPUs, and trust that they exist [default: all that are found]
    /// [env: TF_GPU_COUNT]
    #[arg(long, visible_alias = "gpus", value_name = "N", value_parser = gpu_count)]
    gpu_count: Option<usize>,

    /// The most commands on one GPU at a time [default: 8] [env: TF_TESTS_PER_GPU]
    #[arg(long, value_name = "N", value_parser = slots)]
    tests_per_gpu: Option<NonZeroUsize>,

    /// Memory set aside for each command's driver context [default: 512MiB]
    /// [env: STREX_CONTEXT_ALLOWANCE]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    context_allowance: Option<u64>,

    /// Give up if there is no slot after this long, such as 90, 1.5s or 10m [default: never]
    /// [env: STREX_SLOT_TIMEOUT]
    #[arg(long, value_name = "TIME", value_parser = time)]
    timeout: Option<Duration>,

    /// The folder of the lock file; runners cooperate if they share it [default: /tmp]
    /// [env: STREX_LOCK_DIR]
    #[arg(long, value_name = "FOLDER")]
    pub(super) lock_dir: Option<PathBuf>,

    /// Print the GPUs for the runner that started this process
    #[arg(long, hide = true, exclusive = true)]
    pub(super) probe: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
}

impl Args {
    /// The cap that was asked for, in whole MiB, as the child will read it.
    pub(super) fn cap(&self) -> Result<Option<u64>> {
        let named = self.memory_for.iter().rev().find(|(name, _)| names(name, &self.command));
        let flag = named.map(|&(_, size)| size).or(self.memory);
        let cap =
            flag_or_variable(flag_or_variable(flag, &[CAP], size)?, &[CAP_IN_MIB], mebibytes)?;
        Ok(cap.map(|bytes| bytes.div_ceil(MIB).saturating_mul(MIB)))
    }

    pub(super) fn gpu_count(&self) -> Result<Option<usize>> {
        flag_or_variable(self.gpu_count, &["STREX_GPU_COUNT", "TF_GPU_COUNT"], gpu_count)
    }

    pub(super) fn tests_per_gpu(&self) -> Result<Option<NonZeroUsize>> {
        flag_or_variable(self.tests_per_gpu, &["STREX_TESTS_PER_GPU", "TF_TESTS_PER_GPU"], slots)
    }

    pub(super) fn context_allowance(&self) -> Result<Option<u64>> {
        flag_or_variable(self.context_allowance, &["STREX_CONTEXT_ALLOWANCE"], size)
    }

    pub(super) fn timeout(&self) -> Result<Option<Duration>> {
        flag_or_variable(self.timeout, &["STREX_SLOT_TIMEOUT"], time)
    }
}

/// The flag's value, or else that of the first variable that is not blank.
fn flag_or_variable<T>(
    flag: Option<T>,
    variables: &[&str],
    parse: fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    if flag.is_some() {
        return Ok(flag);
    }
    let mut values = variables.iter().filter_map(|name| Some((name, variable(name)?)));
    let set = values.find(|(_, text)| !text.trim().is_empty());
    set.map(|(name, text)| parse(&text).with_context(|| format!("{name}={text:?}"))).transpose()
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Whether `name` names the command's test binary, module or test.
///
/// It may be the program's file name without Cargo's hash. It may also be consecutive `::` segments
/// of an argument, since cargo-nextest passes the name of the one test that a process runs.
fn names(name: &str, command: &[OsString]) -> bool {
    let [program, arguments @ ..] = command else { return false };
    let file = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
    let stem = file.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(&*file, |s| s.0);
    let segments = format!("::{name}::");
    stem.replace('-', "_") == name.replace('-', "_")
        || arguments.iter().any(|text| format!("::{}::", text.display()).contains(&segments))
}

fn size(text: &str) -> Result<u64> {
    let ByteSize(bytes) = text.parse()?;
    ensure!(bytes == 0 || bytes >= MIB, "that is less than 1 MiB; add a unit, as in 512MiB");
    Ok(bytes)
}

fn named_size(text: &str) -> Result<(String, u64)> {
    match text.rsplit_once('=') {
        Some((name, text)) if !name.trim().is_empty() => Ok((name.trim().into(), size(text)?)),
        _ => bail!("expected NAME=SIZE, as in big_model=4GiB"),
    }
}

fn mebibytes(text: &str) -> Result<u64> {
    let bytes = text.trim().parse().ok().and_then(|count: u64| count.checked_mul(MIB));
    bytes.context("expected a whole number of MiB")
}

fn gpu_count(text: &str) -> Result<usize> {
    let count = text.trim().parse().ok().filter(|&count| count <= 1024);
    count.context("expected a whole number from 0 to 1024")
}

fn slots(text: &str) -> Result<NonZeroUsize> {
    text.trim().parse().map_err(|_| anyhow!("expected a whole number, 1 or more"))
}

fn time(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, scale)| {
        Some(text.strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * scale)
    });
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.context("expected seconds, or a number with ms, s, m or h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_a_binary_a_module_or_a_test_but_no_part_of_one() {
        let command = ["deps/big_model-0123456789abcdef", "--exact", "conv::wide::f16"];
        let command = command.map(OsString::from);
        for name in ["big_model", "big-model", "conv", "wide::f16", "f16", "conv::wide::f16"] {
            assert!(names(name, &command), "{name}");
        }
        for name in ["big", "deps", "con", "conv::f16"] {
            assert!(!names(name, &command), "{name}");
        }
    }

    #[test]
    fn times_take_units() {
        for (text, millis) in [("0", 0), (" 1.5 ", 1500), ("250ms", 250), ("2 M", 120_000)] {
            assert_eq!(time(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e99", "soon", "1d"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
