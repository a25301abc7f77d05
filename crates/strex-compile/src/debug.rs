//! Keeping a CPU kernel's library and sources in the cache, where a debugger or a profiler finds them.
//!
//! A failure here is logged, and the kernel then runs without its files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, path};

use sha2::{Digest, Sha256};
use strex_platform::Source;

use crate::cache::{self, Cache};
use crate::{prelude, tree};

/// Writes the source and its headers from memory, and gives the folder that their names start from.
pub fn keep_sources(source: &Source) -> Option<PathBuf> {
    let is_valid = |(name, _): &(&str, &str)| tree::check(name).is_ok();
    let files = source.headers().filter(is_valid).chain([(prelude::FILE_NAME, source.text())]);
    let files = Vec::from_iter(files);
    in_cache(|folder| {
        let hash = Sha256::digest(format!("{files:?}"));
        tree::lay_out(&folder.join(format!("sources/{hash:x}")), &files, |_, text| text.into())
    })
}

/// Writes a library, and gives its path. Each `copy` of one library has its own file.
pub fn keep_library(library: &[u8], copy: usize) -> Option<PathBuf> {
    in_cache(|folder| {
        let hash = &format!("{:x}", Sha256::digest(library))[..16];
        let path = folder.join(format!("{hash}-{copy}.{}", cache::EXTENSION));
        if fs::read(&path).ok().as_deref() != Some(library) {
            let mut file = cache::new_file(folder)?;
            file.write_all(library)?;
            file.persist(&path)?;
        }
        Ok(path)
    })
}

fn in_cache(write: impl FnOnce(&Path) -> io::Result<PathBuf>) -> Option<PathBuf> {
    let folder = Cache::from_env().folder?;
    let written = cache::make_folder(&folder)
        .and_then(|()| cache::check_private(&folder.metadata()?))
        .and_then(|()| write(&path::absolute(&folder)?));
    let warn = |error: &io::Error| {
        tracing::warn!(%error, ?folder, "cannot keep a kernel's files for a debugger; set STREX_CACHE_DIR");
    };
    written.inspect_err(warn).ok()
}
