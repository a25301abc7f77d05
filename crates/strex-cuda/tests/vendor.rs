//! The backend against NVIDIA's headers, stub libraries and compilers. `ci/vendor.sh` runs these.

#[allow(dead_code, unreachable_pub)]
#[path = "../src/compiler.rs"]
mod compiler;
#[allow(dead_code)]
#[path = "../src/nvtx.rs"]
mod nvtx;
#[allow(dead_code)]
#[path = "../../strex-driver/tests/vendor/support.rs"]
mod support;
#[allow(dead_code)]
#[path = "../src/sys.rs"]
mod sys;
#[path = "../src/toolkit.rs"]
mod toolkit;

use std::process::Command;

use strex_driver::gpu::api::{Core, Graphs, Nodes, Paging, Queries};
use strex_driver::gpu::rtc::RtcCalls;
use strex_driver::{Declaration, Library, precompiled};
use strex_platform::{ErrorKind, Source};
use support::{assert_exported, check_abi, kernels, run, vendor, with_libraries};

const STUB_12: &str = "cuda-12/targets/x86_64-linux/lib/stubs";
const STUB_13: &str = "cuda-13/targets/x86_64-linux/lib/stubs";
const NVRTC_12: &str = "nvrtc-12/nvidia/cuda_nvrtc/lib";
const NVRTC_13: &str = "nvrtc-13/nvidia/cu13/lib";
const EMPTY_KERNEL: &str = "extern \"C\" __global__ void k() {}";

const TYPES: &str = "
    using Address = CUdeviceptr; using Pages = CUmemGenericAllocationHandle;
    using StreamHandle = CUstream; using EventHandle = CUevent; using ModuleHandle = CUmodule;
    using FunctionHandle = CUfunction; using Graph = CUgraph; using GraphHandle = CUgraphExec;
    using PageProperties = CUmemAllocationProp; using PageAccess = CUmemAccessDesc;
    using NodeHandle = CUgraphNode; using Program = nvrtcProgram;
    // The special streams are numbers cast to this type, which no constant expression may do.
    #define CUstream long";

const SHARED_CONSTANTS: &str = "
    INVALID_VALUE CUDA_ERROR_INVALID_VALUE
    OUT_OF_MEMORY CUDA_ERROR_OUT_OF_MEMORY
    DEINITIALIZED CUDA_ERROR_DEINITIALIZED
    NO_DEVICE CUDA_ERROR_NO_DEVICE
    INVALID_IMAGE CUDA_ERROR_INVALID_IMAGE
    NO_IMAGE_FOR_DEVICE CUDA_ERROR_NO_BINARY_FOR_GPU
    INVALID_CODE CUDA_ERROR_INVALID_PTX
    NOT_FOUND CUDA_ERROR_NOT_FOUND
    NOT_READY CUDA_ERROR_NOT_READY
    TOO_MANY_RESOURCES CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
    PEER_ALREADY_ENABLED CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
    NOT_SUPPORTED CUDA_ERROR_NOT_SUPPORTED
    CAPTURE_INVALIDATED CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    PINNED_PORTABLE CU_MEMHOSTALLOC_PORTABLE
    PINNED_MAPPED CU_MEMHOSTALLOC_DEVICEMAP
    STREAM_NON_BLOCKING CU_STREAM_NON_BLOCKING
    STREAM_LEGACY CU_STREAM_LEGACY
    STREAM_PER_THREAD CU_STREAM_PER_THREAD
    EVENT_BLOCKING CU_EVENT_BLOCKING_SYNC
    EVENT_UNTIMED CU_EVENT_DISABLE_TIMING
    CAPTURE_RELAXED CU_STREAM_CAPTURE_MODE_RELAXED
    CAPTURE_ACTIVE CU_STREAM_CAPTURE_STATUS_ACTIVE
    FRONTIER_REPLACE CU_STREAM_SET_CAPTURE_DEPENDENCIES
    PAGE_SIZE_RECOMMENDED CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
    PAGES_RESIDENT CU_MEM_ALLOCATION_TYPE_PINNED
    LOCATION_DEVICE CU_MEM_LOCATION_TYPE_DEVICE
    ACCESS_READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    KERNEL_MAX_THREADS CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
    KERNEL_SHARED_BYTES CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
    KERNEL_LOCAL_BYTES CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    KERNEL_REGISTERS CU_FUNC_ATTRIBUTE_NUM_REGS";

/// Everything that CUDA 12.0 has.
fn driver_calls() -> Vec<Declaration> {
    let (paging, graphs) = (Paging::declarations(&sys::PAGING), Graphs::declarations(&sys::GRAPHS));
    let (version, own) = (sys::Version::declarations(), sys::Own::declarations());
    let (nodes, queries) = (Nodes::declarations(&sys::NODES), Queries::declarations(&sys::QUERIES));
    [Core::declarations(&sys::CORE), paging, graphs, nodes, queries, version, own].concat()
}

fn compiler_calls() -> Vec<Declaration> {
    let (cubin, ptx) = (RtcCalls::declarations(&sys::CUBIN), RtcCalls::declarations(&sys::PTX));
    [cubin, ptx, sys::OwnRtc::declarations()].concat()
}

fn header(cuda: &str, nvrtc: &str) -> String {
    format!("#include {:?}\n#include {:?}\n{TYPES}\n", vendor(cuda), vendor(nvrtc))
}

fn header_13() -> String {
    header("nvrtc-13/nvidia/cu13/include/cuda.h", "nvrtc-13/nvidia/cu13/include/nvrtc.h")
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn every_symbol_is_in_cuda_12_and_13() {
    for (folder, files, calls) in [
        (STUB_12, sys::DRIVER_FILES, driver_calls()),
        (STUB_13, sys::DRIVER_FILES, [driver_calls(), sys::Reflection::declarations()].concat()),
        (NVRTC_12, sys::COMPILER_FILES, compiler_calls()),
        (NVRTC_13, sys::COMPILER_FILES, compiler_calls()),
    ] {
        // SAFETY: the libraries are NVIDIA's.
        assert_exported(&unsafe { Library::find_in(files, &vendor(folder)) }.unwrap(), &calls);
    }
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn every_signature_constant_and_layout_matches_the_headers() {
    let calls = [driver_calls(), sys::Reflection::declarations(), compiler_calls()].concat();
    let mut values = support::shared_constants(SHARED_CONSTANTS);
    values.extend(sys::CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value)));
    for (of, field, offset) in support::SHARED_OFFSETS {
        values.push((format!("offsetof({of}, {field})"), *offset as i64));
    }
    // The header renames calls to their newest versions, but a symbol means only itself.
    let mut header_12 = header(
        "nvrtc-12/nvidia/cuda_runtime/include/cuda.h",
        "nvrtc-12/nvidia/cuda_nvrtc/include/nvrtc.h",
    );
    header_12.extend(calls.iter().map(|call| format!("#undef {}\n", call.name)));
    check_abi(&header_12, &calls, &values).unwrap_or_else(|log| panic!("{log}"));
    // CUDA 13's driver still has these two, but its header declares only their successors.
    let superseded = [sys::NODES.capture_info, sys::NODES.set_frontier];
    let calls = Vec::from_iter(calls.into_iter().filter(|call| !superseded.contains(&call.name)));
    check_abi(&header_13(), &calls, &values).unwrap_or_else(|log| panic!("{log}"));
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn the_tables_for_profilers_match_the_header_of_nvtx() {
    let mut values = support::values(&[
        ("NVTX_VERSION", nvtx::VERSION.into()),
        ("NVTX_ETID_CALLBACKS", nvtx::CALLBACKS_TABLE.into()),
        ("NVTX_ETID_VERSIONINFO", nvtx::VERSION_TABLE.into()),
        ("NVTX_CBID_CORE_RangePushA", nvtx::PUSH as i64),
        ("NVTX_CBID_CORE_RangePop", nvtx::POP as i64),
        ("sizeof(NvtxExportTableCallbacks)", size_of::<nvtx::Callbacks>() as i64),
        ("sizeof(NvtxExportTableVersionInfo)", size_of::<nvtx::VersionInfo>() as i64),
    ]);
    let modules = ["CORE", "CUDA", "OPENCL", "CUDART", "CORE2", "SYNC"];
    for ((name, size), number) in modules.into_iter().zip(nvtx::MODULE_SIZES).zip(1..) {
        values.push((format!("NVTX_CB_MODULE_{name}"), number));
        values.push((format!("NVTX_CBID_{name}_SIZE"), size as i64));
    }
    let header = format!("#include {:?}", vendor("nvtx/nvidia/cu13/include/nvtx3/nvToolsExt.h"));
    support::check_declarations(&header, &[], &[], &values).unwrap_or_else(|log| panic!("{log}"));
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn the_header_check_notices_each_kind_of_mistake() {
    let wrong = [
        Declaration { name: "cuMemAlloc_v2", parameters: &["*mut Address", "c_uint"] },
        Declaration { name: "cuMemGetInfo_v2", parameters: &["*mut usize", "*mut c_int"] },
        Declaration { name: "cuEventRecord", parameters: &["StreamHandle", "EventHandle"] },
        Declaration { name: "cuInit", parameters: &[] },
    ];
    let log = check_abi(&header_13(), &wrong, &[("CU_STREAM_LEGACY".into(), 2)]).unwrap_err();
    let failed = |line: &&str| line.contains("error") && line.contains("static");
    assert_eq!(log.lines().filter(failed).count(), 5, "{log}");
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn the_toolkits_stub_is_no_driver() {
    with_libraries("the_toolkits_stub_is_no_driver", &[STUB_12, STUB_13], |_| {
        let error = strex_cuda::platform().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Absent, "{error}");
        assert!(error.to_string().contains("the toolkit's stub"), "{error}");
    });
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn every_kernel_compiles() {
    with_libraries("every_kernel_compiles", &[NVRTC_12, NVRTC_13], |_| {
        for (path, source) in kernels() {
            let image = strex_cuda::compile(&source, &[], "sm_90");
            let image = image.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            assert!(image.starts_with(b"\x7fELF"), "{}", path.display());
        }
    });
}

/// `ptxas` is the compiler inside a driver.
#[test]
#[ignore = "needs NVIDIA's software"]
fn nvrtc_13_gives_what_cuda_12_0_can_load() {
    with_libraries("nvrtc_13_gives_what_cuda_12_0_can_load", &[NVRTC_13], |scratch| {
        for (_, source) in kernels() {
            let image = compiler::compile_for_device(&Source::new(source), 90, (12, 0)).unwrap();
            std::fs::write(scratch.join("k.ptx"), image.strip_suffix(b"\0").unwrap()).unwrap();
            let mut ptxas = Command::new(vendor("ptxas-12/nvidia/cuda_nvcc/bin/ptxas"));
            run(ptxas.current_dir(scratch).args(["-arch=sm_90", "k.ptx"]));
        }
    });
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn options_choose_macros_and_the_target() {
    with_libraries("options_choose_macros_and_the_target", &[NVRTC_13], |_| {
        let source = "static_assert(N == 4 && __CUDA_ARCH_FEAT_SM90_ALL);";
        let compile = |options: &[&str]| {
            compiler::compile_for_device(&Source::new(source).with_options(options), 90, (13, 0))
        };
        assert!(compile(&["-DN=4", "-arch=sm_90a"]).unwrap().starts_with(b"\x7fELF"));
        assert_eq!(compile(&["-DN=4"]).unwrap_err().kind(), ErrorKind::Compile);
    });
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn a_refusal_names_its_cause() {
    with_libraries("a_refusal_names_its_cause", &[NVRTC_13], |_| {
        for (source, option, target, kind, cause) in [
            ("\u{feff}\r\n\r\nint x = y;", "", "sm_90", ErrorKind::Compile, "kernel.cu(3)"),
            (EMPTY_KERNEL, "--no-such", "sm_90", ErrorKind::Compile, "--no-such"),
            (EMPTY_KERNEL, "-dlto", "sm_90", ErrorKind::Compile, "no image"),
            (EMPTY_KERNEL, "-D\0", "sm_90", ErrorKind::InvalidArgument, "NUL"),
            (EMPTY_KERNEL, "", "sm_70", ErrorKind::Unsupported, "only for sm_75"),
            (EMPTY_KERNEL, "", "gfx942", ErrorKind::Unsupported, "gfx942"),
        ] {
            let error = strex_cuda::compile(source, &[option], target).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
        }
    });
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn a_precompiled_image_stands_in_for_the_compiler() {
    with_libraries("a_precompiled_image_stands_in_for_the_compiler", &[STUB_13], |scratch| {
        precompiled::store(scratch, EMPTY_KERNEL, &[], "compute_75", b"\n.version 9.0\n").unwrap();
        let compile =
            |device| compiler::compile_for_device(&Source::new(EMPTY_KERNEL), device, (12, 4));
        assert_eq!(compile(90).unwrap(), b"\n.version 8.4\n");
        let error = compile(70).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        let causes = ["STREX_PRECOMPILED_DIR", "sm_70", "libnvrtc.so.12", "nvidia-cuda-nvrtc"];
        assert!(causes.iter().all(|cause| error.to_string().contains(cause)), "{error}");
    });
}

#[test]
#[ignore = "needs NVIDIA's software"]
fn volta_on_a_cuda_13_driver_is_compiled_for_by_nvrtc_12() {
    let both = format!("{NVRTC_13}:{NVRTC_12}");
    with_libraries("volta_on_a_cuda_13_driver_is_compiled_for_by_nvrtc_12", &[&both], |_| {
        let source = "extern \"C\" __global__ void k() {}";
        for capability in [90, 70, 61] {
            let image =
                compiler::compile_for_device(&Source::new(source), capability, (13, 0)).unwrap();
            assert!(image.starts_with(b"\x7fELF"), "sm_{capability}");
        }
        compiler::compile(source, &[], "compute_70").unwrap();
    });
}
