//! `Copy` names for a backend's objects. On CUDA and ROCm each holds the driver's own handle.

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        impl $name {
            /// The handle as the pointer type that a C API takes.
            pub fn as_ptr<T>(self) -> *mut T {
                self.0 as *mut T
            }
        }
    )*};
}

handles! {
    /// A `CUcontext`; zero on a backend that has no contexts.
    ContextHandle,
    /// A queue of work: a `CUstream` or a `hipStream_t`.
    StreamHandle,
    /// A point in a stream: a `CUevent` or a `hipEvent_t`.
    EventHandle,
    /// Loaded code: a `CUmodule` or a `hipModule_t`.
    ModuleHandle,
    /// A kernel in a module: a `CUfunction` or a `hipFunction_t`.
    FunctionHandle,
    /// Captured work, ready to launch: a `CUgraphExec` or a `hipGraphExec_t`.
    GraphHandle,
    /// A piece of work in a capture: a `CUgraphNode` or a `hipGraphNode_t`.
    NodeHandle,
}
