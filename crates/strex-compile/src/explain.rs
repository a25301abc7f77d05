//! Saying, in front of a compiler's log, which feature a backend lacks and where the source uses it.

use crate::pipeline::Backend;

/// What a source may use that some backend does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    HostCode,
    InlinePtx,
    Textures,
    ToolkitHeader,
}

/// What shows each feature in an error or in the lines that it quotes. The first that fits counts.
const SIGNS: [(Feature, &[&str]); 4] = [
    (
        Feature::HostCode,
        &[
            "<<<",
            "cudaStream_t",
            "cudaError_t",
            "cudaMalloc",
            "cudaMemcpy",
            "a __host__ function is not allowed",
        ],
    ),
    (
        Feature::InlinePtx,
        &["in asm", "'asm'", "<inline asm>", ": Error: ", "asm(", "asm (", "asm volatile"],
    ),
    (
        Feature::Textures,
        &[
            "cudaTextureObject_t",
            "cudaSurfaceObject_t",
            "tex1D",
            "tex2D",
            "tex3D",
            "texCubemap",
            "surf1D",
            "surf2D",
            "surf3D",
        ],
    ),
    (
        Feature::ToolkitHeader,
        &["mma.h", "<cub/", "<thrust/", "<cuda/", "curand_kernel.h", "cuda_pipeline"],
    ),
];

/// Whether the compiler stopped for want of a header.
pub(crate) fn lacks_header(log: &str) -> bool {
    ["open source file", "file not found", "No such file"].iter().any(|sign| log.contains(sign))
}

/// Each feature that the log shows to be missing, with the place of its first use.
pub(crate) fn missing_features(log: &str, backend: Backend) -> Vec<(Feature, String)> {
    let mut errors: Vec<(String, String)> = Vec::new();
    for line in log.lines() {
        match (place_of_error(line), errors.last_mut()) {
            (Some(place), _) => errors.push((place, line.to_owned())),
            (None, Some((_, text))) => *text += line,
            (None, None) => {}
        }
    }
    let mut features = Vec::<(Feature, String)>::new();
    for (place, text) in errors {
        let shows = |(feature, signs): &&(Feature, &[&str])| {
            let can_lack = match feature {
                Feature::HostCode => true,
                Feature::InlinePtx | Feature::Textures => backend != Backend::Cuda,
                Feature::ToolkitHeader => lacks_header(&text),
            };
            can_lack && signs.iter().any(|sign| text.contains(sign))
        };
        let feature = SIGNS.iter().find(shows).map(|&(feature, _)| feature);
        let is_new = |feature: &Feature| features.iter().all(|(known, _)| known != feature);
        features.extend(feature.filter(is_new).map(|feature| (feature, place)));
    }
    features
}

/// `FILE:LINE`, from a line that reports an error as GCC, Clang, an assembler or NVRTC does.
fn place_of_error(line: &str) -> Option<String> {
    let kinds = [": error", ": Error", ": fatal error", ": catastrophic error"];
    let place = &line[..kinds.iter().find_map(|kind| line.find(kind))?];
    let (file, number) = match place.strip_suffix(')') {
        Some(place) => place.rsplit_once('(')?,
        None => place
            .split_once(':')
            .map(|(file, rest)| (file, rest.split(':').next().unwrap_or(rest)))?,
    };
    Some(format!("{file}:{}", number.parse::<u32>().ok()?))
}

impl Feature {
    /// A sentence for the user.
    pub(crate) fn describe(self, backend: Backend) -> String {
        let here = match backend {
            Backend::Host => "on the CPU",
            Backend::Rocm => "on AMD",
            Backend::Cuda => "on NVIDIA",
        };
        match self {
            Self::HostCode => "host code is not allowed in a kernel source; remove the host launcher, \
                               or put it under `#ifndef __CUDACC_RTC__`, and launch through strex"
                .into(),
            Self::InlinePtx => format!(
                "inline PTX is unsupported {here}; put it under `#ifdef STREX_CUDA`, with C++ for the \
                 other backends"
            ),
            Self::Textures => {
                format!("textures and surfaces are unsupported {here}; read a buffer instead")
            }
            Self::ToolkitHeader if backend == Backend::Cuda => {
                "this header comes with the CUDA toolkit; install one of NVRTC's major version, and \
                 set CUDA_HOME to its folder"
                    .into()
            }
            Self::ToolkitHeader => {
                format!("tensor cores and NVIDIA's libraries are unsupported {here}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_way_to_name_a_line_is_read() {
        for (log, feature) in [
            ("a b.cu:7:10: error: no\n 7 | k<<<1, 1>>>();", Feature::HostCode),
            ("a b.cu(7): error: no\n  tex2D<float>(t, 0, 0)", Feature::Textures),
            (
                "a b.cu: Assembler messages:\na b.cu:7: Error: no such instruction",
                Feature::InlinePtx,
            ),
        ] {
            assert_eq!(missing_features(log, Backend::Host), [(feature, "a b.cu:7".into())]);
        }
    }

    #[test]
    fn a_feature_that_the_backend_has_is_not_blamed() {
        assert_eq!(missing_features("k.cu(1): error: no\n asm(\"\" : x);", Backend::Cuda), []);
    }
}
