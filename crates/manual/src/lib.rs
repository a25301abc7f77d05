//! Runs the examples in the README and in `docs/` as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    allocator: "docs/allocator.md",
    architecture: "docs/architecture.md",
    backends: "docs/backends.md",
    blas: "docs/blas.md",
    chat: "docs/chat.md",
    collectives: "docs/collectives.md",
    dialect: "docs/dialect.md",
    exec: "docs/exec.md",
    from_cuda: "docs/from-cuda.md",
    graphs: "docs/graphs.md",
    hardware: "docs/hardware.md",
    integration: "docs/integration.md",
    kernels: "docs/kernels.md",
    memory: "docs/memory.md",
    profile: "docs/profile.md",
    pytorch: "docs/pytorch.md",
    sanitizer: "docs/sanitizer.md",
    settings: "docs/settings.md",
    simulator: "docs/simulator.md",
    streams: "docs/streams.md",
    tensorflow: "docs/tensorflow.md",
    testing: "docs/testing.md",
    traces: "docs/traces.md",
    troubleshooting: "docs/troubleshooting.md",
}
