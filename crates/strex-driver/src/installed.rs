//! Where the vendors' software is installed, if not on the loader's search path.

use std::path::PathBuf;

/// The folders that the variables name, and then the usual ones.
fn roots(variables: &[&str], usual: &[&str]) -> Vec<PathBuf> {
    let named = variables.iter().filter_map(std::env::var_os).filter(|root| !root.is_empty());
    named.map(PathBuf::from).chain(usual.iter().map(PathBuf::from)).collect()
}

/// The folders in which a CUDA toolkit may be installed.
pub fn cuda_roots() -> Vec<PathBuf> {
    roots(
        &["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"],
        &["/usr/local/cuda", "/usr/local/cuda-13", "/usr/local/cuda-12"],
    )
}

/// The folders that may hold a CUDA toolkit's libraries.
pub fn cuda_libraries() -> Vec<PathBuf> {
    cuda_roots().iter().flat_map(|root| ["lib64", "lib"].map(|lib| root.join(lib))).collect()
}

/// The folders that may hold ROCm's libraries.
pub fn rocm_libraries() -> Vec<PathBuf> {
    roots(&["ROCM_PATH", "HIP_PATH"], &["/opt/rocm"]).iter().map(|root| root.join("lib")).collect()
}
