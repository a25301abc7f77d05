//! The environment variables that choose the cards, the trace and a failure to inject.

use std::sync::LazyLock;

use crate::driver::ioctls;

const MOST_CARDS: usize = 8;

/// A kind of card: its name to the compiler, and its numbers in sysfs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Target {
    pub(crate) name: &'static str,
    pub(crate) version: u64,
    pub(crate) pci_device: u64,
}

/// The first is the default.
const TARGETS: [Target; 2] = [
    Target { name: "gfx942", version: 90402, pci_device: 0x74a1 },
    Target { name: "gfx90a", version: 90010, pci_device: 0x740f },
];

/// What is logged. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Trace {
    Off,
    Calls,
    Instructions,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) cards: usize,
    pub(crate) target: Target,
    pub(crate) trace: Trace,
    /// The number of an ioctl that always fails.
    pub(crate) failing_ioctl: Option<u8>,
}

/// The process's settings. A bad one ends the process, which happens only if it opens the driver.
pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    Settings::parse(variable).unwrap_or_else(|message| crate::give_up(message))
});

impl Settings {
    pub(crate) fn parse(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let cards = read(&variable, "EMULATED_CARD_COUNT", "a number from 1 to 8", |word| {
            word.parse().ok().filter(|count| (1..=MOST_CARDS).contains(count))
        })?;
        let target = read(&variable, "EMULATED_CARD_TARGET", "gfx942 or gfx90a", |word| {
            TARGETS.into_iter().find(|target| target.name == word)
        })?;
        let levels = "off, calls or instructions";
        let trace = read(&variable, "EMULATED_CARD_TRACE", levels, |word| match word {
            "off" | "0" => Some(Trace::Off),
            "calls" | "1" => Some(Trace::Calls),
            "instructions" | "2" => Some(Trace::Instructions),
            _ => None,
        })?;
        let failures = "mappings, or an ioctl's name as the trace prints it";
        let failing_ioctl = read(&variable, "EMULATED_CARD_FAIL", failures, |word| {
            // ROCr exports a page's memory in order to map it.
            ioctls::number(if word == "mappings" { "export_dmabuf" } else { word })
        })?;
        Ok(Self {
            cards: cards.unwrap_or(1),
            target: target.unwrap_or(TARGETS[0]),
            trace: trace.unwrap_or(Trace::Off),
            failing_ioctl,
        })
    }
}

/// Reads one variable, in any letter case. A blank one is unset.
fn read<T>(
    variable: &impl Fn(&str) -> Option<String>,
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(value) = variable(name).filter(|value| !value.trim().is_empty()) else {
        return Ok(None);
    };
    let parsed = parse(&value.trim().to_lowercase());
    parsed.map(Some).ok_or_else(|| format!("{name} is {value:?}, and must be {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        Settings::parse(|asked| (asked == format!("EMULATED_CARD_{name}")).then(|| value.into()))
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(with("COUNT", " 8\r").unwrap().cards, 8);
        assert_eq!(with("COUNT", " ").unwrap().cards, 1);
        assert_eq!(with("TARGET", "GFX90A").unwrap().target.name, "gfx90a");
        assert_eq!(with("TRACE", "Calls").unwrap().trace, Trace::Calls);
        assert_eq!(with("FAIL", "mappings").unwrap().failing_ioctl, Some(0x24));
        assert_eq!(with("FAIL", "CREATE_QUEUE").unwrap().failing_ioctl, Some(0x02));
    }

    #[test]
    fn a_bad_value_is_named_with_its_variable() {
        for (name, value) in [("COUNT", "0"), ("COUNT", "9"), ("TARGET", "gfx1100"), ("FAIL", "x")]
        {
            let message = with(name, value).unwrap_err();
            assert!(
                message.starts_with(&format!("EMULATED_CARD_{name} is {value:?}")),
                "{message}"
            );
        }
    }
}
