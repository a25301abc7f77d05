//! Images compiled ahead of time, for machines that have a driver but no compiler.
//!
//! An entry is named by its source, options and target, and not by a compiler, so that it can be
//! found with none. It holds a checksum and then the image. A GPU backend looks in the folder that
//! `STREX_PRECOMPILED_DIR` names, whose contents it trusts as it would a library's.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};
use strex_platform::{Error, Result};

const VARIABLE: &str = "STREX_PRECOMPILED_DIR";

/// Adds what a backend's `compile` gave for a source, options and a target, such as `compute_75`.
pub fn store(
    folder: &Path,
    source: &str,
    options: &[&str],
    target: &str,
    image: &[u8],
) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let path = folder.join(format!("{}.{target}", stem(source, options)));
    fs::write(path, [&Sha256::digest(image)[..], image].concat())
}

/// The stored image for the first of the targets that has one, or else the reason why the compiler
/// could not be used, with what was looked for.
#[doc(hidden)]
pub fn instead(
    reason: &Error,
    source: &str,
    options: &[&str],
    targets: &[String],
) -> Result<Vec<u8>> {
    let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let Some(folder) = folder else { return Err(reason.clone()) };
    find(&folder, source, options, targets).ok_or_else(|| {
        let (folder, target) = (folder.display(), targets.first().map_or("", String::as_str));
        reason.clone().context(format_args!(
            "{folder} ({VARIABLE}) has no whole image of this source and options for {target}"
        ))
    })
}

fn find(folder: &Path, source: &str, options: &[&str], targets: &[String]) -> Option<Vec<u8>> {
    let stem = stem(source, options);
    targets.iter().find_map(|target| {
        let entry = fs::read(folder.join(format!("{stem}.{target}"))).ok()?;
        let (checksum, image) = entry.split_first_chunk::<32>()?;
        (Sha256::digest(image)[..] == *checksum).then(|| image.to_vec())
    })
}

fn stem(source: &str, options: &[&str]) -> String {
    // Neither a source nor an option that compiles has a NUL.
    let parts = [include_str!("prelude.h"), source, &options.join("\0")];
    format!("{:x}", Sha256::digest(parts.join("\0")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_only_whole_and_by_its_source_options_and_target() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, targets) = (folder.path(), ["new".to_owned(), "old".to_owned()]);
        store(folder, "s", &["-a"], "old", b"image").unwrap();
        assert_eq!(find(folder, "s", &["-a"], &targets).unwrap(), b"image");
        assert_eq!(find(folder, "t", &["-a"], &targets), None);
        assert_eq!(find(folder, "s", &[], &targets), None);
        assert_eq!(find(folder, "s", &["-a"], &targets[..1]), None);

        let path = folder.read_dir().unwrap().next().unwrap().unwrap().path();
        fs::File::options().write(true).open(path).unwrap().set_len(35).unwrap();
        assert_eq!(find(folder, "s", &["-a"], &targets), None);
    }
}
