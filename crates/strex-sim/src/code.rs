//! Modules, with their kernels and variables.
//!
//! The table of modules holds the last reference to a kernel, because a module that work or a graph
//! uses is never unloaded. So a Rust kernel's captures are never dropped under the machine's lock.

use std::ops::Range;
use std::sync::Arc;

use strex_host::program::{Kernel, Program};
use strex_platform::{FunctionHandle, KernelLimits, ModuleHandle};

use crate::address_space::Kind;
use crate::command::{Place, Span};
use crate::frontier::Frontier;
use crate::host_memory::HostMemory;
use crate::state::State;
use crate::violation::{Outcome, violate};

/// What a multiprocessor of any simulated card holds at once.
const RESIDENT_THREADS: u32 = 2048;
const RESIDENT_BLOCKS: u32 = 32;

pub(crate) struct Module {
    pub(crate) device: usize,
    program: Program,
    functions: Vec<FunctionHandle>,
    /// The variables that have been looked up.
    variables: Vec<Range<u64>>,
    /// Each stream's last launch from it.
    pub(crate) uses: Frontier,
}

impl Module {
    /// Which variables a kernel uses is not known, so each launch counts as reading them all.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Span> {
        let place = Place::Device(self.device);
        self.variables.iter().map(move |range| Span { range: range.clone(), writes: false, place })
    }
}

pub(crate) struct Function {
    pub(crate) device: usize,
    pub(crate) module: ModuleHandle,
    pub(crate) name: Arc<str>,
    pub(crate) kernel: Kernel,
}

impl State {
    pub(crate) fn load(&mut self, device: usize, program: Program) -> ModuleHandle {
        let handle = ModuleHandle(self.new_handle());
        let (functions, variables, uses) = Default::default();
        self.modules.insert(handle, Module { device, program, functions, variables, uses });
        handle
    }

    /// Gives the module, for the caller to drop outside the lock.
    pub(crate) fn unload(
        &mut self,
        device: usize,
        handle: ModuleHandle,
    ) -> Outcome<Option<Module>> {
        let module = self.module(device, handle)?;
        self.check_idle(&module.uses, "module", handle.0)?;
        // Its launches have all run, so only a graph or a capture can still hold a kernel.
        if module.functions.iter().any(|kernel| Arc::strong_count(&self.functions[kernel]) > 1) {
            violate!(ReleasedInUse, "a live graph launches a kernel of module {:#x}", handle.0);
        }
        for range in module.variables.clone() {
            self.release(device, Kind::Variable, range.start, range.end - range.start)?;
        }
        let module = self.modules.remove(&handle);
        for function in module.iter().flat_map(|module| &module.functions) {
            self.functions.remove(function);
        }
        Ok(module)
    }

    pub(crate) fn find_function(
        &mut self,
        device: usize,
        module: ModuleHandle,
        name: &str,
    ) -> Outcome<strex_platform::Function> {
        self.log.note(|record| record.kernel = Some(name.into()));
        let found = self.module(device, module)?;
        let kernel = found.program.kernel(name)?;
        let sizes = kernel.parameters().iter().map(|parameter| parameter.size()).collect();
        let known = found.functions.iter().copied().find(|old| *self.functions[old].name == *name);
        let handle = known.unwrap_or_else(|| {
            let handle = FunctionHandle(self.new_handle());
            self.functions
                .insert(handle, Function { device, module, name: name.into(), kernel }.into());
            self.modules.entry(module).and_modify(|module| module.functions.push(handle));
            handle
        });
        Ok(strex_platform::Function::new(handle, Some(sizes)))
    }

    pub(crate) fn find_variable(
        &mut self,
        device: usize,
        module: ModuleHandle,
        name: &str,
    ) -> Outcome<Range<u64>> {
        let found = self.module(device, module)?;
        let range = found.program.variable(name)?;
        if !found.variables.contains(&range) {
            self.space.insert(Kind::Variable, device, HostMemory::borrowed(&range));
            self.modules.entry(module).and_modify(|module| module.variables.push(range.clone()));
        }
        Ok(range)
    }

    pub(crate) fn function(
        &self,
        device: usize,
        handle: FunctionHandle,
    ) -> Outcome<&Arc<Function>> {
        match self.functions.get(&handle) {
            Some(function) if function.device == device => Ok(function),
            _ => violate!(BadHandle, "{:#x} is not a loaded kernel of device {device}", handle.0),
        }
    }

    pub(crate) fn limits(&self, device: usize, function: FunctionHandle) -> Outcome<KernelLimits> {
        let bounds = self.function(device, function)?.kernel.launch_bounds().unwrap_or(u32::MAX);
        let info = &self.devices[device].info;
        Ok(KernelLimits::new(info.max_threads_per_block.min(bounds), info.max_shared_bytes))
    }

    /// A multiprocessor holds whole waves, and as much shared memory as one block may have.
    pub(crate) fn blocks_per_multiprocessor(
        &self,
        device: usize,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Outcome<u32> {
        let limits = self.limits(device, function)?;
        let most_shared = limits.max_dynamic_shared_bytes;
        if !(1..=limits.max_threads_per_block).contains(&threads) || shared_bytes > most_shared {
            violate!(
                BadCall,
                "a block cannot have {threads} threads and {shared_bytes} shared bytes"
            );
        }
        let lanes = threads.next_multiple_of(self.devices[device].info.wave_width);
        let by_memory = most_shared.checked_div(shared_bytes).unwrap_or(RESIDENT_BLOCKS);
        Ok((RESIDENT_THREADS / lanes).min(by_memory).min(RESIDENT_BLOCKS))
    }

    fn module(&self, device: usize, handle: ModuleHandle) -> Outcome<&Module> {
        match self.modules.get(&handle) {
            Some(module) if module.device == device => Ok(module),
            _ => violate!(BadHandle, "{:#x} is not a loaded module of device {device}", handle.0),
        }
    }

    pub(crate) fn check_idle(&self, uses: &Frontier, what: &str, handle: usize) -> Outcome {
        if let Some(position) = uses.iter().find(|&&position| !self.queues.is_known(position)) {
            let stream = position.stream.0;
            violate!(
                ReleasedInUse,
                "the last launch of {what} {handle:#x} on stream {stream:#x} is not known to be complete"
            );
        }
        Ok(())
    }
}
