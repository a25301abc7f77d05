//! The real TensorFlow, through the tool that `STREX_TF_REPLAY` names.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::subject::PASSES;
use crate::workload::Workload;

pub(crate) const VARIABLE: &str = "STREX_TF_REPLAY";

/// The tool, and one workload written out for it.
pub(crate) struct TensorFlow {
    tool: OsString,
    trace: NamedTempFile,
}

impl TensorFlow {
    /// `None` if the variable is unset or empty.
    pub(crate) fn new(workload: &Workload) -> Result<Option<Self>> {
        let Some(tool) = std::env::var_os(VARIABLE).filter(|tool| !tool.is_empty()) else {
            return Ok(None);
        };
        let trace = NamedTempFile::new()?;
        std::fs::write(&trace, workload.text())?;
        Ok(Some(Self { tool, trace }))
    }

    /// Nanoseconds per event and the peak of reserved bytes, growing freely.
    pub(crate) fn grow_freely(&self) -> Result<[f64; 2]> {
        let flags = format!("--mode time --growth 1 --limit {} --repeat {PASSES}", 1u64 << 40);
        self.run(&flags, ["ns_best", "peak_reserved"])
    }

    /// The smallest limit over the peak of live bytes.
    pub(crate) fn min_fit(&self) -> Result<f64> {
        Ok(self.run("--mode minfit", ["ratio"])?[0])
    }

    fn run<const N: usize>(&self, flags: &str, keys: [&str; N]) -> Result<[f64; N]> {
        let output =
            Command::new(&self.tool).args(flags.split(' ')).arg(self.trace.path()).output();
        let output = output.with_context(|| format!("cannot run {VARIABLE}={:?}", self.tool))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "TensorFlow's tool failed ({}): {errors}", output.status);
        let json: serde_json::Value =
            serde_json::from_slice(&output.stdout).context("TensorFlow's tool printed no JSON")?;
        let mut values = [0.0; N];
        for (value, key) in values.iter_mut().zip(keys) {
            *value =
                json[key].as_f64().with_context(|| format!("TensorFlow's tool gave no {key}"))?;
        }
        Ok(values)
    }
}
