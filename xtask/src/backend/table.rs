//! The table of what ran, what did not, and why.

#[derive(Default)]
pub(super) struct Tally {
    pub(super) passed: usize,
    pub(super) failed: Vec<String>,
    /// Each test with its reason.
    pub(super) skipped: Vec<(String, String)>,
}

pub(super) struct Row {
    pub(super) tier: &'static str,
    /// Or why the tier did not run.
    pub(super) outcome: Result<Tally, String>,
}

pub(super) fn render(backend: &str, rows: &[Row]) -> String {
    let mut lines = vec![format!("{backend:16} {:>6} {:>6} {:>7}", "passed", "failed", "skipped")];
    let mut notes = Vec::new();
    for Row { tier, outcome } in rows {
        match outcome {
            Ok(Tally { passed, failed, skipped }) => {
                lines.push(format!("{tier:16} {passed:6} {:6} {:7}", failed.len(), skipped.len()));
                notes.extend(failed.iter().map(|name| format!("FAILED   {tier}: {name}")));
                notes.extend(
                    skipped.iter().map(|(name, why)| format!("skipped  {tier}: {name}: {why}")),
                );
            }
            Err(reason) => lines.push(format!("{tier:16} did not run: {reason}")),
        }
    }
    [lines.join("\n"), notes.join("\n")].join("\n\n").trim_end().into()
}
