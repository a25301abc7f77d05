//! Headers from memory, written to a temporary folder so that every compiler finds them alike.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use strex_platform::{Error, ErrorKind, Result};
use tempfile::TempDir;

use crate::includes::normalize;

/// A folder of headers, which is removed when it is dropped.
#[derive(Debug)]
pub(crate) struct Tree {
    /// The folder to search.
    pub(crate) root: PathBuf,
    _scratch: TempDir,
}

/// Refuses a header's name that is not a relative path, or that `#include` could not spell.
pub(crate) fn check(name: &str) -> Result<()> {
    let path = normalize(name.as_ref());
    let is_foreign = |c: char| c.is_control() || c == '"' || c == '\\';
    if path.is_absolute() || path.file_name().is_none() || name.contains(is_foreign) {
        let message =
            format!("a header's name is a relative path such as `ops/sum.cuh`, not {name:?}");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(())
}

impl Tree {
    /// Writes headers whose names have passed [`check`].
    pub(crate) fn write<S: AsRef<str>>(headers: impl Iterator<Item = (S, S)>) -> Result<Self> {
        // The directive keeps this folder's random name out of logs and images.
        let named = |name: &Path, text: &str| format!("#line 1 \"{}\"\n{text}\n", name.display());
        let write = || {
            let scratch = TempDir::with_prefix("strex-headers-")?;
            let root = lay_out(scratch.path(), &Vec::from_iter(headers), named)?;
            Ok(Self { root, _scratch: scratch })
        };
        write().map_err(|error: io::Error| {
            let folder = std::env::temp_dir();
            let message = format!(
                "cannot write a kernel's headers in {} (TMPDIR): {error}",
                folder.display()
            );
            Error::new(ErrorKind::Driver, message)
        })
    }
}

/// Writes files below `folder`, each with the `contents` of its name and text, and gives the folder
/// that their names start from.
pub(crate) fn lay_out<S: AsRef<str>>(
    folder: &Path,
    files: &[(S, S)],
    contents: impl Fn(&Path, &str) -> String,
) -> io::Result<PathBuf> {
    let names = Vec::from_iter(files.iter().map(|(name, _)| normalize(name.as_ref().as_ref())));
    // The root lies deep enough for a name such as `../common.h` to stay inside.
    let climb = |path: &PathBuf| path.components().filter(|c| *c == Component::ParentDir).count();
    let depth = names.iter().map(climb).max().unwrap_or(0);
    let root = std::path::absolute(folder)?.join("_/".repeat(depth + 1));
    fs::create_dir_all(&root)?;
    for (name, (_, text)) in names.iter().zip(files) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        let text = contents(name, text.as_ref().trim_start_matches('\u{feff}'));
        // A debugger warns of a source that is newer than its library.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(path, text)?;
        }
    }
    Ok(root)
}
