//! A kernel source, with everything else that its compiler is given.

use std::collections::BTreeMap;

/// CUDA C++ to compile, with its headers, its options and the template kernels to instantiate.
///
/// ```
/// # use strex_platform::Source;
/// let source = Source::new("#include \"fill.cuh\"")
///     .with_header("fill.cuh", "template <class T> __global__ void fill(T* x) { *x = N; }")
///     .with_option("-DN=7")
///     .with_kernel("fill<float>");
/// assert_eq!(source.kernels(), ["fill<float>"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    text: String,
    headers: BTreeMap<String, String>,
    options: Vec<String>,
    kernels: Vec<String>,
}

impl Source {
    /// A source with that text.
    pub fn new(text: impl Into<String>) -> Self {
        let (headers, options, kernels) = Default::default();
        Self { text: text.into(), headers, options, kernels }
    }

    /// Adds a header that the source can include, or replaces the one of that name.
    ///
    /// The name is a relative path such as `ops/reduce.cuh`. These headers are searched before any
    /// folder, and include each other as files in those places would.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.insert(name.into(), text.into());
        self
    }

    /// Adds a compiler option, such as `-DTILE=16` or `-Ikernels`.
    #[must_use]
    pub fn with_option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Adds several compiler options.
    #[must_use]
    pub fn with_options(mut self, options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.options.extend(options.into_iter().map(|option| option.as_ref().to_owned()));
        self
    }

    /// Instantiates a template kernel, such as `scale<float, 4>`. The module then has a kernel of
    /// that name, in which spaces do not count.
    #[must_use]
    pub fn with_kernel(mut self, name: impl Into<String>) -> Self {
        self.kernels.push(name.into());
        self
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each header's name and text.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, text)| (name.as_str(), text.as_str()))
    }

    /// The compiler options, in order.
    pub fn options(&self) -> &[String] {
        &self.options
    }

    /// The names that [`with_kernel`](Self::with_kernel) was given.
    pub fn kernels(&self) -> &[String] {
        &self.kernels
    }
}
