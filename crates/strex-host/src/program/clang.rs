//! The extra steps of a build for the sanitizer with Clang, which edit its intermediate form.
//!
//! Clang cannot optimise a little, as GCC can. So it first adds the hooks with no optimisation, and
//! then optimises only the runtime and the hooks, where a checked kernel spends most of its time.

use std::collections::HashSet;
use std::fmt::Write;

use super::checked::INDICES;

/// A step's flags, and the edit to the module that it writes.
type Step = (&'static [&'static str], fn(&str) -> String);

pub(super) const STEPS: [Step; 2] = [
    // With `-O1`, the module has the value of a `static const` member which is defined nowhere.
    (&["-O1", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"], before_hooks),
    (&["-S", "-emit-llvm"], after_hooks),
];

/// The flags that turn the last module into assembly.
pub(super) const BACK_END: &[&str] = &["-S", "-O2", "-fno-sanitize=all"];

/// Rewrites each copy of a struct. Clang does not check its alignment, and a `float4` is a struct.
fn before_hooks(module: &str) -> String {
    let mut text = String::with_capacity(module.len());
    // The present function's values that are the address of one of its variables.
    let mut locals = HashSet::new();
    for (number, line) in module.lines().enumerate() {
        let words = Vec::from_iter(line.split_whitespace());
        match words[..] {
            ["define", ..] => locals.clear(),
            [value, "=", "alloca", ..] => _ = locals.insert(value),
            // Clang 14 casts each address that it copies.
            [value, "=", "bitcast", .., from, "to", _]
            | [value, "=", "bitcast", .., from, "to", _, "!dbg", _]
                if locals.contains(from) =>
            {
                locals.insert(value);
            }
            _ => {}
        }
        match StructCopy::parse(line) {
            Some(copy) => copy.write(&mut text, line, number, &locals),
            // This keeps a constant that only an optimiser would use.
            None => {
                text += &line.replacen("= available_externally constant", "= internal constant", 1)
            }
        }
        text.push('\n');
    }
    text
}

/// Forbids the optimiser to touch a function that has hooks: it could merge two barriers, or make two
/// of one. Also drops the hooks before reads of `threadIdx` and its kind, which are never a bug.
fn after_hooks(module: &str) -> String {
    let mut text = String::with_capacity(module.len());
    let names = INDICES.map(|name| format!("@__strex_{name}"));
    let names_index = |line: &str| names.iter().any(|name| line.contains(name));
    // Clang 16 and later compute a thread-local address in an instruction of its own.
    let mut index_addresses = HashSet::new();
    for line in module.lines() {
        let words = Vec::from_iter(line.split([' ', '(', ')']).filter(|word| !word.is_empty()));
        match words[..] {
            ["define", ..] => index_addresses.clear(),
            [value, "=", "call", ..]
                if line.contains("@llvm.threadlocal.") && names_index(line) =>
            {
                index_addresses.insert(value);
            }
            [value, "=", "getelementptr", ..] if words.contains(&"%struct.__strex_index,") => {
                index_addresses.insert(value);
            }
            ["call", "void", "@__tsan_read4", _, address, ..]
                if index_addresses.contains(address) || names_index(line) =>
            {
                continue;
            }
            // Clang 14 gives some calls of `memcpy` no line. If the function had one, it would then
            // discard every line of the module.
            ["declare", "!dbg", note, ..] => {
                let _ = writeln!(text, "{}", line.replacen(&format!(" !dbg {note}"), "", 1));
                continue;
            }
            ["attributes", ..] if words.contains(&"sanitize_thread") => {
                let at_odds = [" alwaysinline", " minsize", " optsize"];
                let line =
                    at_odds.iter().fold(line.to_owned(), |line, word| line.replace(word, ""));
                let _ = writeln!(text, "{}", line.replace("sanitize_thread", "noinline optnone"));
                continue;
            }
            _ => {}
        }
        let _ = writeln!(text, "{line}");
    }
    text
}

/// A call of `llvm.memcpy`.
struct StructCopy<'a> {
    to: Address<'a>,
    from: Address<'a>,
    /// The size, if one load can move that much and the copy is not `volatile`.
    bits: Option<u32>,
    /// The notes after the call, which give its source line.
    place: &'a str,
}

struct Address<'a> {
    /// `ptr`, or in Clang 14 `i8*`.
    kind: &'a str,
    alignment: &'a str,
    value: &'a str,
}

impl<'a> StructCopy<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let call = line.trim_start().strip_prefix("call void @llvm.memcpy.")?;
        let (arguments, place) = call.split_once('(')?.1.rsplit_once(')')?;
        // An argument may be a constant expression, which has commas of its own.
        let mut depth = 0;
        let ends_argument = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        let arguments = Vec::from_iter(arguments.split(ends_argument).map(str::trim));
        let [to, from, size, is_volatile] = arguments[..] else { return None };
        let address = |argument: &'a str| {
            let (before, after) = argument.split_once(" align ")?;
            let (alignment, value) = after.split_once(' ')?;
            Some(Address { kind: before.split(' ').next()?, alignment, value })
        };
        let bytes = size.strip_prefix("i64 ").and_then(|bytes| bytes.parse::<u32>().ok());
        let bytes =
            bytes.filter(|bytes| [1, 2, 4, 8, 16].contains(bytes) && is_volatile == "i1 false");
        Some(Self {
            to: address(to)?,
            from: address(from)?,
            bits: bytes.map(|bytes| 8 * bytes),
            place,
        })
    }

    /// Writes the checks of alignment, and then the copy. A small one to or from a variable becomes
    /// a load and a store, which need a hook only on the other side.
    fn write(&self, text: &mut String, call: &str, number: usize, locals: &HashSet<&str>) {
        let Self { to, from, bits, place } = self;
        let is_local = |address: &&Address<'_>| locals.contains(address.value);
        for Address { kind, alignment, value } in [to, from].into_iter().filter(|a| !is_local(a)) {
            let _ = writeln!(
                text,
                "call void @__strex_aligned({kind} {value}, i64 {alignment}){place}"
            );
        }
        let Some(bits) = bits.filter(|_| is_local(&to) || is_local(&from)) else {
            return text.push_str(call);
        };
        let line = place.split(',').find(|note| note.starts_with(" !dbg"));
        let line = line.map(|note| format!(",{note}")).unwrap_or_default();
        let (kind, name) = (to.kind, format!("%strex.{number}"));
        let pointer = kind.replace("i8", &format!("i{bits}"));
        let _ = write!(
            text,
            "{name}.from = bitcast {kind} {} to {pointer}\n\
             {name}.to = bitcast {kind} {} to {pointer}\n\
             {name} = load i{bits}, {pointer} {name}.from, align 1{line}\n\
             store i{bits} {name}, {pointer} {name}.to, align 1{line}",
            from.value, to.value
        );
    }
}
