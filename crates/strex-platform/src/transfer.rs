//! The description of a copy.

/// Which sides of a copy are host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From pinned host memory to the device.
    HostToDevice,
    /// From the device to pinned host memory.
    DeviceToHost,
    /// Within the device.
    DeviceToDevice,
}

/// A copy of `rows` runs of `row_bytes` each. Host addresses are pointers with exposed provenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Which sides are host memory.
    pub direction: Direction,
    /// The first byte written.
    pub destination: u64,
    /// The first byte read.
    pub source: u64,
    /// The bytes in a row.
    pub row_bytes: u64,
    /// The number of rows: one, for a plain copy.
    pub rows: u64,
    /// The bytes from one written row to the next: at least `row_bytes`.
    pub destination_pitch: u64,
    /// The bytes from one read row to the next: at least `row_bytes`.
    pub source_pitch: u64,
}

impl Transfer {
    /// A plain copy.
    pub fn new(direction: Direction, destination: u64, source: u64, bytes: u64) -> Self {
        Self {
            direction,
            destination,
            source,
            row_bytes: bytes,
            rows: 1,
            destination_pitch: bytes,
            source_pitch: bytes,
        }
    }

    /// Repeats the copy over several rows.
    #[must_use]
    pub fn pitched(self, rows: u64, destination_pitch: u64, source_pitch: u64) -> Self {
        Self { rows, destination_pitch, source_pitch, ..self }
    }

    /// The destination and source address of each row.
    pub fn row_addresses(self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.rows).map(move |row| {
            (self.destination + row * self.destination_pitch, self.source + row * self.source_pitch)
        })
    }
}
