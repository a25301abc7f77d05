//! The on-disk compile cache that every backend shares.
//!
//! An entry is one file, named by its key's SHA-256, that holds a checksum and then the image.
//!
//! - A file appears by an atomic rename, so processes need no lock.
//! - The checksum covers the key, so a damaged or renamed file is a miss, and is replaced.
//! - Images are executable code: a file is trusted only if this user owns it and nobody else can
//!   write to it.
//! - No failure of the cache fails a compilation.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use strex_platform::Result;

/// Beyond this many bytes, the oldest entries are removed.
const LIMIT: u64 = 1 << 30;
pub(crate) const EXTENSION: &str = "strex-kernel";

/// Everything that decides what a compiler gives.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    /// The compiler's name and version.
    pub compiler: &'a str,
    /// The architecture compiled for, and the kind of image if there are several.
    pub target: &'a str,
    /// Every option that the compiler gets.
    pub options: &'a [&'a str],
    /// The whole text that the compiler gets, with the prelude.
    pub source: &'a str,
}

impl Key<'_> {
    fn name(&self) -> String {
        let mut hash = Sha256::new();
        for part in [self.compiler, self.target, self.source].iter().chain(self.options) {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        format!("{:x}.{EXTENSION}", hash.finalize())
    }

    /// Whether the result may depend on the user's header files, which the key does not cover.
    fn reads_headers(&self) -> bool {
        let include_options = ["-I", "-i", "--include", "--pre-include", "@"];
        let names_headers =
            |option: &&str| include_options.iter().any(|start| option.trim().starts_with(start));
        let included = self.source.lines().filter_map(|line| {
            line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")
        });
        let is_system = |name: &str| name.starts_with('<') && !name.starts_with("</");
        self.options.iter().any(names_headers) || !included.map(str::trim_start).all(is_system)
    }
}

/// A folder of compiled images.
#[derive(Clone, Debug)]
pub struct Cache {
    pub(crate) folder: Option<PathBuf>,
}

impl Cache {
    /// The user's cache: `STREX_CACHE_DIR`, else `strex` in `XDG_CACHE_HOME`, else `~/.cache/strex`.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let folder = variable("STREX_CACHE_DIR").or_else(|| {
            let home = || Some(std::env::home_dir()?.join(".cache"));
            Some(variable("XDG_CACHE_HOME").or_else(home)?.join("strex"))
        });
        Self { folder }
    }

    /// The cache in a folder, which is made when it is first needed.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()) }
    }

    /// The stored image for a key, or else what `compile` gives, which is then stored.
    ///
    /// A source that may include the user's own headers is compiled every time.
    pub fn get_or_compile(
        &self,
        key: &Key<'_>,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        if key.reads_headers() { compile() } else { self.get_or_store(key, compile, || true) }
    }

    /// As `get_or_compile`, for a key that covers the headers. An image is stored only if the key
    /// `is_current` after the compilation.
    pub(crate) fn get_or_store(
        &self,
        key: &Key<'_>,
        compile: impl FnOnce() -> Result<Vec<u8>>,
        is_current: impl FnOnce() -> bool,
    ) -> Result<Vec<u8>> {
        let Some(folder) = self.folder.as_deref() else { return compile() };
        let name = key.name();
        match read(folder, &name) {
            Ok(image) => return Ok(image),
            Err(error) => tracing::debug!(%error, ?folder, name, "no usable cached kernel"),
        }
        let image = compile()?;
        if is_current()
            && let Err(error) = write(folder, &name, &image).and_then(|()| trim(folder, LIMIT))
        {
            tracing::warn!(%error, ?folder, "cannot cache a kernel; set STREX_CACHE_DIR");
        }
        Ok(image)
    }
}

fn checksum(name: &str, image: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(name).chain_update(image).finalize().into()
}

fn read(folder: &Path, name: &str) -> io::Result<Vec<u8>> {
    let mut options = File::options();
    // Opening a pipe that stands in an entry's place must not hang.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let mut file = options.read(true).open(folder.join(name))?;
    check_private(&file.metadata()?)?;
    let (mut stored, mut image) = ([0; 32], Vec::new());
    file.read_exact(&mut stored)?;
    file.read_to_end(&mut image)?;
    if stored != checksum(name, &image) {
        return Err(io::Error::other("the entry is damaged"));
    }
    Ok(image)
}

/// Fails unless this user owns the file or folder, and nobody else can write to it.
pub(crate) fn check_private(metadata: &fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        // SAFETY: `geteuid` has no preconditions.
        if metadata.uid() != unsafe { libc::geteuid() } || metadata.mode() & 0o022 != 0 {
            return Err(io::Error::other("another user could have written to it"));
        }
    }
    Ok(())
}

pub(crate) fn make_folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// A file to rename once it is written. With the extension, `trim` also collects one that a killed
/// process left behind.
pub(crate) fn new_file(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), folder)
}

fn write(folder: &Path, name: &str, image: &[u8]) -> io::Result<()> {
    make_folder(folder)?;
    let mut file = new_file(folder)?;
    file.write_all(&checksum(name, image))?;
    file.write_all(image)?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    let mut entries: Vec<_> = fs::read_dir(folder)?
        .filter_map(|entry| {
            let path = entry.ok()?.path();
            path.extension().filter(|extension| *extension == EXTENSION)?;
            let metadata = path.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), path))
        })
        .collect();
    entries.sort();
    let mut kept = 0;
    for (_, bytes, path) in entries.iter().rev() {
        kept += bytes;
        if kept > limit {
            // Another process may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key<'_> = Key { compiler: "cc 1", target: "t", options: &["-a", "b"], source: "s" };

    fn compiles(cache: &Cache, key: &Key<'_>) -> bool {
        let mut compiled = false;
        let image = cache.get_or_compile(key, || {
            compiled = true;
            Ok(vec![7; 10_000])
        });
        assert_eq!(image.unwrap(), [7; 10_000]);
        compiled
    }

    fn scratch() -> (tempfile::TempDir, Cache) {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path());
        (folder, cache)
    }

    #[test]
    fn every_part_of_the_key_counts() {
        let (_folder, cache) = scratch();
        for key in [
            KEY,
            Key { compiler: "cc 2", ..KEY },
            Key { target: "u", ..KEY },
            Key { options: &["-ab"], ..KEY },
            Key { source: "#include <stdint.h>", ..KEY },
        ] {
            assert!(compiles(&cache, &key) && !compiles(&cache, &key), "{key:?}");
        }
    }

    #[test]
    fn a_source_with_the_users_headers_is_never_stale() {
        let (_folder, cache) = scratch();
        for key in [Key { source: " # include \"a.h\"", ..KEY }, Key { options: &["-Ia"], ..KEY }] {
            assert!(compiles(&cache, &key) && compiles(&cache, &key), "{key:?}");
        }
    }

    #[test]
    fn a_damaged_entry_is_replaced() {
        let (folder, cache) = scratch();
        compiles(&cache, &KEY);
        let path = folder.path().join(KEY.name());
        for length in [0, 32, 5000] {
            File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
            assert!(compiles(&cache, &KEY) && !compiles(&cache, &KEY));
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::at(file.path().join("cache"));
        assert!(compiles(&cache, &KEY) && compiles(&cache, &KEY));
    }

    #[cfg(unix)]
    #[test]
    fn entries_are_private_and_one_that_others_can_write_is_not_trusted() {
        use std::os::unix::fs::PermissionsExt;
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("cache");
        let (cache, path) = (Cache::at(&folder), folder.join(KEY.name()));
        compiles(&cache, &KEY);
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&folder), mode(&path)), (0o700, 0o600));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        assert!(compiles(&cache, &KEY));
    }

    #[test]
    fn concurrent_writers_leave_one_whole_entry() {
        let (folder, cache) = scratch();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| compiles(&cache, &KEY));
            }
        });
        assert!(!compiles(&cache, &KEY));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn trimming_removes_old_entries_and_no_other_file() {
        let (folder, cache) = scratch();
        let (newer, notes) = (Key { target: "u", ..KEY }, folder.path().join("notes"));
        fs::write(&notes, [0; 20_000]).unwrap();
        assert!(compiles(&cache, &KEY) && compiles(&cache, &newer));
        let older = File::options().write(true).open(folder.path().join(KEY.name())).unwrap();
        older.set_modified(std::time::UNIX_EPOCH).unwrap();
        trim(folder.path(), 15_000).unwrap();
        assert!(notes.exists() && !compiles(&cache, &newer) && compiles(&cache, &KEY));
    }
}
