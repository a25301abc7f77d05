//! The kernels that a device has compiled.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;

use cubecl_environment::backtrace::BackTrace;
use cubecl_server::id::KernelId;
use cubecl_server::kernel::{BufferIOAttr, CubeKernel};
use cubecl_server::server::{LaunchError, ResourceLimitError, ServerUtilities};
use cubecl_server::validation::{validate_cube_dim, validate_units};
use strex::{Device, Kernel};

use crate::dialect::{Dialect, Generated};
use crate::errors::{Outcome, generic};
use crate::memory::Memory;

/// Names a folder that gets each kernel's source, for NVIDIA and for AMD.
const SOURCES_VARIABLE: &str = "STREX_CUBECL_SOURCES";

#[derive(Debug)]
pub(crate) struct Compiled {
    pub(crate) kernel: Kernel,
    pub(crate) threads: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) io: Option<Vec<BufferIOAttr>>,
    pub(crate) takes_shapes: Option<bool>,
}

/// The compiled kernels. A kernel that was refused keeps its error here too, because the autotuner
/// asks for the same kernel again.
#[derive(Debug, Default)]
pub(crate) struct Kernels(HashMap<KernelId, Outcome<Arc<Compiled>>>);

impl Kernels {
    pub(crate) fn get(
        &mut self,
        device: &Device,
        (id, kernel): (&KernelId, &dyn CubeKernel),
        utilities: &ServerUtilities,
        memory: &mut Memory,
    ) -> Outcome<Arc<Compiled>> {
        if let Some(known) = self.0.get(id) {
            return known.clone();
        }
        let outcome = compile(device, (id, kernel), utilities, memory).map(Arc::new);
        if outcome.as_ref().err().is_none_or(|error| error.is_refusal()) {
            self.0.insert(id.clone(), outcome.clone());
        }
        outcome
    }
}

fn compile(
    device: &Device,
    (id, kernel): (&KernelId, &dyn CubeKernel),
    utilities: &ServerUtilities,
    memory: &mut Memory,
) -> Outcome<Compiled> {
    validate_cube_dim(&utilities.properties, id)?;
    validate_units(&utilities.properties, id)?;
    let generated = Dialect::of(device).generate(kernel, &utilities.logger);
    let Generated { name, source, threads, shared_bytes, io, takes_shapes } =
        generated.map_err(LaunchError::from)?;
    let max = utilities.properties.hardware.max_shared_memory_size;
    if shared_bytes > max {
        let limit = ResourceLimitError::SharedMemory {
            requested: shared_bytes,
            max,
            backtrace: BackTrace::capture(),
        };
        return Err(LaunchError::from(limit).into());
    }
    save_sources(kernel, utilities)?;
    let kernel = memory.with_room(|| device.compile_source(&source)?.kernel(&name))?;
    Ok(Compiled { kernel, threads, shared_bytes: shared_bytes as u32, io, takes_shapes })
}

/// If `STREX_CUBECL_SOURCES` names a folder, writes the kernel there as CUDA and as HIP. Both
/// vendors' compilers can then check a program's kernels, whatever device it ran on.
///
/// It fails if the two forms use their buffers differently, because those uses order the streams.
fn save_sources(kernel: &dyn CubeKernel, utilities: &ServerUtilities) -> Outcome {
    let Some(folder) = std::env::var_os(SOURCES_VARIABLE).filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let width = utilities.properties.hardware.plane_size_max;
    let mut uses = None;
    for (vendor, dialect) in [("cuda", Dialect::Cuda(90)), ("hip", Dialect::Hip(width))] {
        // A kernel that came as text is in one dialect only.
        let Ok(Generated { source, io, .. }) = dialect.generate(kernel, &utilities.logger) else {
            continue;
        };
        if let Some(other) = uses.replace(io.clone()).filter(|other| *other != io) {
            let name = kernel.name();
            return Err(generic(format!(
                "`{name}` uses its buffers as {other:?} in CUDA, but as {io:?} in HIP"
            )));
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(source.text());
        let folder = PathBuf::from(&folder).join(vendor);
        let path = folder.join(format!("{hash:016x}.cu"));
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(&path, source.text()))
            .map_err(|error| {
                generic(format!("{SOURCES_VARIABLE}: cannot write {}: {error}", path.display()))
            })?;
    }
    Ok(())
}
