//! What a checked kernel's declaration says: its parameters' names and its launch bounds.
//!
//! The bounds may depend on a template's arguments, so only the compiled kernel knows them. It reports
//! them as its first statement, where a probe stops it.

use std::ffi::{CStr, c_char};

use strex_platform::Grid;

use super::{Event, Frame, Kernel, Listener, Listening};

#[derive(Debug, Default)]
pub(crate) struct Head {
    /// The names, between commas.
    parameters: String,
    pub(crate) most_threads: Option<u32>,
}

impl Head {
    /// It is empty if the kernel is not checked.
    pub(super) fn of(kernel: &Kernel) -> Self {
        let mut head = Self::default();
        if kernel.checked().is_some() {
            let sizes = kernel.parameters().iter().map(|parameter| parameter.size());
            let zeros = vec![0u8; sizes.max().unwrap_or(0)];
            let values = vec![zeros.as_ptr().cast(); kernel.parameters().len()];
            let grid = Grid::new([1; 3], [1; 3]);
            // SAFETY: each value is readable, and the listener stops the kernel before any access.
            let _ = unsafe { kernel.run_blocks(&grid, &values, 0..1, Listening::new(&mut head)) };
        }
        head
    }

    pub(crate) fn parameter(&self, index: usize) -> &str {
        self.parameters.split(',').nth(index).unwrap_or_default()
    }
}

impl Listener for Head {
    unsafe fn hear(&mut self, event: Event, _: u32, [names, most, _]: [u64; 3], _: &Frame) -> bool {
        if event == Event::Kernel {
            // SAFETY: the names are a literal in the kernel's library.
            self.parameters =
                unsafe { CStr::from_ptr(names as *const c_char) }.to_string_lossy().into();
            self.most_threads = u32::try_from(most).ok().filter(|&most| most > 0);
        }
        matches!(event, Event::Start | Event::Block)
    }
}
