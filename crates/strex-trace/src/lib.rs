//! Allocation traces: recording, replay and reports.
