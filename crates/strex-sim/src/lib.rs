//! A simulated GPU with a seeded scheduler, a race detector and fault injection.
