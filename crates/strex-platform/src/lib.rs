//! The traits that a strex backend implements.
