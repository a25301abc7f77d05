//! Modules, their functions and variables, and launches.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::ffi::{c_int, c_void};
use std::ops::Range;

use strex_host::program::Program;
use strex_platform::{
    Argument, FunctionHandle, Grid, ModuleHandle, Parameter, RustKernel, StreamHandle,
};

use super::{Context, ContextId, Driver};
use crate::Vendor;
use crate::compiler::Image;
use crate::flaws::hip_release;
use crate::status::{
    Fault, INVALID_IMAGE, INVALID_VALUE, NO_BINARY, NOT_SUPPORTED, Result, unknown,
};

/// The dynamic shared memory that a CUDA kernel may have until its limit is raised.
pub(crate) const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

#[derive(Default)]
pub(super) struct Tables {
    modules: BTreeMap<usize, Module>,
    functions: BTreeMap<usize, Function>,
    /// The kernels of the stand-in libraries, by their context and name.
    built_in: BTreeMap<(ContextId, &'static str), FunctionHandle>,
}

struct Module {
    context: ContextId,
    handle: ModuleHandle,
    /// Loaded here too, for its kernels' signatures.
    program: Program,
    functions: BTreeMap<String, usize>,
    /// The variables that have been looked up.
    variables: HashSet<Range<u64>>,
}

pub(crate) struct Function {
    context: ContextId,
    handle: FunctionHandle,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) max_shared_bytes: u32,
}

impl Driver {
    pub(crate) fn load_module(&mut self, image: &Image) -> Result<usize> {
        let context = self.current()?;
        if !image.runs_on(self.devices[context.device].info.description.architecture()) {
            return Err(NO_BINARY);
        }
        // SAFETY: the code is what the stand-in compiler got from the host's.
        let program = unsafe { Program::load(&image.code) }.map_err(|_| INVALID_IMAGE)?;
        // SAFETY: as above.
        let handle = unsafe { context.executor.load_module(&image.code) }?;
        let (functions, variables) = Default::default();
        let module = Module { context: context.id, handle, program, functions, variables };
        let id = self.new_handle();
        self.kernels.modules.insert(id, module);
        Ok(id)
    }

    pub(crate) fn unload_module(&mut self, id: usize) -> Result {
        let module = self.kernels.modules.remove(&id).ok_or_else(|| unknown("module", id))?;
        let context = self.current_as(module.context, "module")?;
        self.kernels.functions.retain(|id, _| !module.functions.values().any(|own| own == id));
        Ok(checked!(context.executor.unload_module(module.handle))?)
    }

    pub(crate) fn find_function(&mut self, module: usize, name: &str) -> Result<usize> {
        let owner =
            self.kernels.modules.get(&module).ok_or_else(|| unknown("module", module))?.context;
        let (context, id) = (self.current_as(owner, "module")?, self.new_handle());
        let module = self.kernels.modules.get_mut(&module).expect("it was found above");
        if let Some(&known) = module.functions.get(name) {
            return Ok(known);
        }
        let function = Function {
            context: owner,
            handle: checked!(context.executor.function(module.handle, name))?.handle,
            parameters: module.program.kernel(name)?.parameters().to_vec(),
            max_shared_bytes: match self.vendor {
                Vendor::Nvidia => DEFAULT_SHARED_BYTES,
                Vendor::Amd => self.devices[context.device].info.max_shared_bytes,
            },
        };
        module.functions.insert(name.to_owned(), id);
        self.kernels.functions.insert(id, function);
        Ok(id)
    }

    /// The address and size of the variable with that symbol.
    pub(crate) fn find_variable(&mut self, id: usize, symbol: &str) -> Result<(u64, usize)> {
        let owner = self.kernels.modules.get(&id).ok_or_else(|| unknown("module", id))?.context;
        let context = self.current_as(owner, "module")?;
        let module = self.kernels.modules.get_mut(&id).expect("it was found above");
        let variables = context.executor.variables().ok_or(NOT_SUPPORTED)?;
        let range = checked!(variables.variable(module.handle, symbol))?;
        module.variables.insert(range.clone());
        Ok((range.start, (range.end - range.start) as usize))
    }

    /// The context of the variable that holds an address.
    pub(super) fn variable_context(&self, address: u64) -> Option<ContextId> {
        let holds =
            |module: &&Module| module.variables.iter().any(|range| range.contains(&address));
        self.kernels.modules.values().find(holds).map(|module| module.context)
    }

    /// An attribute, by the number that both vendors give it.
    pub(crate) fn function_attribute(&mut self, id: usize, attribute: u32) -> Result<c_int> {
        let (device, dynamic) = (self.current_device()?, self.function(id)?.max_shared_bytes);
        match attribute {
            0 => Ok(self.info(device)?.max_threads_per_block as c_int),
            // The host's code takes none of a card's shared memory, local memory or registers.
            1 | 3 | 4 => Ok(0),
            8 => Ok(dynamic as c_int),
            _ => Err(Fault::Violation(format!("the stand-in lacks attribute {attribute}"))),
        }
    }

    pub(crate) fn occupancy(&mut self, id: usize, threads: c_int, shared: usize) -> Result<c_int> {
        let (context, function) = (self.current()?, self.function(id)?);
        let threads = u32::try_from(threads).ok().filter(|&n| n > 0).ok_or(INVALID_VALUE)?;
        if shared > function.max_shared_bytes as usize {
            return Ok(0);
        }
        let model = context.executor.occupancy().ok_or(NOT_SUPPORTED)?;
        Ok(checked!(model.blocks_per_multiprocessor(function.handle, threads, shared as u32))?
            as c_int)
    }

    /// A function of the current context.
    pub(crate) fn function(&mut self, id: usize) -> Result<&mut Function> {
        let owner = self.kernels.functions.get(&id).ok_or_else(|| unknown("function", id))?.context;
        self.current_as(owner, "function")?;
        Ok(self.kernels.functions.get_mut(&id).expect("it was found above"))
    }

    pub(crate) fn set_max_shared_bytes(&mut self, id: usize, bytes: c_int) -> Result {
        let device = self.current_device()?;
        let most = self.info(device)?.max_shared_bytes;
        let bytes =
            u32::try_from(bytes).ok().filter(|&bytes| bytes <= most).ok_or(INVALID_VALUE)?;
        self.function(id)?.max_shared_bytes = bytes;
        Ok(())
    }

    /// Queues one of a stand-in library's own kernels, which is loaded on its first use in a context.
    ///
    /// # Safety
    ///
    /// The kernel is sound for the arguments.
    pub(super) unsafe fn launch_built_in(
        &mut self,
        (context, stream): (&Context, StreamHandle),
        (name, make): (&'static str, fn() -> RustKernel),
        arguments: &[Argument],
    ) -> Result {
        let executor = &context.executor;
        let function = match self.kernels.built_in.entry((context.id, name)) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(slot) => {
                let module = executor.load_rust_kernel(make())?;
                *slot.insert(checked!(executor.function(module, name))?.handle)
            }
        };
        // SAFETY: the caller vouches for the kernel, and the simulator checks the rest.
        Ok(unsafe { executor.launch(stream, function, &Grid::new([1; 3], [1; 3]), arguments) }?)
    }

    fn check_grid(&self, device: usize, grid: &Grid) -> Result {
        let most_threads = u128::from(self.devices[device].info.max_threads_per_block);
        let threads: u128 = grid.threads.iter().copied().map(u128::from).product();
        let [x, y, z] = grid.blocks;
        let fits = match self.vendor {
            Vendor::Nvidia => x < 1 << 31 && y < 1 << 16 && z < 1 << 16 && grid.threads[2] <= 64,
            Vendor::Amd => (0..3).all(|i| grid.blocks[i].checked_mul(grid.threads[i]).is_some()),
        };
        let is_valid = fits && !grid.blocks.contains(&0) && (1..=most_threads).contains(&threads);
        if is_valid { Ok(()) } else { Err(INVALID_VALUE) }
    }

    /// # Safety
    ///
    /// `values` points at a pointer to the value of each parameter, and the kernel is sound for them.
    /// On HIP 6.0, a launch with dynamic shared memory has one pointer more, to a `u32`.
    pub(crate) unsafe fn launch(
        &mut self,
        function: usize,
        grid: Grid,
        stream: usize,
        values: *const *const c_void,
        extra: *const *const c_void,
    ) -> Result {
        rule!(extra.is_null(), "the stand-in takes arguments only as an array of pointers");
        let (context, stream) = self.queue(stream)?;
        self.check_grid(context.device, &grid)?;
        if grid.shared_bytes > self.function(function)?.max_shared_bytes {
            return Err(INVALID_VALUE);
        }
        let function = &self.kernels.functions[&function];
        rule!(function.parameters.is_empty() || !values.is_null(), "the arguments are missing");
        let mut arguments = Vec::new();
        for (index, parameter) in function.parameters.iter().enumerate() {
            // SAFETY: the caller gives a pointer for each parameter.
            let argument = Argument::new(unsafe { values.add(index).read() }, parameter.size());
            if !matches!(parameter, Parameter::Value(_)) {
                // SAFETY: the value of a pointer parameter is an address.
                let address = unsafe { argument.value.cast::<u64>().read_unaligned() };
                self.check_access(context.device, address, 1)?;
            }
            arguments.push(argument);
        }
        if self.vendor == Vendor::Amd && hip_release() == (6, 0) && grid.shared_bytes > 0 {
            // SAFETY: the caller gives that pointer too.
            let hidden = unsafe { values.add(arguments.len()).read().cast::<u32>().read() };
            rule!(
                hidden == grid.shared_bytes,
                "HIP 6.0 reads the size of dynamic shared memory after the last argument"
            );
        }
        // SAFETY: the caller vouches for the kernel, and the simulator checks the rest.
        Ok(unsafe { context.executor.launch(stream, function.handle, &grid, &arguments) }?)
    }
}
