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
    integration: "docs/integration.md",
    memory: "docs/memory.md",
    streams: "docs/streams.md",
}
