//! The table of settings, and the one rule that resolves each: its `STREX_` variable, else its
//! TensorFlow alias, else the option in code, else the default. An invalid variable is passed over.

use std::path::PathBuf;

use strex_desc::ByteSize;
use strex_platform::Result;

use super::notice::Notice;
use super::settings::{MIN_CAPABILITY, PINNED_LIMIT};
use super::values::{self, Parsed, exact};
use super::{AllocatorPolicy, Environment, Options, Origin, Setting, Settings};
use crate::invalid;

pub(super) const PLATFORM: &str = "STREX_PLATFORM";
/// The variable through which `strex run` gives a test its cap.
pub(super) const RUNNER_CAP: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";

/// The settings, and what to tell the user of them. A bad value in code is an error.
pub(super) fn resolve(code: Options, environment: &Environment) -> Result<(Settings, Vec<Notice>)> {
    check(&code)?;
    let mut all = Resolver { environment, settings: Vec::new(), notices: Vec::new() };
    macro_rules! table {
        ($($name:ident: $default:expr, $show:expr, $variables:expr;)*) => {
            Options { $($name: all.one(stringify!($name), code.$name, $default, $show, &$variables)),* }
        };
    }
    let options = table! {
        platform: "automatic", |name| name.to_ascii_lowercase(), [(PLATFORM, values::text)];
        visible_devices: "all", String::clone, [("STREX_VISIBLE_DEVICES", values::text)];
        device_count: "all", usize::to_string, [("STREX_DEVICE_COUNT", values::count)];
        virtual_devices: "none", |cards| show_virtual(cards), [
            ("STREX_VIRTUAL_DEVICES", values::virtual_devices),
        ];
        name_prefix: "none", String::clone, [("STREX_NAME_PREFIX", values::text)];
        min_capability: &MIN_CAPABILITY.to_string(), ToString::to_string, [
            ("STREX_MIN_CAPABILITY", values::capability),
        ];
        min_multiprocessors: "automatic", u32::to_string, [
            ("STREX_MIN_MULTIPROCESSORS", values::count),
            ("TF_MIN_GPU_MULTIPROCESSOR_COUNT", values::count),
        ];
        memory_fraction: "none", f64::to_string, [("STREX_MEMORY_FRACTION", values::fraction)];
        memory_reserve: "automatic", exact, [
            ("STREX_MEMORY_RESERVE", values::size),
            ("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", values::mebibytes),
        ];
        memory_cap: "none", |cap| if cap.0 == 0 { "none".into() } else { exact(cap) }, [
            ("STREX_MEMORY_CAP", values::size),
            (RUNNER_CAP, values::mebibytes),
        ];
        pinned_limit: &exact(&ByteSize(PINNED_LIMIT)), exact, [
            ("STREX_PINNED_LIMIT", |text| values::size(text).and_then(values::above_zero)),
            ("TF_GPU_HOST_MEM_LIMIT_IN_MB", |text| {
                values::mebibytes(text).and_then(values::above_zero)
            }),
        ];
        allow_growth: "true", bool::to_string, [
            ("STREX_ALLOW_GROWTH", values::switch),
            ("TF_FORCE_GPU_ALLOW_GROWTH", values::switch),
        ];
        garbage_collection: "true", bool::to_string, [
            ("STREX_GARBAGE_COLLECTION", values::switch),
            ("TF_ENABLE_GPU_GARBAGE_COLLECTION", values::switch),
        ];
        allocator_policy: &AllocatorPolicy::default().to_string(), ToString::to_string, [
            ("STREX_ALLOCATOR_POLICY", values::policy),
        ];
        memory_kind: "automatic", ToString::to_string, [("STREX_MEMORY_KIND", values::memory_kind)];
        free_wait_ms: "0", u64::to_string, [("STREX_FREE_WAIT_MS", values::count)];
        record: "none", |path: &PathBuf| path.display().to_string(), [
            ("STREX_RECORD", values::text),
        ];
        profile: "none", |path: &PathBuf| path.display().to_string(), [
            ("STREX_PROFILE", values::text),
        ];
        sanitize: "none", |checks| checks.0.to_string(), [("STREX_SANITIZE", values::checks)];
    };
    Ok((Settings { options, all: all.settings }, all.notices))
}

fn check(code: &Options) -> Result<()> {
    if let Some(fraction) = code.memory_fraction.filter(|number| !values::is_fraction(number)) {
        return Err(invalid(format!("memory_fraction must be in (0, 1], and is {fraction}")));
    }
    if code.virtual_devices.iter().flatten().flatten().any(|limit| limit.0 == 0) {
        return Err(invalid("each limit in virtual_devices must be above 0"));
    }
    if code.pinned_limit == Some(ByteSize(0)) {
        return Err(invalid("pinned_limit must be above 0: uploads are staged in pinned memory"));
    }
    Ok(())
}

fn show_virtual(cards: &[Vec<ByteSize>]) -> String {
    let card = |limits: &Vec<_>| limits.iter().map(exact).collect::<Vec<_>>().join(", ");
    cards.iter().map(card).collect::<Vec<_>>().join("; ")
}

/// A variable's name and its reader.
type Variable<T> = (&'static str, fn(&str) -> Parsed<T>);

struct Resolver<'a> {
    environment: &'a Environment,
    settings: Vec<Setting>,
    notices: Vec<Notice>,
}

impl Resolver<'_> {
    fn one<T>(
        &mut self,
        name: &'static str,
        code: Option<T>,
        default: &str,
        show: fn(&T) -> String,
        variables: &[Variable<T>],
    ) -> Option<T> {
        let (mut given, mut refused) = (Vec::new(), Vec::new());
        for &(variable, parse) in variables {
            let Some(raw) = self.environment.get(variable) else { continue };
            let text = raw.to_str().map(values::bare).ok_or("text in UTF-8");
            match text.and_then(parse) {
                // Some settings accept any text. A blank value there means that the variable is
                // unset.
                Ok(_) if text == Ok("") => {}
                Ok(value) => given.push((Origin::Variable(variable), value)),
                Err(expected) => refused.push(format!("{variable}={raw:?} is not {expected}")),
            }
        }
        let mut given = given.into_iter().chain(code.map(|value| (Origin::Code, value)));
        let (origin, value) = given.next().unzip();
        let shown = value.as_ref().map_or_else(|| default.to_owned(), show);
        let setting = Setting { name, value: shown, origin: origin.unwrap_or(Origin::Default) };

        for problem in refused {
            self.notices.push(Notice::Error(format!("{problem}; using {setting}")));
        }
        for (origin, lost) in given.map(|(origin, value)| (origin, show(&value))) {
            if lost != setting.value {
                let text = format!("{setting} overrides {lost}, which was set in {origin}");
                self.notices.push(Notice::Warning(text));
            }
        }
        self.settings.push(setting);
        value
    }
}
