//! One device's description, and the line that it prints as.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Architecture, ParseError};

/// What identifies a device: its number, name, PCI bus id and architecture.
///
/// It prints and parses as TensorFlow's line, without the fields that are unknown:
/// `device: 0, name: NVIDIA H100, pci bus id: 0000:06:00.0, compute capability: 9.0`. An AMD target
/// prints under the key `gcn arch name`.
///
/// # Examples
///
/// Describe a card for a log that TensorFlow's tools read:
///
/// ```
/// use strex_desc::{Architecture, Description};
///
/// let card = Description::new(0, "Tesla T4").with_architecture(Architecture::cuda(7, 5));
/// assert_eq!(card.to_string(), "device: 0, name: Tesla T4, compute capability: 7.5");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Description {
    index: usize,
    name: String,
    pci_bus_id: Option<String>,
    #[serde(default)]
    architecture: Architecture,
}

impl Description {
    /// A device with no bus id and an unknown architecture.
    pub fn new(index: usize, name: impl Into<String>) -> Self {
        Self { index, name: name.into(), pci_bus_id: None, architecture: Architecture::Unknown }
    }

    /// Sets the PCI bus id, such as `0000:06:00.0`.
    #[must_use]
    pub fn with_pci_bus_id(mut self, id: impl Into<String>) -> Self {
        self.pci_bus_id = Some(id.into());
        self
    }

    /// Sets the architecture.
    #[must_use]
    pub fn with_architecture(mut self, architecture: Architecture) -> Self {
        self.architecture = architecture;
        self
    }

    /// The device's number on its platform.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The marketing name, which some drivers leave empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The PCI bus id, in the letter case in which it was given.
    pub fn pci_bus_id(&self) -> Option<&str> {
        self.pci_bus_id.as_deref()
    }

    /// The instruction set.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_line(f, Some(self.index), Some(&self.name), self.pci_bus_id(), &self.architecture)
    }
}

/// Prints the fields that are known.
pub(crate) fn write_line(
    f: &mut fmt::Formatter<'_>,
    index: Option<usize>,
    name: Option<&str>,
    pci_bus_id: Option<&str>,
    architecture: &Architecture,
) -> fmt::Result {
    let fields = [
        index.map(|index| format!("device: {index}")),
        name.map(|name| format!("name: {name}")),
        pci_bus_id.map(|id| format!("pci bus id: {id}")),
        architecture.capability().map(|capability| format!("compute capability: {capability}")),
        architecture.gfx().map(|target| format!("gcn arch name: {target}")),
    ];
    f.pad(&fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// Reads one description, in any of the forms that [`find`](crate::find()) knows. It is an error if
/// there are none or several, or if a bus id or an architecture is malformed.
impl FromStr for Description {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "one description, such as \
            `device: 0, name: Tesla T4, pci bus id: 0000:00:04.0, compute capability: 7.5`";
        crate::find::exactly_one(text).ok_or_else(|| ParseError::new(text, EXPECTED))
    }
}
