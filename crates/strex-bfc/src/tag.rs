//! What free memory remembers about the work that may still be using it.

/// The caller's record of unfinished work on free memory. A split clones it, a merge joins it, and
/// the memory's next owner inherits it.
///
/// The default tag must be [idle](Lane::Idle). Joining two tags of one stream's lane, or one of
/// them with an idle tag, must give a tag of that lane.
pub trait Tag: Clone + Default {
    /// Adds the work that `other` stands for.
    fn join(&mut self, other: &Self);

    /// Who may use the memory without waiting.
    fn lane(&self) -> Lane;
}

/// Who may use a piece of free memory without waiting. The allocator groups holes by their lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Anyone, and it may go back to the source.
    Idle,
    /// The stream with this id. An id above 65,535 counts as [`Lane::Mixed`].
    Stream(u32),
    /// Nobody, as when the work of several streams is unfinished.
    Mixed,
}

impl Tag for () {
    #[inline]
    fn join(&mut self, _: &Self) {}

    #[inline]
    fn lane(&self) -> Lane {
        Lane::Idle
    }
}
