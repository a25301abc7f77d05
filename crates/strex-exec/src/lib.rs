//! Op kernels and stream assignment over a graph, on strex devices.
