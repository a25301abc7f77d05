//! Finding descriptions in logs and device lists.
//!
//! Each [`Form`] has an opening that cannot be taken for other text. A description is read from its
//! opening to the next one, and from at most [`WINDOW`] bytes. A bare `name:` is an opening too, but
//! may also be a key inside a description, so a few of those are read past. Each byte is thus read
//! for only a few descriptions, and the time is linear in the input.

mod scan;

use std::collections::HashSet;
use std::fmt;

use self::scan::{number, split, strip, value};
use crate::description::write_line;
use crate::{Architecture, Description};

/// The most bytes that one description can span.
const WINDOW: usize = 1024;
/// The most `name:` keys that a description without a number can hold, as in `gcn arch name:`.
const NAMES: usize = 3;

/// A description as it stood in some text, where any field can be missing.
///
/// It prints like a [`Description`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    index: Option<usize>,
    name: Option<String>,
    pci_bus_id: Option<String>,
    architecture: Architecture,
}

impl Found {
    /// The device's number on its platform.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// The name, which is empty if the text has the key and no value.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The PCI bus id. A placeholder such as `<undefined>` is none.
    pub fn pci_bus_id(&self) -> Option<&str> {
        self.pci_bus_id.as_deref()
    }

    /// The architecture that the text states. It is never guessed from the name.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The whole description, if the text gave a number and a name.
    pub fn to_description(&self) -> Option<Description> {
        let description = Description::new(self.index?, self.name()?);
        let description = description.with_architecture(self.architecture.clone());
        Some(match self.pci_bus_id() {
            Some(id) => description.with_pci_bus_id(id),
            None => description,
        })
    }

    fn new(index: Option<usize>, name: Option<&str>, fields: &str) -> Self {
        Self {
            index,
            // Web pages turn spaces into other kinds.
            name: name.map(|name| name.replace(char::is_whitespace, " ")),
            pci_bus_id: value(fields, "pci bus id").and_then(scan::bus_id).map(str::to_owned),
            architecture: scan::architecture(fields).unwrap_or_default(),
        }
    }

    /// How many of the fields after the number it has.
    fn details(&self) -> usize {
        usize::from(self.name.is_some())
            + usize::from(self.pci_bus_id.is_some())
            + usize::from(self.architecture != Architecture::Unknown)
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_line(f, self.index, self.name(), self.pci_bus_id(), &self.architecture)
    }
}

/// Finds the descriptions in pasted logs or `list_local_devices()` output, in order.
///
/// These forms count, in any letter case, and also when quoted, escaped or wrapped:
///
/// | Form | From |
/// |---|---|
/// | `device: 0, name: …, pci bus id: …` | TensorFlow, its plugins and strex |
/// | `name: …, compute capability: …` | The same, cut short |
/// | `id: 0, type: GPU, name: …` | TensorFlow on SYCL |
/// | `{"name": "…", "vendor_id": …}` | TensorFlow on DirectML |
/// | `{'device_name': '…', …}` | `get_device_details()` |
/// | `Found device 0 with properties: …` | TensorFlow's start-up, in older releases |
/// | `StreamExecutor device (0): …` | XLA's start-up |
///
/// The last two are left out for a card that the text describes anyway. One description can span
/// 1,024 bytes.
///
/// ```
/// let log = "Ignoring visible gpu device (device: 1, name: Radeon RX 7600, pci bus id: \
///            0000:0d:00.0) with AMDGPU version : gfx1102. The supported versions are gfx900.";
/// let found = strex_desc::find(log);
/// assert_eq!(found[0].name(), Some("Radeon RX 7600"));
/// assert_eq!(found[0].architecture().to_string(), "gfx1102");
/// ```
pub fn find(text: &str) -> Vec<Found> {
    let (mut all, mut read_to) = (Vec::new(), 0);
    for Candidate { form, index, start, body } in candidates(text) {
        if form == Form::Unnumbered && start < read_to {
            continue;
        }
        if let Some(found) = form.read(index, body).filter(|found| found.details() > 0) {
            // The name that was just read does not open a description of its own.
            read_to = start + split(body, "name").map_or(0, |(before, _)| before.len() + 1);
            all.push((form, found));
        }
    }
    let card = |found: &Found| (found.index, found.name.clone());
    let is_aside = |form: &Form| matches!(form, Form::Properties | Form::Xla);
    let mut described: HashSet<_> =
        all.iter().filter(|(form, _)| !is_aside(form)).map(|(_, found)| card(found)).collect();
    all.retain(|(form, found)| !is_aside(form) || described.insert(card(found)));
    all.into_iter().map(|(_, found)| found).collect()
}

/// Text that may be a description.
struct Candidate<'a> {
    form: Form,
    index: Option<usize>,
    /// Where `body` starts in the whole text.
    start: usize,
    /// The text to read the fields from.
    body: &'a str,
}

fn candidates(text: &str) -> impl Iterator<Item = Candidate<'_>> {
    let openings = || text.char_indices().filter_map(|(at, _)| Some((at, opening(&text[at..])?)));
    let places = |bare: bool| {
        openings().filter(move |(_, own)| (own.0 == Form::Unnumbered) == bare).map(|(at, _)| at)
    };
    let (mut ends, mut name_ends) = (places(false).peekable(), places(true).skip(NAMES));
    openings().map(move |(_, (form, index, rest))| {
        let start = text.len() - rest.len();
        while ends.next_if(|&end| end < start).is_some() {}
        let name_end = if form == Form::Unnumbered { name_ends.next() } else { None };
        let end = ends.peek().copied().into_iter().chain(name_end).min().unwrap_or(text.len());
        Candidate { form, index, start, body: window(&text[start..end]) }
    })
}

fn window(text: &str) -> &str {
    let end = (0..=WINDOW.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Line,
    Unnumbered,
    Dictionary,
    Properties,
    Xla,
}

/// The form that `text` opens with, the device's number, and the text to read its fields from.
fn opening(text: &str) -> Option<(Form, Option<usize>, &str)> {
    let numbered = |form, before, after| {
        let (index, rest) = number(strip(text, before)?)?;
        Some((form, Some(index), strip(rest, after)?))
    };
    match text.as_bytes().first()?.to_ascii_lowercase() {
        b'd' => numbered(Form::Line, "device : ", " ,"),
        b'i' => numbered(Form::Line, "id : ", " , type :"),
        b'f' => numbered(Form::Properties, "found device ", " with properties"),
        b's' => numbered(Form::Xla, "stream executor device (", "):")
            .or_else(|| numbered(Form::Xla, "stream executor [", "]:")),
        b'n' => strip(text, "name :").map(|_| (Form::Unnumbered, None, text)),
        b'{' => {
            let key = text[1..].trim_start().trim_start_matches('\\').strip_prefix(['"', '\''])?;
            let keys = ["name", "device name", "compute capability"];
            keys.iter().find_map(|first| strip(key, first)).map(|_| (Form::Dictionary, None, key))
        }
        _ => None,
    }
}

impl Form {
    fn read(self, index: Option<usize>, body: &str) -> Option<Found> {
        match self {
            Self::Line => Some(read_wrapped(index, body)),
            Self::Unnumbered => {
                let found = read_line(None, body.split(scan::is_unprintable).next()?);
                let is_path = found.name()?.starts_with(['"', '\'', '\\', '/']);
                (found.details() > 1 && !is_path).then_some(found)
            }
            Self::Dictionary => {
                let (body, _) = body.split_once('}')?;
                let name = value(body, "device name")
                    .or_else(|| value(body, "vendor id").and(value(body, "name")));
                let (name, rest) = scan::enclosed(name?);
                let before = &body[..body.len() - name.len() - rest.len()];
                Some(Found::new(None, Some(name), &format!("{before} {rest}")))
            }
            Self::Properties => {
                // A notebook holds its line breaks as `\n`.
                let body = body.replace("\\n", "\n");
                let (before, rest) = split(&body, "name :")?;
                let (name, rest) = scan::name(rest);
                let lines = rest.lines().filter(|line| !line.trim().is_empty()).take(3);
                let fields = std::iter::once(before).chain(lines).collect::<Vec<_>>().join("\n");
                Some(Found::new(index, Some(name), &fields))
            }
            Self::Xla => {
                let (name, rest) = scan::name(scan::enclosed(body).0);
                // XLA lists the CPU in the same way, with no architecture.
                Some(Found::new(index, Some(name), rest)).filter(|found| found.details() > 1)
            }
        }
    }
}

/// Reads a line that an editor may have wrapped at spaces, or a terminal anywhere. Further lines
/// are joined on only if that yields more fields.
fn read_wrapped(index: Option<usize>, body: &str) -> Found {
    let lines: Vec<_> = body.split(['\r', '\n']).filter(|line| !line.is_empty()).take(4).collect();
    let mut best = read_line(index, lines.first().unwrap_or(&""));
    for count in 2..=lines.len() {
        let bare = lines[..count].iter().map(|line| line.trim_start_matches(['>', '#']).trim());
        for joined in [bare.collect::<Vec<_>>().join(" "), lines[..count].concat()] {
            let found = read_line(index, &joined);
            if found.details() > best.details() {
                best = found;
            }
        }
    }
    best
}

/// Reads the fields after the number, and the `with …` that follows a card that was ignored.
fn read_line(index: Option<usize>, line: &str) -> Found {
    // Up to the bus id's key everything is inside the description, whatever the name holds.
    let inside = split(line, ", pci bus id").map_or(0, |(before, _)| before.len());
    let after = scan::enclosed(&line[inside..]).1;
    let fields = &line[..line.len() - after.len()];
    let name = split(fields, "name :").filter(|(before, _)| !ends_in_other_key(before));
    let (name, fields) = match name.map(|(_, rest)| scan::name(rest)) {
        Some((name, rest)) => (Some(name), rest),
        None => (None, fields),
    };
    let mut found = Found::new(index, name, scan::fields(fields));
    if let (Architecture::Unknown, Some(reason)) = (&found.architecture, strip(after, ") with")) {
        // The next sentence gives what the program requires, not what the card is.
        let sentence = reason.split_once(". ").map_or(reason, |(sentence, _)| sentence);
        found.architecture = scan::architecture(sentence).unwrap_or_default();
    }
    found
}

/// Whether a `name:` after this text is the end of a longer key, such as `gcn arch name:`.
fn ends_in_other_key(before: &str) -> bool {
    before.trim_end().to_ascii_lowercase().trim_end_matches('_').ends_with("arch")
}

/// Reads text that is one description, with nothing in it that could not be read.
pub(crate) fn exactly_one(text: &str) -> Option<Description> {
    let [found] = find(text).try_into().ok()?;
    let states = |key| split(text, key).is_some();
    let lost_architecture = found.architecture == Architecture::Unknown
        && (states("compute capability :") || states("gcn arch name :"));
    let lost_bus_id = found.pci_bus_id.is_none()
        && value(text, "pci bus id").is_some_and(|id| id.starts_with(|c: char| c.is_ascii_digit()));
    found.to_description().filter(|_| !lost_architecture && !lost_bus_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_keys_are_each_read_only_a_few_times() {
        let keys = [
            "name:",
            "gcn arch name: ",
            "device:0,",
            "id:0,type:",
            "{'name':",
            "found device 0 with properties",
            "StreamExecutor device (0):",
            ", pci bus id:",
            "compute capability:",
        ];
        for pair in keys.iter().flat_map(|first| keys.map(|second| [*first, second].concat())) {
            let text = pair.repeat(4 * WINDOW / pair.len());
            let read: usize = candidates(&text).map(|candidate| candidate.body.len()).sum();
            assert!(read <= (NAMES + 1) * text.len(), "{pair}: {read} bytes of {}", text.len());
        }
    }
}
