//! The tier that runs AMD's own runtime on the emulated card.

use std::process::Command;

use anyhow::Result;

use super::jobs::{Expect, Job};
use super::{Plan, Suite};
use crate::emulator::{self, Rocm};
use crate::shell::{self, Variables};

/// What a machine may have set for its real cards, which would hide or change the emulated ones.
const FOR_REAL_CARDS: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "STREX_DEVICE_COUNT",
    "STREX_MIN_MULTIPROCESSORS",
    "STREX_VIRTUAL_DEVICES",
    "STREX_VISIBLE_DEVICES",
    "TF_MIN_GPU_MULTIPROCESSOR_COUNT",
    emulator::TARGET_OVERRIDE,
];

/// The check that asks for pages, and is skipped where strex refuses them.
const PAGES_CHECK: &str = "memory/growth-in-pages";

impl Suite {
    pub(super) fn emulated_card(&self) -> Plan {
        let rocm = || Rocm::named().unwrap_or_else(Rocm::installed);
        let card = match emulator::ensure_supported().and_then(|()| rocm()) {
            Ok(rocm) => rocm.with_emulated_card()?,
            Err(reason) => return Ok(Err(format!("{reason:#}"))),
        };
        let variables = |cards: &str, target: &str, kind: &str| -> Variables {
            let own = [
                ("EMULATED_CARD_COUNT", cards.into()),
                ("EMULATED_CARD_TARGET", target.into()),
                ("STREX_MEMORY_KIND", kind.into()),
            ];
            [&card[..], &own].concat()
        };

        let probe = Job::new("", &self.strex, &["check", "--json", PAGES_CHECK], Expect::OneCheck);
        let probe = probe.with(&variables("1", "gfx942", "regions")).without(FOR_REAL_CARDS);
        let why_no_pages = probe.on_every_card().why_skipped(&self.strex);
        let (training, checks) = (Expect::Training(self.digits_on_the_cpu()?), self.check_names()?);

        let mut jobs = Vec::new();
        for kind in ["regions", "pages"] {
            let name = format!("digits, with {kind}");
            let digits = self.digits(&name, training.clone(), &variables("1", "gfx942", kind));
            let suites = [("1", "one card"), ("2", "two cards")].map(|(cards, words)| {
                let expect = Expect::Checks(checks.clone());
                let job =
                    Job::new(&format!("{words}, with {kind}"), &self.strex, &["check"], expect);
                job.with(&variables(cards, "gfx942", kind)).on_every_card()
            });
            let skip = why_no_pages.clone().filter(|_| kind == "pages");
            jobs.extend([digits].into_iter().chain(suites).map(|job| job.skipped(skip.clone())));
        }
        for target in ["gfx942", "gfx90a"] {
            for mut job in self.tests("emulated-card", true, &variables("1", target, "regions"))? {
                job.name = format!("{target}: {}", job.name);
                jobs.push(job.on_every_card());
            }
        }
        Ok(Ok(jobs.into_iter().map(|job| job.without(FOR_REAL_CARDS)).collect()))
    }

    /// What the digits example prints on the CPU backend.
    fn digits_on_the_cpu(&self) -> Result<String> {
        let mut digits = Command::new(self.artifacts.file("standin-digits")?);
        shell::read(digits.env("STREX_PLATFORM", "host").env_remove("STREX_MEMORY_KIND"))
    }
}
