//! `cargo xtask test-cuda` and `test-rocm`: one backend, on each tier that this machine allows.

mod emulated;
mod jobs;
mod table;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use standin_kit::{LIBRARY, Standins, Vendor};

use self::jobs::{Expect, Job};
use self::table::{Row, Tally};
use crate::shell::{self, Artifacts, JSON, Variables};
use crate::{build, test};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Fail unless tests ran on a real GPU.
    #[arg(long)]
    require_gpu: bool,
}

/// The programs that the tiers run.
struct Suite {
    vendor: Vendor,
    strex: PathBuf,
    /// The digits example, with only this backend and with `panic = "abort"`.
    digits: PathBuf,
    artifacts: Artifacts,
}

pub(crate) fn run(vendor: Vendor, args: Args) -> Result<()> {
    let suite = Suite::build(vendor)?;
    let mut tiers = vec![
        ("unit tests", suite.unit_tests()),
        ("stand-in driver", suite.stand_in()),
        ("vendor software", suite.vendor_software()),
    ];
    tiers.extend((vendor == Vendor::Rocm).then(|| ("emulated card", suite.emulated_card())));
    tiers.push(("hardware", suite.hardware()));
    let mut rows = Vec::new();
    for (tier, plan) in tiers {
        let outcome = plan?.map(|jobs| jobs::run_all(&suite.strex, tier, &jobs));
        rows.push(Row { tier, outcome });
    }
    println!("\n{}", table::render(vendor.name(), &rows));

    let tallies = || rows.iter().filter_map(|row| row.outcome.as_ref().ok());
    let failures: usize = tallies().map(|tally| tally.failed.len()).sum();
    ensure!(failures == 0, "{failures} failed");
    let hardware = rows.last().and_then(|row| row.outcome.as_ref().ok());
    let hardware_ran = hardware.is_some_and(|tally: &Tally| tally.passed > 0);
    ensure!(hardware_ran || !args.require_gpu, "--require-gpu was given, and no test ran on a GPU");
    Ok(())
}

/// A tier's jobs, or why it cannot run here.
type Plan = Result<Result<Vec<Job>, String>>;

impl Suite {
    fn build(vendor: Vendor) -> Result<Self> {
        // Only the last crate needs the flag for a panic anywhere to abort.
        let mut alone = shell::cargo(&["rustc", "--example", "digits", JSON]);
        alone.args(build::alone(vendor.name())).args(["--", "-C", "panic=abort"]);
        let built = Artifacts::of(&mut alone)?.file("digits")?;
        let digits = built.with_file_name(format!("digits-{}-alone", vendor.name()));
        std::fs::copy(&built, &digits).with_context(|| format!("writing {}", digits.display()))?;

        let artifacts = Artifacts::of(shell::cargo(&test::EVERYTHING).args(["--no-run", JSON]))?;
        Ok(Self { vendor, strex: artifacts.file("strex")?, digits, artifacts })
    }

    fn package(&self) -> String {
        format!("strex-{}", self.vendor.name())
    }

    /// A job for each ordinary test of a package, or else for each ignored one.
    fn tests(&self, package: &str, ignored: bool, variables: &Variables) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for (_, program) in self.artifacts.tests(package) {
            let only_ignored = list_tests(program, &["--ignored"])?;
            let names = list_tests(program, &[])?.into_iter();
            for name in names.filter(|name| only_ignored.contains(name) == ignored) {
                let arguments = ["--exact", &name, "--include-ignored", "--nocapture"];
                let job = Job::new(&name, program, &arguments, Expect::OneTest).with(variables);
                jobs.push(job.within(shell::root().join("crates").join(package)));
            }
        }
        Ok(jobs)
    }

    fn digits(&self, name: &str, expect: Expect, variables: &Variables) -> Job {
        Job::new(name, &self.digits, &[], expect).with(variables)
    }

    fn unit_tests(&self) -> Plan {
        let mut jobs = self.tests(&self.package(), false, &Vec::new())?;
        jobs.extend(self.tests("strex-driver", false, &Vec::new())?);
        let nowhere = vec![("STREX_DRIVER_PATH", shell::root().join("xtask").into())];
        let expect = Expect::Refusal(self.vendor.driver_file());
        jobs.push(self.digits(
            "with no driver, a build that aborts on panic reports it",
            expect,
            &nowhere,
        ));
        Ok(Ok(jobs))
    }

    fn stand_in(&self) -> Plan {
        let mut jobs = self.tests("standin-kit", false, &Vec::new())?;
        jobs.retain(|job| job.name.split("::").any(|part| part == self.vendor.name()));
        let mut variables = Standins::at(self.artifacts.file(LIBRARY)?).only(self.vendor).env()?;
        // The simulated cards must not take the slots of real ones.
        variables.push(("STREX_LOCK_DIR", self.strex.with_file_name("").into()));
        variables.push(("STANDIN_DEVICES", "h100*2,mi300x*2".into()));
        variables.push(("STREX_PLATFORM", self.vendor.name().into()));
        jobs.extend(self.programs(&variables)?);
        Ok(Ok(jobs))
    }

    fn vendor_software(&self) -> Plan {
        let (folder, name) = (shell::vendor_folder(), self.vendor.name());
        if !folder.join(format!("{name}.installed")).exists() {
            let folder = folder.display();
            return Ok(Err(format!("it is not in {folder}; run `ci/vendor.sh --install {name}`")));
        }
        self.tests(&self.package(), true, &vec![("STREX_VENDOR_DIR", folder.into())]).map(Ok)
    }

    fn hardware(&self) -> Plan {
        let variables = vec![("STREX_PLATFORM", self.vendor.name().into())];
        let mut devices = Command::new(&self.strex);
        let output = devices.args(["devices", "--json"]).envs(variables.clone()).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let listing = serde_json::from_slice(&output.stdout);
        let listing = listing.with_context(|| format!("`strex devices` failed: {complaint}"))?;
        if let Some(reason) = why_no_hardware(&listing, self.vendor.name()) {
            return Ok(Err(reason));
        }
        self.programs(&variables).map(Ok)
    }

    /// The checks of these groups, or with no group those that `strex check` runs by itself.
    fn check_names(&self, groups: &[&str]) -> Result<Vec<String>> {
        let mut list = Command::new(&self.strex);
        let names = shell::read_quietly(list.args(["check", "--list"]).args(groups))?;
        Ok(names.lines().map(Into::into).collect())
    }

    /// A job for each check of the conformance suite, and one for the digits example.
    fn programs(&self, variables: &Variables) -> Result<Vec<Job>> {
        let names = self.check_names(&[])?;
        let checks = names.iter().map(|name| {
            let arguments = ["check", "--json", name];
            let job = Job::new(&format!("check {name}"), &self.strex, &arguments, Expect::OneCheck);
            if name.ends_with("between-cards") { job.on_every_card() } else { job }.with(variables)
        });
        let digits = self.digits("digits, with this backend alone", Expect::Accuracy, variables);
        Ok(checks.chain([digits]).collect())
    }
}

fn list_tests(program: &Path, flags: &[&str]) -> Result<Vec<String>> {
    let output =
        Command::new(program).args(["--list", "--format", "terse"]).args(flags).output()?;
    ensure!(output.status.success(), "{} cannot list its tests", program.display());
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
}

/// Reads what `strex devices --json` printed.
fn why_no_hardware(listing: &serde_json::Value, platform: &str) -> Option<String> {
    let entries = |key: &str| {
        let all = listing[key].as_array().into_iter().flatten();
        all.filter(|entry| entry["platform"] == platform)
    };
    match entries("devices").find(|device| device["error"].is_null()) {
        Some(device) => {
            let description = device["description"].as_str()?;
            let imitations =
                [("(stand-in)", "a stand-in driver"), ("(emulated)", "an emulated card")];
            let (_, what) = imitations.into_iter().find(|(mark, _)| description.contains(mark))?;
            Some(format!("the environment names {what}"))
        }
        None => {
            let all = entries("devices").chain(entries("ignored")).chain(entries("unavailable"));
            let reasons =
                all.filter_map(|entry| entry["reason"].as_str().or(entry["error"].as_str()));
            Some(reasons.collect::<Vec<_>>().join("; "))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_real_card_that_opens_is_hardware() {
        let card = |name, error: Option<&str>| json!({"devices": [{"platform": "cuda", "description": name, "error": error}]});
        assert_eq!(why_no_hardware(&card("H100", None), "cuda"), None);
        assert!(why_no_hardware(&card("H100", None), "rocm").is_some());
        assert!(
            why_no_hardware(&card("H100 (stand-in)", None), "cuda").unwrap().contains("stand-in")
        );
        assert!(
            why_no_hardware(&card("GPU (emulated)", None), "cuda").unwrap().contains("emulated")
        );
        assert_eq!(why_no_hardware(&card("H100", Some("busy")), "cuda").unwrap(), "busy");
        let absent = json!({"unavailable": [{"platform": "cuda", "reason": "no libcuda"}]});
        assert_eq!(why_no_hardware(&absent, "cuda").unwrap(), "no libcuda");
    }
}
