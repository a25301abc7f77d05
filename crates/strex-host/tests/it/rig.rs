//! A private device with one stream, for tests and benchmarks.

use std::sync::Arc;

use strex_platform::{
    Argument, EventHandle, EventKind, Executor, FunctionHandle, Grid, Priority, Result, RustKernel,
    StreamHandle,
};

pub(crate) struct Rig {
    pub(crate) device: Arc<dyn Executor>,
    pub(crate) stream: StreamHandle,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::on(strex_host::new_platform().open(0).unwrap())
    }

    pub(crate) fn on(device: Arc<dyn Executor>) -> Self {
        Self { stream: device.create_stream(Priority::Normal).unwrap(), device }
    }

    pub(crate) fn compile(&self, source: &str, name: &str) -> FunctionHandle {
        let image = self.device.compiler().unwrap().compile(source, &[]).unwrap();
        unsafe { self.device.function(self.device.load_module(&image).unwrap(), name) }
            .unwrap()
            .handle
    }

    pub(crate) fn rust(&self, kernel: RustKernel) -> FunctionHandle {
        let module = self.device.load_rust_kernel(kernel).unwrap();
        unsafe { self.device.function(module, "any") }.unwrap().handle
    }

    pub(crate) fn launch(&self, function: FunctionHandle, grid: Grid, arguments: &[Argument]) {
        unsafe { self.device.launch(self.stream, function, &grid, arguments) }.unwrap();
    }

    pub(crate) fn record(&self, kind: EventKind) -> EventHandle {
        let event = self.device.create_event(kind).unwrap();
        unsafe { self.device.record_event(event, self.stream) }.unwrap();
        event
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        unsafe { self.device.synchronize_stream(self.stream) }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        unsafe { self.device.destroy_stream(self.stream) }.unwrap();
    }
}
