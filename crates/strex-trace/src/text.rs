//! Parses the text format, versioned or not. `docs/traces.md` defines it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use smallvec::SmallVec;

use crate::read::{BARE_RETURN, MAX_GAP, ReadError, printable, quoted, unknown};
use crate::trace::{Builder, MAX_EVENTS, MAX_ID, NewRequest, Trace};
use crate::{FORMAT_VERSION, UNIT};

const MAX_LINE: u64 = 64 << 10;
const MAX_FACTS: usize = 64;

/// Whether a file is a trace, if `line` is its first that is neither blank nor a plain comment.
pub(crate) fn is_first_line(mut line: &str) -> bool {
    let is_prose = |size: &str| size.starts_with(char::is_alphabetic);
    line.starts_with("#:")
        || matches!(
            [(); 3].map(|()| word(&mut line)),
            ["a" | "A" | "f" | "F", _, size] if !is_prose(size)
        )
}

pub(crate) fn parse(input: impl Read) -> Result<Trace, ReadError> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut parser =
        Parser { builder: Builder::new(), live: HashMap::new(), versioned: false, alignment: UNIT };
    let (mut line, mut gap) = (Vec::new(), 0);
    for number in 1.. {
        line.clear();
        let length = input.by_ref().take(MAX_LINE + 1).read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        let at_line = |message| ReadError::at_line(number, message);
        if length as u64 > MAX_LINE {
            return Err(at_line("the line is longer than 64 KiB, so this is not a trace".into()));
        }
        parser.builder.reserve(1).and(parser.live.try_reserve(1)).map_err(ReadError::no_room)?;
        let events = parser.builder.trace.events().len();
        let (was_versioned, parsed) =
            (parser.versioned, parser.line(&String::from_utf8_lossy(&line)));
        if was_versioned && !line.ends_with(b"\n") {
            // The recording process may have died in the middle of a write.
            let fate = if parsed.is_ok() { "taken as it is" } else { "left out" };
            let note =
                format!("The recording may be cut short: line {number} has no end, and is {fate}.");
            parser.builder.trace.notes.push(note);
        } else {
            parsed.map_err(at_line)?;
        }
        gap = if parser.builder.trace.events().len() == events { gap + length } else { 0 };
        if gap > MAX_GAP {
            return Err(at_line("over 16 MiB of text has no event, so this is not a trace".into()));
        }
        if parser.builder.trace.events().len() > MAX_EVENTS {
            return Err(at_line(format!("a trace may have {MAX_EVENTS} events at most")));
        }
    }
    if parser.builder.trace.requests().is_empty() && !parser.versioned {
        return Err(unknown("nothing is allocated: there is no `a ID BYTES` line"));
    }
    Ok(parser.builder.finish())
}

struct Parser {
    builder: Builder,
    live: HashMap<SmallVec<[u8; 16]>, u32>,
    versioned: bool,
    /// Of the next request.
    alignment: u64,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<(), String> {
        let line = line.trim();
        if line.contains('\r') && !line.contains('\0') {
            return Err(BARE_RETURN.into());
        }
        if let Some(directive) = line.strip_prefix("#:") {
            return self.directive(directive);
        }
        let mut rest = line;
        match word(&mut rest) {
            _ if line.is_empty() || line.starts_with('#') => {}
            "a" | "A" => {
                let id = word(&mut rest);
                if id.len() > MAX_ID {
                    return Err(format!("the id {} is longer than {MAX_ID} bytes", quoted(id)));
                }
                if id.contains(char::is_control) {
                    return Err(format!("the id {} has a control character", quoted(id)));
                }
                if self.live.contains_key(id.as_bytes()) {
                    return Err(format!("{} is allocated again while it is live", quoted(id)));
                }
                let request = self.request(id, rest)?;
                self.live.insert(id.as_bytes().into(), self.builder.alloc(request));
            }
            "f" | "F" => match word(&mut rest) {
                "" => return Err("the id is missing from `f ID`".into()),
                id => match self.live.remove(id.as_bytes()) {
                    Some(request) => self.builder.free(request),
                    None => return Err(format!("{} is freed but is not live", quoted(id))),
                },
            },
            _ if line.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
                return Err("this line of the trace is binary data".into());
            }
            _ => return Err(format!("expected `a ID BYTES` or `f ID`, found {}", quoted(line))),
        }
        Ok(())
    }

    fn directive(&mut self, mut rest: &str) -> Result<(), String> {
        match &*word(&mut rest).to_ascii_lowercase() {
            "strex-trace" => {
                let version = word(&mut rest);
                if !version.parse().is_ok_and(|version| (1..=FORMAT_VERSION).contains(&version)) {
                    return Err(format!(
                        "the format's version is {}, and this strex reads up to {FORMAT_VERSION}",
                        quoted(version)
                    ));
                }
                self.versioned = true;
            }
            // Without a version line these are comments.
            _ if !self.versioned => {}
            "fact" if self.builder.trace.facts.len() == MAX_FACTS => {
                return Err(format!("a trace may have {MAX_FACTS} facts at most"));
            }
            "fact" => {
                let key = printable(&word(&mut rest).to_ascii_lowercase());
                self.builder.trace.facts.push((key, printable(rest)));
            }
            "align" => {
                let text = word(&mut rest);
                self.alignment = (text.parse().ok().filter(|n: &u64| n.is_power_of_two()))
                    .ok_or_else(|| format!("the alignment {} is no power of two", quoted(text)))?;
            }
            "oom" => {
                let request = self.request("oom", rest)?;
                self.builder.refused(request);
            }
            "trim" => self.builder.trim(),
            other => return Err(format!("unknown directive {}", quoted(other))),
        }
        Ok(())
    }

    /// Parses `BYTES [STREAM [LABEL]]`.
    fn request<'a>(&mut self, id: &'a str, mut rest: &str) -> Result<NewRequest<'a>, String> {
        let bytes = match word(&mut rest) {
            "" => return Err("the size is missing from `a ID BYTES`".into()),
            text => text.parse().map_err(|_| {
                format!("the size {} is not a whole number of bytes below 2^64", quoted(text))
            })?,
        };
        let (stream, label) = match word(&mut rest) {
            stream if stream.is_empty() || stream.starts_with('#') => ("0", ""),
            stream => (stream, rest),
        };
        Ok(NewRequest {
            id,
            bytes,
            alignment: std::mem::replace(&mut self.alignment, UNIT),
            stream: self.builder.streams.number(stream),
            label: self.builder.labels.number(label),
        })
    }
}

/// Takes the first word off `rest`, and the spaces around it.
fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let (word, after) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    *rest = after.trim_start();
    word
}
