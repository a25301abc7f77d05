//! Generating a kernel's C++ for a device.
//!
//! NVIDIA cards get CubeCL's CUDA output. That contains inline PTX, so AMD cards, the CPU and the
//! simulator get CubeCL's HIP output.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cubecl_cpp::ComputeKernel;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cubecl_cpp::target::{Cuda, Hip};
use cubecl_environment::backtrace::BackTrace;
use cubecl_server::compiler::{CompilationError, Compiler};
use cubecl_server::kernel::{BufferIOAttr, CompiledKernel, CubeKernel, DebugInformation};
use cubecl_server::logging::ServerLogger;
use strex::{Device, Source};

const PREAMBLE: &str = include_str!("preamble.h");

/// Replaces AMD's bfloat16 header, which hipRTC often lacks and the CPU always does.
const BFLOAT16: &str = "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 __hip_bfloat16;\n";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Dialect {
    /// For that compute capability, such as 90.
    Cuda(u32),
    /// For waves of that width.
    Hip(u32),
}

/// A kernel as C++, and how to launch it.
pub(crate) struct Generated {
    pub(crate) name: String,
    pub(crate) source: Source,
    pub(crate) threads: [u32; 3],
    pub(crate) shared_bytes: usize,
    /// How it uses each buffer. A kernel that came as text does not say.
    pub(crate) io: Option<Vec<BufferIOAttr>>,
    /// Whether it takes a pointer to shapes and strides. A kernel that came as text does not say.
    pub(crate) takes_shapes: Option<bool>,
}

impl Dialect {
    pub(crate) fn of(device: &Device) -> Self {
        let capability = device.info().description.architecture().capability();
        match capability.filter(|_| device.platform_name() == "cuda") {
            Some(capability) => Self::Cuda(capability.major() * 10 + capability.minor()),
            None => Self::Hip(device.info().wave_width),
        }
    }

    pub(crate) fn generate(
        self,
        kernel: &dyn CubeKernel,
        logger: &ServerLogger,
    ) -> Result<Generated, CompilationError> {
        let mut generated = self.translate(kernel, logger)?;
        // CubeCL's CUDA output does atomics in inline PTX, and its analysis then misses that they
        // use the buffer. The analysis is right for HIP, so take the uses from there.
        if let (Self::Cuda(_), Some(io)) = (self, &mut generated.io)
            && generated.source.text().contains("\"atom.")
        {
            let seen = Self::Hip(32).translate(kernel, logger).ok().and_then(|hip| hip.io);
            *io = seen.unwrap_or(vec![BufferIOAttr::ReadWrite; io.len()]);
        }
        Ok(generated)
    }

    fn translate(
        self,
        kernel: &dyn CubeKernel,
        logger: &ServerLogger,
    ) -> Result<Generated, CompilationError> {
        // Scalars and lengths go by value, so that a launch uploads nothing.
        let mut supports_features =
            CppSupportedFeatures { grid_constants: true, fast_math: true, ..Default::default() };
        let generate = || match self {
            Self::Cuda(capability) => {
                supports_features.dp4a = capability >= 61;
                let options = CompilationOptions { supports_features, ..Default::default() };
                // Cards before 7.0 do not know the attribute, which only saves a copy.
                let head = if capability < 70 {
                    "#undef __grid_constant__\n#define __grid_constant__\n"
                } else {
                    ""
                };
                generate::<CppCompiler<Cuda>>(kernel, &options, head, logger)
            }
            Self::Hip(width) => {
                let options = CompilationOptions {
                    warp_size: width as usize,
                    supports_features,
                    amd_wmma: None,
                };
                generate::<CppCompiler<Hip>>(kernel, &options, PREAMBLE, logger)
            }
        };
        // CubeCL's code generator panics on some instructions that a target lacks.
        catch_unwind(AssertUnwindSafe(generate)).unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            let reason = format!(
                "generating `{}` panicked: {}",
                kernel.name(),
                text.unwrap_or("no message")
            );
            Err(CompilationError::Generic { reason, backtrace: BackTrace::capture() })
        })
    }
}

fn generate<C>(
    kernel: &dyn CubeKernel,
    options: &CompilationOptions,
    head: &str,
    logger: &ServerLogger,
) -> Result<Generated, CompilationError>
where
    C: Compiler<Representation = ComputeKernel, CompilationOptions = CompilationOptions> + Default,
{
    let definition = cubecl_core::define_kernel(kernel)?;
    let takes_shapes = definition.info.has_dynamic_meta;
    let mut compiled = CompiledKernel::compile(kernel, definition, &mut C::default(), options)?;
    if logger.compilation_source_activated() {
        compiled.debug_info = Some(DebugInformation::new("cpp", kernel.id()));
    }
    logger.log_compilation(&compiled);
    let CompiledKernel { entrypoint_name: name, source, repr, cube_dim, io, .. } = compiled;
    let source = source.replace("#include <hip/hip_bf16.h>\n", BFLOAT16);
    Ok(Generated {
        name,
        source: Source::new(format!("{head}{source}")),
        threads: [cube_dim.x, cube_dim.y, cube_dim.z],
        shared_bytes: repr.as_ref().map_or(0, |repr| repr.shared_memory_size),
        io,
        takes_shapes: repr.is_some().then_some(takes_shapes),
    })
}
