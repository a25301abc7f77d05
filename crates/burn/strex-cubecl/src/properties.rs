//! What CubeCL is told that a device can do.

use cubecl_common::profile::TimingMethod;
use cubecl_core::ir::features::{Plane, TypeUsage};
use cubecl_core::ir::{
    ContiguousElements, DeviceIdentity, DeviceProperties, ElemType, FloatKind, HardwareProperties,
    MemoryDeviceProperties, MmaProperties, TargetProperties, VectorSize,
};
use cubecl_cpp::cuda::arch::CudaArchitecture;
use cubecl_cpp::cuda::mma::CudaCmmaCompiler;
use cubecl_cpp::cuda::mma::manual::contiguous_elements_cuda;
use cubecl_cpp::shared::{register_mma_features, register_wmma_features};
use strex::{Description, Device, DeviceInfo};

use crate::dialect::Dialect;

/// The alignment of every strex buffer.
pub(crate) const ALIGNMENT: usize = 256;

/// The most buffers that a kernel may take. Its parameters may total 4 KiB, and this many pointers
/// leave half of that for scalars and lengths.
const MOST_BINDINGS: u32 = 256;

/// A kernel that compiles only if a CUDA toolkit's headers are found, which tensor cores need.
const TENSOR_CORE_PROBE: &str = "#include <mma.h>
__global__ void probe() { nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sum; }";

/// Only NVIDIA's matrix instructions are ever offered, so the layout of registers is theirs.
pub(crate) fn of_target() -> TargetProperties {
    let contiguous_elements = ContiguousElements::new(contiguous_elements_cuda);
    TargetProperties { mma: MmaProperties { contiguous_elements, ..MmaProperties::default() } }
}

pub(crate) fn of_device(device: &Device) -> DeviceProperties {
    let mut properties = common(device.platform_name(), device.info(), device.memory_limit());
    if let Dialect::Cuda(version) = Dialect::of(device)
        && CudaArchitecture::has_tensor_cores(version, device.info().description.name())
        && device.compile(TENSOR_CORE_PROBE).is_ok()
    {
        add_tensor_cores(&mut properties, version);
    }
    properties
}

/// For a device that did not open. Programs get as far as their first read, which gives the cause.
pub(crate) fn of_no_device() -> DeviceProperties {
    common("none", &DeviceInfo::new(Description::new(0, "no device"), u64::MAX), u64::MAX)
}

fn common(platform: &str, info: &DeviceInfo, limit: u64) -> DeviceProperties {
    let threads = info.max_threads_per_block;
    // AMD measures a grid in threads, and allows fewer than 2³² along each side.
    let is_amd = info.description.architecture().gfx().is_some();
    let longest = if is_amd { u32::MAX / threads } else { i32::MAX as u32 };
    let hardware = HardwareProperties {
        load_width: 128,
        vector_register_count: None,
        plane_size_min: info.wave_width,
        plane_size_max: info.wave_width,
        max_bindings: MOST_BINDINGS,
        max_shared_memory_size: info.max_shared_bytes as usize,
        max_cube_count: (longest, u16::MAX.into(), u16::MAX.into()),
        max_units_per_cube: threads,
        max_cube_dim: (threads, threads, 64),
        num_streaming_multiprocessors: Some(info.multiprocessors).filter(|&count| count > 0),
        num_tensor_cores: None,
        min_tensor_cores_dim: None,
        // With this set, CubeCL's libraries would assume its own CPU runtime, which has no waves.
        num_cpu_cores: None,
        last_level_cache_size: None,
        max_vector_size: VectorSize::MAX,
        cube_mma_reserved_shared_memory: 0,
    };
    let identity = DeviceIdentity {
        name: info.description.name().into(),
        fingerprint: format!("strex-{platform}-{}", info.description.architecture()),
        physical: None,
    };
    let memory = MemoryDeviceProperties::new(limit, ALIGNMENT as u64).with_max_memory(limit);
    let mut properties =
        DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::Device, identity);
    cubecl_cpp::register_supported_types(&mut properties);
    let features = &mut properties.features;
    (features.memory_reinterpret, features.alignment, features.device_memory_scope) =
        (true, true, true);
    features.plane |= Plane::Ops | Plane::Sync;
    // The CPU needs every thread of a wave to reach each shuffle and vote, so only cards offer
    // this.
    if matches!(platform, "cuda" | "rocm") {
        features.plane.insert(Plane::NonUniformControlFlow);
    }
    properties
}

fn add_tensor_cores(properties: &mut DeviceProperties, version: u32) {
    let architecture = CudaArchitecture { version, tensor_cores: true };
    register_wmma_features(
        CudaCmmaCompiler::Cpp.supported_cmma_combinations(&architecture),
        properties,
    );
    // Floats of 8 bits and fewer need a chip-specific target, which strex does not compile for.
    let mut products = cubecl_cpp::cuda::supported_mma_combinations(&architecture);
    products.retain(|product| !product.a_type.is_float() || product.a_type.size_bits() > 8);
    register_mma_features(products, properties);
    properties.identity.fingerprint.push_str("-tensor-cores");
    properties.hardware.num_tensor_cores = Some(if version < 80 { 8 } else { 4 });
    properties.hardware.min_tensor_cores_dim = Some(8);
    let narrow = [FloatKind::F16, FloatKind::BF16].map(ElemType::Float);
    let matmul = &mut properties.features.matmul;
    matmul.ldmatrix.extend(narrow.into_iter().filter(|_| version >= 75));
    matmul.stmatrix.extend(narrow.into_iter().filter(|_| version >= 90));
    if version >= 80 {
        properties.register_type_usage(ElemType::Float(FloatKind::TF32), TypeUsage::Conversion);
    }
}
