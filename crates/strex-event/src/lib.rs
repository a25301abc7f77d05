//! Stream timelines, the event pool and the event manager of strex.
