//! Images compiled ahead of time, for machines that have a driver but no compiler.
//!
//! An entry is named by its source, options and target, and not by a compiler, so that it can be
//! found with none. It holds a checksum and then the image. A backend looks in the folder that
//! `STREX_PRECOMPILED_DIR` names, whose contents it trusts as it would a library's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};
use strex_platform::{Error, Result, Source};

use crate::includes::Reach;
use crate::names;
use crate::options::Options;

const VARIABLE: &str = "STREX_PRECOMPILED_DIR";

/// Adds what a backend's `compile` gave for a source, options and a target, such as `compute_75`.
///
/// The entry is found by the same text and options, whatever is in the headers by then. For a
/// source that includes headers of its own, use [`store_source`].
pub fn store(
    folder: &Path,
    source: &str,
    options: &[&str],
    target: &str,
    image: &[u8],
) -> io::Result<()> {
    write(folder, &literal_stem(source, options), target, image)
}

/// Adds what a backend's `compile_source` gave for a source and a target, such as `compute_75`.
///
/// The entry is found by a source with the same text, options, kernels and headers. It does not
/// matter whether the headers are in memory or in a folder, or in which. A machine that has none of
/// them finds it too.
pub fn store_source(folder: &Path, source: &Source, target: &str, image: &[u8]) -> io::Result<()> {
    let options = Options::parse(source.options());
    let reach = Reach::of(source, &options, &[]);
    let stems = BTreeSet::from(
        [reach.contents(), BTreeSet::new()].map(|headers| stem(source, &options, &headers)),
    );
    stems.iter().try_for_each(|stem| write(folder, stem, target, image))
}

fn write(folder: &Path, stem: &str, target: &str, image: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(format!("{stem}.{target}")), [&Sha256::digest(image)[..], image].concat())
}

/// The stored image for the first of the targets that has one, or else the reason why the compiler
/// could not be used, with what was looked for.
#[doc(hidden)]
pub fn instead(reason: &Error, source: &Source, targets: &[String]) -> Result<Vec<u8>> {
    let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let Some(folder) = folder else { return Err(reason.clone()) };
    find(&folder, source, targets).ok_or_else(|| {
        let (folder, target) = (folder.display(), targets.first().map_or("", String::as_str));
        reason.clone().context(format_args!(
            "{folder} ({VARIABLE}) has no whole image of this source and options for {target}"
        ))
    })
}

fn find(folder: &Path, source: &Source, targets: &[String]) -> Option<Vec<u8>> {
    let options = Options::parse(source.options());
    let mut stems = vec![stem(source, &options, &Reach::of(source, &options, &[]).contents())];
    if source.headers().next().is_none() && source.kernels().is_empty() {
        let options: Vec<_> = source.options().iter().map(String::as_str).collect();
        stems.push(literal_stem(source.text(), &options));
    }
    let mut names =
        targets.iter().flat_map(|target| stems.iter().map(move |stem| format!("{stem}.{target}")));
    names.find_map(|name| {
        let entry = fs::read(folder.join(name)).ok()?;
        let (checksum, image) = entry.split_first_chunk::<32>()?;
        (Sha256::digest(image)[..] == *checksum).then(|| image.to_vec())
    })
}

/// The name that [`store`] gives. Folders in use depend on it, so `prelude.h` must never change.
fn literal_stem(source: &str, options: &[&str]) -> String {
    // Neither a source nor an option that compiles has a NUL.
    let parts = [include_str!("prelude.h"), source, &options.join("\0")];
    format!("{:x}", Sha256::digest(parts.join("\0")))
}

/// The name that [`store_source`] gives. An image is complete, so the dialect is no part of it.
fn stem(source: &Source, options: &Options, headers: &BTreeSet<(&str, [u8; 32])>) -> String {
    let mut hash = Sha256::new();
    let mut add = |kind: u8, part: &[u8]| {
        hash.update([kind]);
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    };
    add(b's', source.text().trim_start_matches('\u{feff}').replace("\r\n", "\n").as_bytes());
    let macros = options.macros.iter().map(|definition| &definition.option);
    macros.chain(&options.others).for_each(|option| add(b'o', option.as_bytes()));
    let kernels: BTreeSet<_> = source.kernels().iter().map(|name| names::canonical(name)).collect();
    kernels.iter().for_each(|name| add(b'k', name.as_bytes()));
    headers.iter().for_each(|(name, digest)| add(b'h', &[digest, name.as_bytes()].concat()));
    format!("{:x}", hash.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_only_whole_and_by_its_source_options_and_target() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, targets) = (folder.path(), ["new".to_owned(), "old".to_owned()]);
        let find = |folder, text: &str, options: &[&str], targets| {
            find(folder, &Source::new(text).with_options(options), targets)
        };
        store(folder, "s", &["-a"], "old", b"image").unwrap();
        assert_eq!(find(folder, "s", &["-a"], &targets).unwrap(), b"image");
        assert_eq!(find(folder, "t", &["-a"], &targets), None);
        assert_eq!(find(folder, "s", &[], &targets), None);
        assert_eq!(find(folder, "s", &["-a"], &targets[..1]), None);

        let path = folder.read_dir().unwrap().next().unwrap().unwrap().path();
        fs::File::options().write(true).open(path).unwrap().set_len(35).unwrap();
        assert_eq!(find(folder, "s", &["-a"], &targets), None);
    }

    #[test]
    fn a_source_is_found_with_the_same_headers_or_with_none() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, bare) = (folder.path(), Source::new("#include <a.h>").with_kernel("k<a, b>"));
        let is_found = |source: Source| find(folder, &source, &["t".into()]).is_some();
        fs::write(folder.join("a.h"), "int a;").unwrap();
        let on_disk = bare.clone().with_option(format!("-I{}", folder.display()));
        store_source(folder, &on_disk, "t", b"image").unwrap();
        assert!(is_found(bare.clone().with_header("a.h", "int a;")));
        assert!(is_found(bare.clone().with_option("-Inowhere")));
        assert!(!is_found(bare.clone().with_header("a.h", "int b;")));
        assert!(!is_found(bare.clone().with_option("-DA")) && !is_found(bare.with_kernel("j")));
    }
}
