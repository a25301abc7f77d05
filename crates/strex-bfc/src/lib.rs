//! A best-fit allocator with coalescing for device memory.
