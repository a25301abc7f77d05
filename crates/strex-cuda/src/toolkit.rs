//! Finding the headers of an installed CUDA toolkit.

use std::fs;
use std::path::{Path, PathBuf};

/// The header that tells a toolkit's version.
const VERSIONED: &str = "cuda_runtime_api.h";

/// The header folders of the first toolkit of that major version: the one that the NVRTC in
/// `libraries` is part of, or else one of `roots`.
pub(crate) fn headers(libraries: &Path, roots: &[PathBuf], major: i32) -> Vec<PathBuf> {
    let arch = if cfg!(target_arch = "aarch64") { "sbsa" } else { std::env::consts::ARCH };
    let conda = format!("targets/{arch}-linux/include");
    let layouts: [&[&str]; 3] = [
        &["include"],
        &[&conda],
        // pip's packages for CUDA 12 each have a folder of their own.
        &["cuda_runtime/include", "cuda_nvcc/include", "cuda_cccl/include"],
    ];
    let roots = libraries.ancestors().skip(1).take(2).chain(roots.iter().map(PathBuf::as_path));
    let mut toolkits = roots.flat_map(|root| {
        layouts.map(|folders| Vec::from_iter(folders.iter().map(|folder| root.join(folder))))
    });
    let mut folders =
        toolkits.find(|folders| major_version(&folders[0]) == Some(major)).unwrap_or_default();
    // CUDA 13 moved the C++ libraries.
    folders.extend(folders.first().map(|first| first.join("cccl")));
    folders.retain(|folder| folder.is_dir());
    folders
}

fn major_version(folder: &Path) -> Option<i32> {
    let header = fs::read_to_string(folder.join(VERSIONED)).ok()?;
    header.lines().find_map(|line| {
        let version = line.strip_prefix("#define")?.trim_start().strip_prefix("CUDART_VERSION")?;
        Some(version.trim().parse::<i32>().ok()? / 1000)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_toolkit_of_nvrtcs_version_is_found_in_each_layout() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path: &str| scratch.path().join(path);
        for (folder, version) in [("pip/cuda_runtime/include", 12090), ("home/include", 13000)] {
            fs::create_dir_all(at(folder)).unwrap();
            let text = format!("#define CUDART_VERSION  {version}\r\n");
            fs::write(at(folder).join(VERSIONED), text).unwrap();
        }
        for folder in ["pip/cuda_cccl/include", "home/include/cccl"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        let found = |major| headers(&at("pip/cuda_nvrtc/lib"), &[at("none"), at("home")], major);
        assert_eq!(found(12), ["pip/cuda_runtime/include", "pip/cuda_cccl/include"].map(at));
        assert_eq!(found(13), ["home/include", "home/include/cccl"].map(at));
        assert!(found(11).is_empty());
    }
}
