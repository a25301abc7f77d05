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

/// HIP does not tell a kernel's parameters, and no GPU runs a Rust function.
const NEVER_ON_HIP: [&str; 2] = ["kernel/wrong-arguments", "kernel/rust-function"];

/// The card is not made to run rocBLAS or RCCL.
const NEED_LIBRARIES: [&str; 2] = ["blas/", "collective/"];

/// The checks that may be skipped, each as a part of its name. Any other skip is a failure.
fn may_skip(has_two_cards: bool, has_pages: bool) -> Vec<&'static str> {
    let lacking = [(!has_two_cards).then_some("between-cards"), (!has_pages).then_some("pages")];
    NEVER_ON_HIP.into_iter().chain(NEED_LIBRARIES).chain(lacking.into_iter().flatten()).collect()
}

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
        // The checks of pages may be skipped only on an old HIP. Any other reason makes them fail.
        let why_no_pages = why_no_pages.filter(|reason| reason.contains("ROCm 6.2 or later"));
        let training = Expect::Training(self.digits_on_the_cpu()?);
        let suite = |name: &str, group: &[&str], cards: &str, kind: &str| -> Result<Job> {
            let (names, may_skip) =
                (self.check_names(group)?, may_skip(cards == "2", why_no_pages.is_none()));
            let arguments = [&["check"], group].concat();
            let job = Job::new(name, &self.strex, &arguments, Expect::Checks { names, may_skip });
            Ok(job.with(&variables(cards, "gfx942", kind)).on_every_card())
        };

        let mut jobs = Vec::new();
        for kind in ["regions", "pages"] {
            let name = format!("digits, with {kind}");
            let digits = self.digits(&name, training.clone(), &variables("1", "gfx942", kind));
            let one = suite(&format!("one card, with {kind}"), &[], "1", kind)?;
            let two = suite(&format!("two cards, with {kind}"), &[], "2", kind)?;
            let skip = why_no_pages.clone().filter(|_| kind == "pages");
            jobs.extend([digits, one, two].map(|job| job.skipped(skip.clone())));
        }
        jobs.push(suite("a full card", &["whole-card"], "1", "regions")?);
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
        let mut digits = Command::new(self.artifacts.file("digits")?);
        shell::read(digits.env("STREX_PLATFORM", "host").env_remove("STREX_MEMORY_KIND"))
    }
}
