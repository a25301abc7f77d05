//! Positions in streams, and sets that hold the latest position of each stream.

use smallvec::SmallVec;
use strex_platform::StreamHandle;

/// The end of a stream's first `count` operations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) stream: StreamHandle,
    pub(crate) count: u64,
}

impl AsRef<Self> for Position {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Positions in distinct streams, or things that happen at them, sorted by stream.
///
/// Those that are known to be complete no longer matter. They are dropped when the list is full, so
/// that an addition does not have to look at every stream.
#[derive(Clone)]
pub(crate) struct Frontier<T = Position, const INLINE: usize = 4>(SmallVec<[T; INLINE]>);

impl<T, const INLINE: usize> Default for Frontier<T, INLINE> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T: AsRef<Position>, const INLINE: usize> Frontier<T, INLINE> {
    /// Adds an item, unless its stream has a later one.
    pub(crate) fn add(&mut self, item: T, is_known: impl Fn(Position) -> bool) {
        let Position { stream, count } = *item.as_ref();
        match self.find(stream) {
            Ok(index) if self.0[index].as_ref().count > count => {}
            Ok(index) => self.0[index] = item,
            Err(index) if self.0.len() < self.0.capacity() => self.0.insert(index, item),
            Err(_) => {
                self.0.retain(|old| !is_known(*old.as_ref()));
                self.0.reserve(self.0.len());
                self.add(item, is_known);
            }
        }
    }

    /// Whether it holds the position, or a later one in that stream.
    pub(crate) fn covers(&self, position: Position) -> bool {
        self.find(position.stream).is_ok_and(|index| self.0[index].as_ref().count >= position.count)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    fn find(&self, stream: StreamHandle) -> Result<usize, usize> {
        self.0.binary_search_by_key(&stream, |item| item.as_ref().stream)
    }
}
