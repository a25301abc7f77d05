//! The peers' real allocators, through the tools in `peers/`.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Allocator, PASSES, Run, card_bytes};
use crate::workload::Workload;

pub(super) const PYTORCH: &str = "PyTorch";
pub(super) const EXPANDABLE: &str = "PyTorch, expandable segments";
pub(super) const RMM: &str = "RMM's pool";

/// A name, the variable that names the tool, the flags for growing freely, and those for the smallest
/// limit. RMM and TensorFlow fit best with all of their limit taken at once.
const SETTINGS: [[&str; 4]; 5] = [
    [PYTORCH, "STREX_TORCH_REPLAY", "", ""],
    [EXPANDABLE, "STREX_TORCH_REPLAY", "--expandable", "--expandable"],
    [RMM, "STREX_RMM_REPLAY", "", "--preallocate"],
    ["TensorFlow", "STREX_TF_REPLAY", "--growth 1", ""],
    ["TensorFlow, exact splits", "STREX_TF_REPLAY", "--growth 1 --frag 1e-8", "--frag 1e-8"],
];

pub(super) struct Peer {
    pub(super) name: &'static str,
    tool: OsString,
    growing: &'static str,
    fitting: &'static str,
}

impl Peer {
    /// Each peer, or its name and why it is left out.
    pub(super) fn all() -> [Result<Self, (&'static str, String)>; 5] {
        SETTINGS.map(|[name, variable, growing, fitting]| {
            let tool = std::env::var_os(variable).filter(|tool| !tool.is_empty());
            let tool =
                tool.ok_or((name, format!("{variable} is not set; ci/peer.sh builds the tool")))?;
            Ok(Self { name, tool, growing, fitting })
        })
    }

    /// The most bytes that PyTorch reserves for a script on several streams.
    pub(super) fn on_streams(&self, script: &str) -> Result<f64> {
        self.ask(script, &format!("--streams {}", self.growing))?("peak_reserved")
    }

    /// Runs the tool, and gives a way to read its figures.
    fn ask(&self, input: &str, flags: &str) -> Result<impl Fn(&str) -> Result<f64> + use<>> {
        let (name, trace) = (self.name, tempfile::NamedTempFile::new()?);
        std::fs::write(&trace, input)?;
        let output =
            Command::new(&self.tool).args(flags.split_whitespace()).arg(trace.path()).output();
        let output = output.with_context(|| format!("cannot run {:?}", self.tool))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "the tool for {name} failed ({}): {errors}",
            output.status
        );
        let json: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("the tool for {name} printed no JSON"))?;
        Ok(move |key: &str| {
            json[key].as_f64().with_context(|| format!("the tool for {name} gave no {key}"))
        })
    }
}

impl Allocator for Peer {
    fn name(&self) -> &'static str {
        self.name
    }

    fn run(&self, workload: &Workload) -> Result<Run> {
        let (limit, growing) = (card_bytes(workload), self.growing);
        let figure = self.ask(
            &workload.text(),
            &format!("--mode time --limit {limit} --repeat {PASSES} {growing}"),
        )?;
        let calls = figure("driver_calls").ok();
        Ok(Run { nanoseconds: figure("ns_best")?, reserved_bytes: figure("peak_reserved")?, calls })
    }

    fn smallest_limit(&self, workload: &Workload) -> Result<f64> {
        self.ask(&workload.text(), &format!("--mode minfit {}", self.fitting))?("minfit")
    }
}
