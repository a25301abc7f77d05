//! Turning NVRTC's and hipRTC's options into the C++ compiler's.

use strex_platform::{Error, ErrorKind, Result};

/// Options that only tune the code for a GPU, without their dashes and values.
const IGNORED: &str = "O O0 O1 O2 O3 Ofast w arch gpu-architecture offload-arch default-device \
    device-as-default-execution-space dopt extra-device-vectorization fast-math \
    ffast-math ffp-contract fmad ftz maxrregcount munsafe-fp-atomics \
    prec-div prec-sqrt ptxas-options Xptxas restrict use_fast_math disable-warnings";

/// The compiler's flags for an option that asks for debug information.
pub(super) fn debug_flags(option: &str) -> Option<&'static [&'static str]> {
    match option.trim().strip_prefix('-')?.trim_start_matches('-') {
        "g" | "G" | "device-debug" => Some(&["-g", "-O0"]),
        "lineinfo" | "generate-line-info" | "gline-tables-only" => Some(&["-g"]),
        _ => None,
    }
}

pub(super) fn is_for_preprocessor(option: &str) -> bool {
    ["-D", "-U", "-I"].iter().any(|start| option.starts_with(start))
}

pub(super) fn translate_options(options: &[&str]) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    let mut options = options.iter().map(|option| option.trim()).filter(|o| !o.is_empty());
    while let Some(option) = options.next() {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        if let Some(debug) = debug_flags(name) {
            flags.extend(debug.iter().map(|&flag| flag.to_owned()));
            continue;
        }
        let flag = match name.trim_start_matches('-') {
            _ if !option.starts_with('-') => None,
            _ if is_for_preprocessor(option) && option.len() == 2 => {
                options.next().map(|v| [option, v].concat())
            }
            _ if is_for_preprocessor(option) => {
                Some([&option[..2], option[2..].trim_start()].concat())
            }
            "define-macro" => Some(format!("-D{value}")),
            "undefine-macro" => Some(format!("-U{value}")),
            "include-path" => Some(format!("-I{value}")),
            // The headers need C++17, which accepts the earlier dialects' kernels.
            "std" if ["c++03", "c++11", "c++14"].contains(&value) => continue,
            "std" => Some(format!("-std={value}")),
            name if IGNORED.split(' ').any(|ignored| ignored == name) => continue,
            _ => None,
        };
        flags.push(flag.filter(|flag| flag.len() > 2 && !flag.contains('\0')).ok_or_else(
            || {
                let message = format!(
                    "the CPU's compiler cannot take the option {option:?}; it takes -DNAME=VALUE, \
                 -UNAME, -IFOLDER, -std=c++NN, -g and -lineinfo"
                );
                Error::new(ErrorKind::Compile, message)
            },
        )?);
    }
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_taken_in_either_vendors_spelling() {
        let options = [
            " -DA=1",
            "-D",
            "B",
            "",
            "--define-macro=C=2",
            "-I a b",
            "--use_fast_math",
            "--std=c++20",
        ];
        let flags = ["-DA=1", "-DB", "-DC=2", "-Ia b", "-std=c++20"];
        assert_eq!(translate_options(&options).unwrap(), flags);
    }

    #[test]
    fn any_other_option_is_named_in_an_error() {
        for option in ["-Wl,-init=k", "-o", "file.cc", "-D", "--include-path=", "O3"] {
            assert!(translate_options(&[option]).unwrap_err().to_string().contains(option));
        }
    }
}
