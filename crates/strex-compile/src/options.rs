//! Sorting a compiler's options by what strex must do with them.

use std::path::PathBuf;

use crate::scan::is_word;

/// A `-D` or a `-U`.
#[derive(Debug, PartialEq)]
pub(crate) struct Macro {
    pub(crate) name: String,
    /// The option, in the spelling that every compiler takes.
    pub(crate) option: String,
    /// The directive that means the same.
    pub(crate) directive: String,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    /// The folders of `-I`, in order.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) macros: Vec<Macro>,
    /// All others, and any that is malformed, for the compiler to judge.
    pub(crate) others: Vec<String>,
}

/// Each option's short and long spelling.
const SPELLINGS: [(&str, &str); 3] =
    [("-I", "--include-path"), ("-D", "--define-macro"), ("-U", "--undefine-macro")];

impl Options {
    pub(crate) fn parse(options: &[String]) -> Self {
        let mut parsed = Self::default();
        let mut options = options.iter().map(|option| option.trim()).filter(|o| !o.is_empty());
        while let Some(option) = options.next() {
            let flag_and_value = SPELLINGS.iter().find_map(|&(short, long)| {
                if option == short || option == long {
                    return Some((short, options.next()?));
                }
                let value =
                    option.strip_prefix(long).and_then(|rest| rest.strip_prefix(['=', ' ']));
                Some((short, value.or(option.strip_prefix(short))?.trim_start()))
            });
            match flag_and_value.filter(|(_, value)| !value.is_empty()) {
                Some(("-I", folder)) if !folder.contains('\0') => {
                    parsed.folders.push(folder.into())
                }
                Some((flag, value)) => match Macro::new(flag, value) {
                    Some(definition) => parsed.macros.push(definition),
                    None => parsed.others.push([flag, value].concat()),
                },
                None => parsed.others.push(option.to_owned()),
            }
        }
        parsed
    }

    /// Whether an option makes the compiler read files that no scan of the source would find.
    pub(crate) fn hide_includes(&self) -> bool {
        let starts =
            ["-i", "--include", "--pre-include", "--options-file", "-optf", "--sysroot", "@"];
        self.others.iter().any(|option| starts.iter().any(|start| option.starts_with(start)))
    }
}

impl Macro {
    /// Gives `None` unless the definition fits in a line of its own.
    fn new(flag: &str, value: &str) -> Option<Self> {
        let name = value.split(|c| !is_word(c)).next().filter(|name| !name.is_empty())?;
        if value.contains(['\0', '\n', '\r']) || value.contains("/*") || value.ends_with('\\') {
            return None;
        }
        let (head, body) = value.split_once('=').unwrap_or((value, "1"));
        let directive = match flag {
            "-D" => format!("#undef {name}\n#define {head} {body}\n"),
            _ => format!("#undef {name}\n"),
        };
        Some(Self { name: name.to_owned(), option: [flag, value].concat(), directive })
    }

    /// Whether it may be meant for a compiler's built-in header, which precedes all text.
    pub(crate) fn configures_the_compiler(&self) -> bool {
        ["_", "HIP_", "OCML_", "CUDA_", "NDEBUG"].iter().any(|start| self.name.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &[&str]) -> Options {
        Options::parse(&options.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_means_the_same() {
        let plain = parse(&["-Ia b", "-DF(x)=x", "-UB", "-O3"]);
        assert_eq!(plain.macros[0].directive, "#undef F\n#define F(x) x\n");
        assert_eq!(parse(&["-I", "a b", "", " -D F(x)=x", "-U", "B", "-O3"]), plain);
        let long = ["--include-path=a b", "--define-macro", "F(x)=x", "--undefine-macro=B", "-O3"];
        assert_eq!(parse(&long), plain);
    }

    #[test]
    fn a_definition_that_would_spill_into_the_source_is_left_to_the_compiler() {
        let options = ["-DA=1\nint x;", "-DA=\\", "-DA=/*", "-D=1", "--include-path=", "-D"];
        assert_eq!(parse(&options).others, options);
    }
}
