//! Following a source's `#include`s to every header of the user's that it may read.
//!
//! A name is looked for in every place, and not only until it is found. So the result holds for
//! each compiler's own order of search, and for `#include_next`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};
use strex_platform::Source;

use crate::options::Options;
use crate::scan::{Facts, Include};

/// The variables from which GCC and Clang take more folders.
const SEARCH_PATHS: [&str; 2] = ["CPATH", "CPLUS_INCLUDE_PATH"];

/// Where a header was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Memory,
    /// Beside the file that includes it.
    Beside,
    /// In the folder of an `-I`.
    Folder,
    /// In a folder that the environment names.
    Environment,
}

#[derive(Debug, PartialEq, Eq)]
struct Found {
    /// As it was written after `#include`.
    name: String,
    origin: Origin,
    digest: [u8; 32],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    Memory(PathBuf),
    Disk(PathBuf),
}

/// A source, and all that it includes.
#[derive(Debug, Default)]
pub(crate) struct Reach {
    pub(crate) facts: Facts,
    /// Every name that is included, found or not.
    pub(crate) names: BTreeSet<String>,
    found: Vec<Found>,
}

impl Reach {
    /// `compilers` are the folders that the compiler searches by its own settings.
    pub(crate) fn of(source: &Source, options: &Options, compilers: &[PathBuf]) -> Self {
        let memory: HashMap<_, _> =
            source.headers().map(|(name, text)| (normalize(name.as_ref()), text)).collect();
        let lists = SEARCH_PATHS.iter().filter_map(std::env::var_os).collect::<Vec<_>>();
        let environment = lists.iter().flat_map(std::env::split_paths).chain(compilers.to_vec());
        let folders: Vec<_> = (options.folders.iter().map(|path| (Origin::Folder, path.clone())))
            .chain(environment.map(|path| (Origin::Environment, path)))
            .collect();

        let mut reach = Self::default();
        reach.facts.hides_includes = options.hide_includes();
        for definition in &options.macros {
            reach.facts.read(&definition.directive);
        }
        // NVRTC takes the source to be a file in the current folder.
        let mut pending = vec![(Place::Disk(PathBuf::new()), reach.facts.read(source.text()))];
        let mut seen = HashMap::new();
        while let Some((includer, includes)) = pending.pop() {
            for include in includes {
                let mut tried = HashSet::new();
                for (origin, place) in candidates(&include, &includer, &folders) {
                    let Some(identity) = identify(&place, &memory) else { continue };
                    if !tried.insert(identity.clone()) {
                        continue;
                    }
                    let digest = *seen.entry(identity).or_insert_with(|| {
                        let bytes = match &place {
                            Place::Memory(path) => memory[path].as_bytes().to_vec(),
                            Place::Disk(path) => fs::read(path).unwrap_or_default(),
                        };
                        pending.push((place, reach.facts.read(&String::from_utf8_lossy(&bytes))));
                        Sha256::digest(&bytes).into()
                    });
                    reach.found.push(Found { name: include.name.clone(), origin, digest });
                }
                reach.names.insert(include.name);
            }
        }
        reach
    }

    /// Differs whenever a header's content does, or which header a name leads to.
    pub(crate) fn exact_digest(&self) -> String {
        format!("{:x}", Sha256::digest(format!("{:?}", self.found)))
    }

    /// The names and contents alone, which are the same wherever the headers are kept.
    pub(crate) fn contents(&self) -> BTreeSet<(&str, [u8; 32])> {
        let own = self.found.iter().filter(|found| found.origin != Origin::Environment);
        own.map(|found| (found.name.as_str(), found.digest)).collect()
    }
}

fn candidates(
    include: &Include,
    includer: &Place,
    folders: &[(Origin, PathBuf)],
) -> Vec<(Origin, Place)> {
    let name = Path::new(&include.name);
    let beside = include.is_quoted.then(|| match includer {
        Place::Memory(path) => Place::Memory(normalize(&path.with_file_name(name))),
        Place::Disk(path) => Place::Disk(path.with_file_name(name)),
    });
    let mut places = Vec::from_iter(beside.map(|place| (Origin::Beside, place)));
    places.push((Origin::Memory, Place::Memory(normalize(name))));
    places.extend(name.is_absolute().then(|| (Origin::Folder, Place::Disk(name.into()))));
    places.extend(folders.iter().map(|(origin, folder)| (*origin, Place::Disk(folder.join(name)))));
    places
}

/// One name for all the paths to a header, if there is a header there.
fn identify(place: &Place, memory: &HashMap<PathBuf, &str>) -> Option<Place> {
    match place {
        Place::Memory(path) => memory.contains_key(path).then(|| place.clone()),
        // The file itself is not resolved: a link includes its own neighbours, not its target's.
        Place::Disk(path) if path.is_file() => {
            let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
            Some(Place::Disk(folder.join(path.file_name()?)))
        }
        Place::Disk(_) => None,
    }
}

/// The path without `.`, and with `..` only at its start.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(source: &Source) -> Reach {
        Reach::of(source, &Options::parse(source.options()), &[])
    }

    #[test]
    fn headers_in_memory_and_on_disk_are_followed_alike_through_cycles() {
        let folder = tempfile::tempdir().unwrap();
        let headers =
            [("a/b.h", "#include \"../c.h\""), ("c.h", "#include \"a/./b.h\"\nint deep;")];
        let mut in_memory = Source::new("#include <a/b.h>");
        let on_disk = in_memory.clone().with_option(format!("-I{}", folder.path().display()));
        fs::create_dir(folder.path().join("a")).unwrap();
        for (name, text) in headers {
            fs::write(folder.path().join(name), text).unwrap();
            in_memory = in_memory.with_header(name, text);
        }
        let before = reach(&on_disk);
        assert!(before.facts.words.contains("deep"));
        assert_eq!(before.contents(), reach(&in_memory).contents());

        fs::write(folder.path().join("c.h"), "int deeper;").unwrap();
        assert_ne!(reach(&on_disk).exact_digest(), before.exact_digest());
    }

    #[test]
    fn a_header_that_nothing_includes_does_not_count() {
        let source = Source::new("#include <a.h>").with_header("a.h", "");
        let digest = |source| reach(&source).exact_digest();
        assert_eq!(digest(source.clone().with_header("b.h", "")), digest(source));
    }
}
