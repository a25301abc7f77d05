//! The dialect's headers, and the choice of what a source gets from them without asking.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::LazyLock;

use crate::includes::Reach;
use crate::scan::{self, Facts};

macro_rules! headers {
    ($($name:literal,)*) => { [$(($name, include_str!(concat!("../include/", $name))),)*] };
}

/// The parts that only the dialect itself includes.
const PARTS: [(&str, &str); 14] = headers![
    "strex/constants.h",
    "strex/core.h",
    "strex/cuda_std.h",
    "strex/hip.h",
    "strex/intrinsics.h",
    "strex/math.h",
    "strex/narrow.h",
    "strex/narrow_api.h",
    "strex/overloads.h",
    "strex/rounding.h",
    "strex/std.h",
    "strex/traits.h",
    "strex/vectors.h",
    "strex/warp.h",
];

/// The headers that stand in for a toolkit's.
const STAND_INS: [(&str, &str); 5] = headers![
    "cooperative_groups.h",
    "cuda_bf16.h",
    "cuda_fp16.h",
    "cuda_fp8.h",
    "math_constants.h",
];

/// Whether a file of this name, in a compiler's log or debug information, is one of strex's own.
pub fn is_own_header(name: &str) -> bool {
    name.starts_with("strex_") || PARTS.iter().chain(&STAND_INS).any(|(own, _)| *own == name)
}

/// CUDA's vector types, which the CPU's compiler needs with or without the dialect.
pub const VECTORS: &str = include_str!("../include/strex/vectors.h");

/// The headers of which a kernel needs only what every source has.
const EMPTY: &str = "assert.h cassert builtin_types.h cuda.h cuda_runtime.h cuda_runtime_api.h \
    device_atomic_functions.h device_functions.h device_launch_parameters.h device_types.h \
    driver_types.h math_functions.h vector_functions.h vector_types.h cuda_profiler_api.h \
    host_defines.h sm_20_atomic_functions.h sm_32_atomic_functions.h sm_60_atomic_functions.h \
    sm_20_intrinsics.h sm_30_intrinsics.h sm_32_intrinsics.h sm_35_intrinsics.h sm_61_intrinsics.h \
    iostream";

/// C's headers, without their `.h`. Each also has its name in C++, such as `cmath`.
const C_HEADERS: &str = "float inttypes limits math stdbool stddef stdint stdio stdlib string time";
/// A GPU gets nothing from those on the second line, which are only safe to include.
const CPP_HEADERS: &str = "algorithm array initializer_list limits type_traits utility \
    functional memory new numeric stdexcept string tuple vector";

/// The integer types that a source gets unless it declares them itself.
const INTEGERS: &str = "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t intptr_t \
    uintptr_t uint ushort ulong";

/// Names that hipRTC defines, and not as CUDA does.
const UNLIKE_IN_HIP: &str = "min max __hadd __rhadd __uhadd __urhadd __saturatef __fsqrt_rn std \
    int64_t uint64_t threadIdx blockIdx blockDim gridDim atomicAdd atomicSub atomicExch atomicMin \
    atomicMax atomicCAS atomicInc atomicDec atomicAnd atomicOr atomicXor";

/// The headers that come before a toolkit's, by name and text.
pub(crate) fn common() -> impl Iterator<Item = (String, String)> {
    // The CPU has a real standard library.
    let standard = standard_names().map(|name| {
        let text = format!(
            "#ifdef STREX_HOST\n#include_next <{name}>\n#else\n#include <strex/std.h>\n#endif\n"
        );
        (name, text)
    });
    let empty = EMPTY.split(' ').map(|name| (name.to_owned(), "\n".to_owned()));
    PARTS.into_iter().map(owned).chain(standard).chain(empty)
}

/// The headers that a toolkit's own replace, by name and text.
pub(crate) fn stand_ins() -> impl Iterator<Item = (String, String)> {
    let standard = standard_names()
        .chain(["cassert".into()])
        .filter(|name| !name.ends_with(".h"))
        .map(|name| {
            let text = format!("#include <{name}>\n#include <strex/cuda_std.h>\n");
            (format!("cuda/std/{name}"), text)
        });
    let groups = ["reduce", "scan"].map(|name| {
        (format!("cooperative_groups/{name}.h"), "#include <cooperative_groups.h>\n".to_owned())
    });
    STAND_INS.into_iter().map(owned).chain(standard).chain(groups)
}

fn owned((name, text): (&str, &str)) -> (String, String) {
    (name.to_owned(), text.to_owned())
}

fn standard_names() -> impl Iterator<Item = String> {
    let c = C_HEADERS.split(' ').flat_map(|name| [format!("{name}.h"), format!("c{name}")]);
    c.chain(CPP_HEADERS.split(' ').map(str::to_owned))
}

/// The names that hipRTC's built-in header must leave to the dialect.
///
/// That header precedes all text, so an option renames each of them in it.
pub(crate) fn taken_from_hip() -> Vec<String> {
    let elements = "char uchar short ushort int uint long ulong longlong ulonglong float double";
    let vectors = elements.split(' ').flat_map(|element| {
        (1..=4).flat_map(move |n| [format!("{element}{n}"), format!("make_{element}{n}")])
    });
    UNLIKE_IN_HIP.split(' ').map(str::to_owned).chain(vectors).collect()
}

/// The options that leave HIP's own halves and cooperative groups out of its built-in header.
pub(crate) const HIP_GUARDS: [&str; 3] = [
    "-DHIP_INCLUDE_HIP_AMD_DETAIL_HIP_FP16_H",
    "-DHIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_H",
    "-DHIP_INCLUDE_HIP_AMD_DETAIL_HIP_COOPERATIVE_GROUPS_HELPER_H",
];

/// The headers that nvcc would have supplied, and that the source seems to count on.
pub(crate) fn implied_headers(reach: &Reach) -> Vec<&'static str> {
    let Facts { words, declared, macros, .. } = &reach.facts;
    let is_own = |name: &str| declared.contains(name) || macros.contains(name);
    let mut headers = Vec::new();
    if words.contains("std") && !is_own("std") && !words.contains("__CUDACC_RTC__") {
        headers.extend(["cmath", "cstdlib", "limits", "type_traits", "utility"]);
    }
    let of_halves = |word: &String| word.starts_with("__") && word.contains("half");
    let included = reach.names.contains("cuda_fp16.h");
    if words.iter().any(of_halves) && !included && !is_own("__half") && !is_own("half") {
        headers.push("cuda_fp16.h");
    }
    headers
}

/// The text that gives a source what it has without asking, apart from what it declares itself.
pub(crate) fn preamble(reach: &Reach) -> String {
    /// What the headers that a source can include say. `core.h` precedes every source anyway.
    static LATE: LazyLock<Facts> = LazyLock::new(|| {
        let is_late =
            |name: &str| ["narrow", "std", "traits"].iter().any(|part| name.contains(part));
        let parts = PARTS.into_iter().filter(|(name, _)| is_late(name));
        let mut facts = Facts::default();
        parts.chain(STAND_INS).for_each(|(_, text)| drop(facts.read(text)));
        facts
    });
    let facts = &reach.facts;
    let mut text = "#include <strex/core.h>\n".to_owned();
    for name in INTEGERS.split(' ').filter(|name| !facts.declared.contains(*name)) {
        let _ = writeln!(text, "typedef __strex::{name} {name};");
    }
    let mut headers = implied_headers(reach);
    // A macro such as `T` would garble a header of ours that is included after it.
    let garbles = |name: &String| LATE.words.contains(name) && !LATE.macros.contains(name);
    if facts.macros.iter().any(garbles) {
        let ours: HashSet<_> = stand_ins().map(|(name, _)| name).chain(standard_names()).collect();
        headers.extend(reach.names.iter().filter(|name| ours.contains(*name)).map(String::as_str));
    }
    text.extend(headers.iter().map(|name| format!("#include <{name}>\n")));
    let constants =
        PARTS[0].1.lines().filter_map(|line| scan::split(line.strip_prefix("#define")?).next());
    text.extend(
        constants
            .filter(|name| facts.declared.contains(*name))
            .map(|name| format!("#undef {name}\n")),
    );
    text
}

/// Everything that decides what the dialect does to a source, for the cache's key.
pub(crate) fn identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        use sha2::{Digest, Sha256};
        let code = [
            include_str!("dialect.rs"),
            include_str!("options.rs"),
            include_str!("pipeline.rs"),
            include_str!("prelude.h"),
            include_str!("scan.rs"),
        ];
        let texts = PARTS.iter().chain(&STAND_INS).map(|(_, text)| *text).chain(code);
        format!("{:x}", texts.fold(Sha256::new(), Sha256::chain_update).finalize())
    });
    &IDENTITY
}
