//! What strex backends share: library loading, the compile cache and the kernel prelude.
