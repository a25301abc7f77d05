//! `strex describe`: finds the device descriptions in pasted text.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;
use strex_desc::{ByteSize, Found, GfxTarget};

const MOST_INPUT: ByteSize = ByteSize(1 << 30);

const FORMS: &str = "\
`strex describe` reads these forms, as TensorFlow, XLA and strex print them:
  device: 0, name: Tesla T4, pci bus id: ...     a log line, or list_local_devices()
  Found device 0 with properties: ...            TensorFlow's start-up
  StreamExecutor device (0): Tesla T4, ...       XLA's start-up
  {'device_name': 'Tesla T4', ...}               get_device_details()
  id: 0, type: GPU, name: ...                    TensorFlow on SYCL
  {\"name\": \"...\", \"vendor_id\": ...}              TensorFlow on DirectML
It does not read the output of nvidia-smi or rocminfo. For this machine's GPUs, run `strex devices`.";

/// Find the GPU descriptions in TensorFlow's log lines or `list_local_devices()` output.
///
/// The exit status is 1 if there is none.
#[derive(clap::Args)]
#[command(after_help = FORMS)]
pub(crate) struct Args {
    /// The text itself. Without it, or for `-`, standard input is read, up to 1 GiB.
    #[arg(allow_hyphen_values = true)]
    text: Option<OsString>,

    /// Print an array of objects with index, name, pci_bus_id, compute_capability and gfx.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    index: Option<usize>,
    name: Option<&'a str>,
    pci_bus_id: Option<&'a str>,
    compute_capability: Option<[u32; 2]>,
    gfx: Option<&'a GfxTarget>,
}

impl<'a> From<&'a Found> for Row<'a> {
    fn from(found: &'a Found) -> Self {
        Self {
            index: found.index(),
            name: found.name(),
            pci_bus_id: found.pci_bus_id(),
            compute_capability: found.architecture().capability().map(|c| [c.major(), c.minor()]),
            gfx: found.architecture().gfx(),
        }
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Pasted text may start with a dash, but is never one word.
    if let Some(word) = args.text.as_ref().and_then(|text| text.to_str()) {
        ensure!(!word.starts_with("--") || word.contains(' '), "there is no option {word}");
    }
    let (bytes, advice) = match args.text.filter(|text| text != "-") {
        Some(text) => (text.into_encoded_bytes(), "for a file, use `strex describe < FILE`"),
        None => (standard_input()?, "the input is read as UTF-8"),
    };
    let found = strex_desc::find(&String::from_utf8_lossy(&bytes));
    let mut out = io::stdout().lock();
    if args.json {
        let rows: Vec<Row> = found.iter().map(Row::from).collect();
        writeln!(out, "{}", serde_json::to_string_pretty(&rows)?)?;
    } else {
        found.iter().try_for_each(|found| writeln!(out, "{found}"))?;
    }
    if found.is_empty() {
        tell!("strex: found no description of a GPU; {advice}.\n{FORMS}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn standard_input() -> anyhow::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        tell!("Paste the text, then press Ctrl-D.");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MOST_INPUT.0 + 1).read_to_end(&mut bytes).context("reading standard input")?;
    ensure!(bytes.len() as u64 <= MOST_INPUT.0, "the input is over {MOST_INPUT}; send part of it");
    Ok(bytes)
}
