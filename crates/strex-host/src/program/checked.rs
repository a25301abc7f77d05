//! What a build for the sanitizer adds: its headers, its flags, and the changes to its assembly.
//!
//! `-fsanitize=thread` makes a compiler call a function before each access. The library is linked
//! without that option's runtime, and `include/hooks.h` defines the functions instead.

use std::fmt::Write;

use strex_compile::prelude;

pub(super) const EVENTS: (&str, &str) = ("strex_events.h", include_str!("include/events.h"));
pub(super) const HOOKS: (&str, &str) = ("strex_hooks.h", include_str!("include/hooks.h"));

/// The unused bytes after each variable, so that an access past its end is in no other.
pub(crate) const GAP: u64 = 4096;

/// The section that holds the text of the source, to quote in findings.
pub(super) const SOURCE_SECTION: &str = ".strex_source";

/// The section of the runtime's thread-local variables. Those in any other are shared memory.
pub(super) const OWN_SECTION: &str = ".tdata";

/// Those that kernels read, under the names that `hooks.h` gives them.
pub(super) const INDICES: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

/// How the symbols of the others start. The last two say whether a variable has been initialised.
const OWN_VARIABLES: [&str; 4] =
    ["_ZN7__strexL5blockE", "_ZN7__strexL7runningE", "__tls_guard", "_ZGV"];

/// The section that `source/mod.rs` gives to an `extern __shared__` pointer outside any function.
pub(super) const POINTER_SECTION: &str = ".tbss.strex_pointers";

pub(super) const LINK_FLAG: &str = "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset,--wrap=frexp,\
    --wrap=frexpf,--wrap=modf,--wrap=modff,--wrap=sincos,--wrap=sincosf,--wrap=remquo,\
    --wrap=remquof";

/// An optimiser may drop an access, or move one to a thread that would not have made it. So Clang
/// does not optimise the kernel, and GCC does only as much as it needs to inline.
pub(super) fn flags(is_clang: bool) -> impl Iterator<Item = &'static str> {
    let own = if is_clang {
        "-O0 -fno-sanitize-thread-func-entry-exit -fno-sanitize-thread-atomics \
         -fsanitize=array-bounds -mllvm -tsan-distinguish-volatile \
         -mllvm -tsan-instrument-read-before-write"
    } else {
        "-Og --param=tsan-instrument-func-entry-exit=0 --param=tsan-distinguish-volatile=1 \
         -fsanitize=bounds -Wno-tsan"
    };
    let common = "-fsanitize=thread,alignment,integer-divide-by-zero -fno-omit-frame-pointer \
        -fdata-sections -fno-threadsafe-statics -fno-builtin-memcpy -fno-builtin-memmove \
        -fno-builtin-memset";
    common.split(' ').chain(own.split(' '))
}

/// Changes the compiler's output, in which each variable has a section of its own.
///
/// - Each variable gets a [`GAP`], but for the runtime's, which move to [`OWN_SECTION`].
/// - The call that would start the option's runtime is no longer an initialiser.
pub(super) fn edit_assembly(assembly: &str) -> String {
    let (mut text, mut gaps) = (String::with_capacity(assembly.len()), String::new());
    let indices = INDICES.map(|name| format!("_ZL{}{name}", name.len()));
    for line in assembly.lines() {
        let directive = line.trim_start().strip_prefix(".section").unwrap_or_default();
        let section = directive.trim_start().split(',').next().unwrap_or_default();
        let symbol = section.strip_prefix(".tbss.").unwrap_or_default();
        if [".init_array.00099", ".init_array.0"].contains(&section) {
            text += ".data\n";
        } else if section == POINTER_SECTION
            || OWN_VARIABLES.iter().any(|start| symbol.starts_with(start))
            || indices.iter().any(|index| index == symbol)
        {
            let _ = writeln!(text, ".section {OWN_SECTION},\"awT\",%progbits");
        } else {
            let _ = writeln!(text, "{line}");
            // The compiler's own records, of which there are thousands, have local labels.
            if [".tbss.", ".bss.", ".data."].iter().any(|start| section.starts_with(start))
                && !section.starts_with(".data.rel.ro")
                && !section.contains("..L")
            {
                let _ = writeln!(gaps, "{line}\n.zero {GAP}\n.balign 16");
            }
        }
    }
    for (name, symbol) in INDICES.iter().zip(indices) {
        let _ = writeln!(text, ".set __strex_{name}, {symbol}");
    }
    let source = prelude::FILE_NAME;
    format!("{text}{gaps}.section {SOURCE_SECTION},\"\"\n.incbin \"{source}\"\n")
}
