//! Finding C++ kernels and variables, whose symbols are mangled, by their names in the source.
//!
//! A template's instances are listed after the end of the image, where drivers do not read. So the
//! list follows the image through the cache, a precompiled folder and a program's own files.

use std::collections::BTreeSet;

use strex_platform::{Error, ErrorKind, Result};

use crate::scan::is_word;

/// What precedes the lines `NAME SYMBOL`.
const MARKER: &[u8] = b"\0strex kernel names\n";

/// The form in which two names are compared.
pub fn canonical(name: &str) -> String {
    name.split_whitespace().collect::<String>().trim_start_matches(['&', ':']).to_owned()
}

/// Refuses a name that would be more than an expression in the text that the compiler gets.
pub(crate) fn check(name: &str) -> Result<()> {
    let is_foreign = |c: char| c.is_control() || "\"\\;{}#".contains(c);
    if name.contains(is_foreign)
        || name.contains("//")
        || name.contains("/*")
        || canonical(name).is_empty()
    {
        let message = format!("{name:?} is not the name of a kernel, such as `scale<float, 4>`");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(())
}

/// The error for a name that no kernel of a module has.
pub fn unknown(name: &str) -> Error {
    let message = format!(
        "the module has no kernel named {name:?}; a C++ kernel's name includes its namespaces, and \
         a template's instance must be asked for with `Source::with_kernel`"
    );
    Error::new(ErrorKind::NotFound, message)
}

/// The error for a name that several kernels of a module have.
pub fn ambiguous(name: &str) -> Error {
    let message = format!(
        "the kernel name {name:?} is ambiguous, because it is overloaded; give each kernel a name \
         of its own"
    );
    Error::new(ErrorKind::NotFound, message)
}

/// The symbol of a variable such as `table` or `ops::table`, unless that is not a variable's name.
pub fn variable_symbol(name: &str) -> Option<String> {
    let name = name.trim();
    let parts: Vec<_> = name.strip_prefix("::").unwrap_or(name).split("::").collect();
    let is_name = |part: &&str| !part.is_empty() && part.chars().all(is_word);
    parts.iter().all(is_name).then(|| match parts[..] {
        [plain] => plain.to_owned(),
        _ => format!("_ZN{}E", String::from_iter(parts.iter().copied().map(with_length))),
    })
}

/// One part of a mangled name.
fn with_length(part: &str) -> String {
    format!("{}{part}", part.len())
}

/// The error for a name that no variable of a module has.
pub fn unknown_variable(name: &str) -> Error {
    let message = format!(
        "the module has no variable {name:?}; it must be `__device__` or `__constant__`, outside \
         any function, and neither `static` nor `const`"
    );
    Error::new(ErrorKind::NotFound, message)
}

/// Lists each name with its symbol at the end of an image.
pub fn append(image: &mut Vec<u8>, names: &[String], symbols: &[String]) {
    if !names.is_empty() {
        image.extend(MARKER);
    }
    for (name, symbol) in names.iter().zip(symbols) {
        image.extend(format!("{} {symbol}\n", canonical(name)).bytes());
    }
}

/// The symbols in an image that may be the C++ kernel of that name. The driver knows which are.
pub fn symbols<'a>(image: &'a [u8], name: &str) -> BTreeSet<&'a str> {
    let name = canonical(name);
    if let Some(symbol) = listed(image, &name) {
        return [symbol].into();
    }
    let parts: Vec<_> = name.split("::").map(with_length).collect();
    // An `L` marks a static function, and an `I` after the name a template's instance.
    let prefixes = ["", "L"].map(|linkage| match &parts[..] {
        [scopes @ .., last] if !scopes.is_empty() => {
            format!("_ZN{}{linkage}{last}E", scopes.concat())
        }
        _ => format!("_Z{linkage}{}", parts.concat()),
    });
    let words = image.split(|&byte| !is_word(byte.into()));
    let mangled =
        words.filter(|word| word.starts_with(b"_Z")).filter_map(|word| str::from_utf8(word).ok());
    let fits = |word: &str, prefix| {
        word.strip_prefix(prefix).is_some_and(|rest: &str| !rest.starts_with('I'))
    };
    mangled.filter(|word| prefixes.iter().any(|prefix| fits(word, prefix))).collect()
}

fn listed<'a>(image: &'a [u8], name: &str) -> Option<&'a str> {
    let start = image.windows(MARKER.len()).rposition(|window| window == MARKER)? + MARKER.len();
    let list = str::from_utf8(image[start..].split(|&byte| byte == 0).next()?).ok()?;
    list.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_instance_is_found_whatever_its_spaces() {
        let mut image = b"code".to_vec();
        append(&mut image, &["&k<float, 4>".into(), "k".into()], &["_Za".into(), "_Zb".into()]);
        image.extend([0; 9]);
        assert_eq!(symbols(&image, "k< float,4 >"), ["_Za"].into());
        assert_eq!(symbols(&image, "k"), ["_Zb"].into());
        assert_eq!(symbols(&image, "k<int>"), [].into());
    }

    #[test]
    fn a_variable_is_mangled_only_in_a_namespace() {
        assert_eq!(variable_symbol(" ::table").unwrap(), "table");
        assert_eq!(variable_symbol("a::bc::table").unwrap(), "_ZN1a2bc5tableE");
        for name in ["", "a::", "k.kd", "t[0]", "a b", "t\0"] {
            assert_eq!(variable_symbol(name), None);
        }
    }

    #[test]
    fn a_function_is_found_by_its_mangled_name() {
        let image = b"\0.text._Z1kPf\0_Z1kPf.kd\0_Z2kkPf\0_Z1kIfEvv\0 _ZN1a1b1kEi(\n_ZL1sv";
        assert_eq!(symbols(image, "k"), ["_Z1kPf"].into());
        assert_eq!(symbols(image, "::a::b::k"), ["_ZN1a1b1kEi"].into());
        assert_eq!(symbols(image, "s"), ["_ZL1sv"].into());
    }
}
