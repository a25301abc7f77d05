//! Copies and fills between buffers.

use bytemuck::Pod;
use strex_platform::{Direction, Result, Transfer};

use crate::api::view::Span;
use crate::memory::Use;
use crate::order::Kind;
use crate::profile::Task;
use crate::{Buffer, Stream, View, ViewMut, invalid};

/// The shape of a two-dimensional copy, in elements. See [`Stream::copy_rows`].
///
/// A *pitch* is the distance from the start of one row to the start of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    count: usize,
    width: usize,
    destination_pitch: usize,
    source_pitch: usize,
}

impl Rows {
    /// `count` rows of `width` elements, packed on both sides.
    pub fn new(count: usize, width: usize) -> Self {
        Self { count, width, destination_pitch: width, source_pitch: width }
    }

    /// Sets the pitch of the rows that are written.
    #[must_use]
    pub fn destination_pitch(self, destination_pitch: usize) -> Self {
        Self { destination_pitch, ..self }
    }

    /// Sets the pitch of the rows that are read.
    #[must_use]
    pub fn source_pitch(self, source_pitch: usize) -> Self {
        Self { source_pitch, ..self }
    }

    /// The part of `side` that the rows lie in. There must be at least one row.
    fn within<'a, T: Pod>(
        self,
        side: View<'a, T>,
        pitch: usize,
        name: &str,
    ) -> Result<View<'a, T>> {
        let Self { count, width, .. } = self;
        let end = (count - 1).checked_mul(pitch).and_then(|last| last.checked_add(width));
        let fitted = end.filter(|_| pitch >= width).and_then(|end| side.view(..end).ok());
        fitted.ok_or_else(|| {
            let len = side.len();
            invalid(format_args!("{count} rows of {width} at a pitch of {pitch} do not fit the {name}'s {len} elements"))
        })
    }
}

impl Stream {
    /// Queues a copy between two buffers or views of one length.
    ///
    /// Either side may be pinned host memory, or on any other device. Between cards without peer
    /// access the data goes through pinned memory; between platforms the call blocks.
    ///
    /// # Examples
    ///
    /// Move a layer's output to the next card:
    ///
    /// ```
    /// # use strex_device::Device;
    /// # use strex_sim::{Card, Sim};
    /// # let sim = Sim::builder().card(Card::h100()).card(Card::h100()).build();
    /// # let (first, second) = (Device::open(sim.platform(), 0)?, Device::open(sim.platform(), 1)?);
    /// let output = first.stream().upload(&[1.0f32, 2.0])?;
    /// let stream = second.stream();
    /// let mut input = stream.alloc(output.len())?;
    /// stream.copy(&mut input, &output)?;
    /// assert_eq!(stream.download(&input)?, [1.0, 2.0]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ or the two
    ///   sides overlap, or for a copy between cards in a capture.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the data must go through the host, and
    ///   there is no memory for that.
    pub fn copy<'a, T: Pod>(
        &self,
        destination: impl Into<ViewMut<'a, T>>,
        source: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let (destination, source) = (destination.into().0, source.into());
        check_lengths(destination.len(), source.len())?;
        let (destination, source) = (destination.bytes(), source.bytes());
        if source.is_empty() {
            return Ok(());
        }
        match self.direction(destination, source) {
            Some(direction) => {
                let transfer = Transfer::new(
                    direction,
                    destination.address(),
                    source.address(),
                    source.len() as u64,
                );
                self.transfer(destination, source, &transfer)
            }
            None => self.outside_capture(|| self.copy_across(destination, source)),
        }
    }

    /// Queues a copy of rows that need not be packed. Compare `cudaMemcpy2DAsync`.
    ///
    /// # Examples
    ///
    /// Take the last two columns of a matrix that has three:
    ///
    /// ```
    /// use strex_device::Rows;
    /// # let stream = strex_device::Device::open(strex_host::platform()?, 0)?.stream();
    ///
    /// let matrix = stream.upload(&[1u32, 2, 3, 4, 5, 6])?;
    /// let mut columns = stream.alloc(4)?;
    /// stream.copy_rows(&mut columns, matrix.view(1..)?, Rows::new(2, 2).source_pitch(3))?;
    /// assert_eq!(stream.download(&columns)?, [2, 3, 5, 6]);
    /// # Ok::<(), strex_device::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a pitch is less than the width,
    /// the rows do not fit a side, or the sides overlap. Also unless the copy is within this card,
    /// or between it and pinned memory.
    pub fn copy_rows<'a, T: Pod>(
        &self,
        destination: impl Into<ViewMut<'a, T>>,
        source: impl Into<View<'a, T>>,
        rows: Rows,
    ) -> Result<()> {
        if rows.count == 0 || rows.width == 0 {
            return Ok(());
        }
        let destination =
            rows.within(destination.into().0, rows.destination_pitch, "destination")?.bytes();
        let source = rows.within(source.into(), rows.source_pitch, "source")?.bytes();
        let direction = self.direction(destination, source).ok_or_else(|| {
            invalid("a pitched copy is within the stream's card, or between it and pinned memory")
        })?;
        let bytes = |elements: usize| (elements * size_of::<T>()) as u64;
        let mut transfer =
            Transfer::new(direction, destination.address(), source.address(), bytes(rows.width));
        if rows.count > 1 {
            transfer = transfer.pitched(
                rows.count as u64,
                bytes(rows.destination_pitch),
                bytes(rows.source_pitch),
            );
        }
        self.transfer(destination, source, &transfer)
    }

    /// The direction, if this stream's driver can make the copy by itself.
    pub(crate) fn direction(
        &self,
        destination: View<'_, u8>,
        source: View<'_, u8>,
    ) -> Option<Direction> {
        let here = |side: View<'_, u8>| self.has_on_card(side.storage);
        let host = |side: View<'_, u8>| self.has_pinned(side.storage);
        match (here(destination), here(source)) {
            (true, true) => Some(Direction::DeviceToDevice),
            (true, false) => host(source).then_some(Direction::HostToDevice),
            (false, true) => host(destination).then_some(Direction::DeviceToHost),
            (false, false) => None,
        }
    }

    /// Queues a transfer that lies within the two views, in the direction that `direction` gave.
    fn transfer(
        &self,
        destination: View<'_, u8>,
        source: View<'_, u8>,
        transfer: &Transfer,
    ) -> Result<()> {
        let starts_in =
            |a: Span, b: Span| (b.address..b.address + b.bytes as u64).contains(&a.address);
        if starts_in(destination.span, source.span) || starts_in(source.span, destination.span) {
            return Err(invalid("the source and the destination of a copy overlap"));
        }
        let kind = if destination.storage.is_pinned { Kind::Download } else { Kind::Copy };
        let mut uses = [destination.used(true), source.used(false)];
        self.submit(
            &mut uses,
            kind,
            |_| Task::copy(transfer),
            |executor, stream| {
                // SAFETY: the sides are in bounds, apart and of the right kinds, and `submit` orders them.
                unsafe { executor.copy(stream, transfer) }
            },
        )
    }

    /// Queues setting every element to `value`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the destination is pinned memory.
    /// Use [`PinnedBuffer::write`](crate::PinnedBuffer::write) for that.
    pub fn fill<'a, T: Pod>(&self, destination: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        self.fill_bytes(destination.into().0.bytes(), bytemuck::bytes_of(&value))
    }

    fn fill_bytes(&self, destination: View<'_, u8>, value: &[u8]) -> Result<()> {
        let Span { address, bytes } = destination.span;
        let mut uses = [destination.used(true)];
        self.check_on_card(destination.storage)?;
        if bytes == 0 {
            return Ok(());
        }
        let repeats = |&size: &usize| {
            address.is_multiple_of(size as u64)
                && value.len().is_multiple_of(size)
                && value.chunks(size).all(|part| part == &value[..size])
        };
        if let Some(size) = [4, 2, 1].into_iter().find(repeats) {
            let task = |uses: &[Use<'_>]| Task::on("fill", "fill", uses);
            return self.submit(&mut uses, Kind::Compute, task, |executor, stream| {
                // SAFETY: the range is the view's, aligned to the pattern, and `submit` orders it.
                unsafe { executor.fill(stream, address, &value[..size], (bytes / size) as u64) }
            });
        }
        // Drivers repeat at most four bytes, so upload a short run and keep doubling it.
        let run = value.repeat((4096 / value.len()).clamp(1, bytes / value.len()));
        let mut operation = self.begin(uses[0], Kind::Copy)?;
        // SAFETY: the run is no longer than the view.
        unsafe { operation.upload(address, &run) }?;
        let mut filled = run.len() as u64;
        while filled < bytes as u64 {
            let next = filled.min(bytes as u64 - filled);
            let transfer =
                Transfer::new(Direction::DeviceToDevice, address + filled, address, next);
            let task = || Task::new("fill", "fill", next);
            operation.queue(task, |executor, stream| {
                // SAFETY: both sides lie in the view, and apart.
                unsafe { executor.copy(stream, &transfer) }
            })?;
            filled += next;
        }
        Ok(())
    }

    /// Allocates a buffer, and queues filling it with zeros. It fails as [`alloc`](Self::alloc)
    /// does.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }
}

pub(crate) fn check_lengths(destination: usize, source: usize) -> Result<()> {
    if destination != source {
        return Err(invalid(format_args!("cannot copy {source} elements into {destination}")));
    }
    Ok(())
}
