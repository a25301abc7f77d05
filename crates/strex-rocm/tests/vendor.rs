//! The backend against AMD's declarations, runtime and compiler. `ci/vendor.sh` runs these.

#[allow(dead_code)]
#[path = "../../strex-driver/tests/vendor/support.rs"]
mod support;
#[allow(dead_code)]
#[path = "../src/sys.rs"]
mod sys;

use std::mem::offset_of;
use std::process::Command;

use strex_driver::gpu::api::{Core, Graphs, Nodes, Paging, Queries};
use strex_driver::gpu::rtc::RtcCalls;
use strex_driver::{Declaration, Library};
use strex_platform::ErrorKind;
use support::{assert_exported, check_abi, kernels, run, vendor, with_libraries};
use sys::Properties;

const HIP: &str = "hip-6/lib";
const EMPTY_KERNEL: &str = "extern \"C\" __global__ void k() {}";

const TYPES: &[(&str, &str)] = &[
    ("Address", "hipDeviceptr_t"),
    ("Pages", "hipMemGenericAllocationHandle_t"),
    ("StreamHandle", "hipStream_t"),
    ("EventHandle", "hipEvent_t"),
    ("ModuleHandle", "hipModule_t"),
    ("FunctionHandle", "hipFunction_t"),
    ("Graph", "hipGraph_t"),
    ("GraphHandle", "hipGraphExec_t"),
    ("NodeHandle", "hipGraphNode_t"),
    ("PageProperties", "hipMemAllocationProp"),
    ("PageAccess", "hipMemAccessDesc"),
    ("Properties", "hipDeviceProp_t"),
    ("Location", "hipMemLocation"),
    ("Program", "hiprtcProgram"),
];

/// AMD's bindings leave out the two special streams, which are casts in a macro.
const UNDECLARED: &str = "undeclared";

const SHARED_CONSTANTS: &str = "
    INVALID_VALUE hipErrorInvalidValue
    OUT_OF_MEMORY hipErrorOutOfMemory
    DEINITIALIZED hipErrorDeinitialized
    NO_DEVICE hipErrorNoDevice
    INVALID_IMAGE hipErrorInvalidImage
    NO_IMAGE_FOR_DEVICE hipErrorNoBinaryForGpu
    INVALID_CODE hipErrorInvalidKernelFile
    NOT_FOUND hipErrorNotFound
    NOT_READY hipErrorNotReady
    TOO_MANY_RESOURCES hipErrorLaunchOutOfResources
    PEER_ALREADY_ENABLED hipErrorPeerAccessAlreadyEnabled
    NOT_SUPPORTED hipErrorNotSupported
    CAPTURE_INVALIDATED hipErrorStreamCaptureInvalidated
    PINNED_PORTABLE hipHostMallocPortable
    PINNED_MAPPED hipHostMallocMapped
    STREAM_NON_BLOCKING hipStreamNonBlocking
    STREAM_LEGACY undeclared
    STREAM_PER_THREAD undeclared
    EVENT_BLOCKING hipEventBlockingSync
    EVENT_UNTIMED hipEventDisableTiming
    CAPTURE_RELAXED hipStreamCaptureModeRelaxed
    CAPTURE_ACTIVE hipStreamCaptureStatusActive
    FRONTIER_REPLACE hipStreamSetCaptureDependencies
    PAGE_SIZE_RECOMMENDED hipMemAllocationGranularityRecommended
    PAGES_RESIDENT hipMemAllocationTypePinned
    LOCATION_DEVICE hipMemLocationTypeDevice
    ACCESS_READ_WRITE hipMemAccessFlagsProtReadWrite
    KERNEL_MAX_THREADS HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
    KERNEL_SHARED_BYTES HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
    KERNEL_LOCAL_BYTES HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    KERNEL_REGISTERS HIP_FUNC_ATTRIBUTE_NUM_REGS";

const OFFSETS: &[(&str, &str, usize)] = &[
    ("Properties", "name", offset_of!(Properties, name)),
    ("Properties", "uuid.bytes", offset_of!(Properties, uuid)),
    ("Properties", "totalGlobalMem", offset_of!(Properties, totalGlobalMem)),
    ("Properties", "sharedMemPerBlock", offset_of!(Properties, sharedMemPerBlock)),
    ("Properties", "warpSize", offset_of!(Properties, warpSize)),
    ("Properties", "maxThreadsPerBlock", offset_of!(Properties, maxThreadsPerBlock)),
    ("Properties", "multiProcessorCount", offset_of!(Properties, multiProcessorCount)),
    ("Properties", "integrated", offset_of!(Properties, integrated)),
    ("Location", "type", offset_of!(sys::Location, kind)),
    ("Location", "id", offset_of!(sys::Location, id)),
    ("Properties", "gcnArchName", offset_of!(Properties, gcnArchName)),
];

fn driver_calls() -> Vec<Declaration> {
    let tables = [
        Core::declarations(&sys::CORE),
        Paging::declarations(&sys::PAGING),
        Graphs::declarations(&sys::GRAPHS),
        Nodes::declarations(&sys::NODES),
        Queries::declarations(&sys::QUERIES),
        sys::Rocm6::declarations(),
        sys::Own::declarations(),
        sys::MapCheck::declarations(),
    ];
    tables.concat()
}

#[test]
#[ignore = "needs AMD's software"]
fn every_symbol_is_in_rocm_6_3() {
    for (files, calls) in [
        (sys::DRIVER_FILES, driver_calls()),
        (sys::DRIVER_FILES, sys::Rocr::declarations()),
        (sys::COMPILER_FILES, RtcCalls::declarations(&sys::RTC)),
        (sys::COMGR_FILES, sys::Comgr::declarations()),
    ] {
        // SAFETY: the libraries are AMD's.
        assert_exported(&unsafe { Library::find_in(files, &vendor(HIP)) }.unwrap(), &calls);
    }
}

/// ROCm 6.0 is installed without its dependencies, so it can be read but not loaded.
#[test]
#[ignore = "needs AMD's software"]
fn every_symbol_is_in_rocm_6_0() {
    let files = ["libamdhip64.so.6", "libhiprtc.so.6"].map(|file| vendor("hip-6.0/lib").join(file));
    let listing = run(Command::new("nm").args(["--dynamic", "--defined-only"]).args(files));
    let words: Vec<_> = listing.split([' ', '@', '\n']).collect();
    for call in [driver_calls(), RtcCalls::declarations(&sys::RTC)].concat() {
        assert!(words.contains(&call.name), "{}", call.name);
    }
}

#[test]
#[ignore = "needs AMD's software"]
fn every_signature_constant_and_layout_matches_amds_declarations() {
    let calls = [driver_calls(), RtcCalls::declarations(&sys::RTC)].concat();
    let mut values = support::shared_constants(SHARED_CONSTANTS);
    values.retain(|(name, _)| name != UNDECLARED);
    values.extend(sys::CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value)));
    for (ours, field, offset) in support::SHARED_OFFSETS.iter().chain(OFFSETS) {
        let (_, theirs) = TYPES.iter().find(|(name, _)| name == ours).unwrap();
        values.push((format!("{theirs}.{field}"), *offset as i64));
    }

    let mut header = run(Command::new("python3")
        .env("PYTHONPATH", vendor("hip-bindings"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hip_header.py"))
        .args(calls.iter().map(|call| call.name))
        .args(TYPES.iter().map(|(_, theirs)| theirs))
        .args(values.iter().map(|(name, _)| name)));
    header.extend(TYPES.iter().map(|(ours, theirs)| format!("using {ours} = {theirs};\n")));
    header += &format!("#include {:?}", vendor("hip-6/include/amd_comgr/amd_comgr.h"));

    values.iter_mut().for_each(|(name, _)| *name = name.replace('.', "_"));
    values.push(("sizeof(Properties)".into(), size_of::<Properties>() as i64));
    let calls = [calls, sys::Comgr::declarations()].concat();
    check_abi(&header, &calls, &values).unwrap_or_else(|log| panic!("{log}"));
}

#[test]
#[ignore = "needs AMD's software"]
fn hip_reports_no_device_cleanly() {
    with_libraries("hip_reports_no_device_cleanly", &[HIP], |_| {
        let error = strex_rocm::platform().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Absent, "{error}");
        assert!(error.to_string().contains("hipErrorNoDevice"), "{error}");
    });
}

#[test]
#[ignore = "needs AMD's software"]
fn every_kernel_compiles() {
    with_libraries("every_kernel_compiles", &[HIP], |_| {
        for (path, source) in kernels() {
            for target in ["gfx90a", "gfx942", "gfx1100", "gfx1201"] {
                let image = strex_rocm::compile(&source, &[], target);
                let image = image.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                let id = format!("amdgcn-amd-amdhsa--{target}");
                let names_target = image.windows(id.len()).any(|bytes| bytes == id.as_bytes());
                assert!(image.starts_with(b"\x7fELF") && names_target, "{}", path.display());
            }
        }
    });
}

#[test]
#[ignore = "needs AMD's software"]
fn the_preludes_wave_width_is_the_compilers() {
    with_libraries("the_preludes_wave_width_is_the_compilers", &[HIP], |_| {
        let source = "static_assert(STREX_WAVE_WIDTH == N && __AMDGCN_WAVEFRONT_SIZE == N);";
        for (target, options) in [
            ("gfx90a:sramecc+:xnack-", &["-DN=64"][..]),
            ("GFX1100:xnack+", &["-DN=32", "--offload-arch=gfx9999"]),
            ("gfx1100", &["-DN=64", "-mwavefrontsize64"]),
        ] {
            strex_rocm::compile(&format!("{source}{EMPTY_KERNEL}"), options, target).unwrap();
        }
    });
}

#[test]
#[ignore = "needs AMD's software"]
fn a_refusal_names_its_cause_and_never_crashes() {
    with_libraries("a_refusal_names_its_cause_and_never_crashes", &[HIP], |_| {
        let refusal = |source, option, target| {
            format!("{:?}", strex_rocm::compile(source, &[option], target).unwrap_err())
        };
        for (message, start, cause) in [
            (refusal("\u{feff}\r\n\r\nint x = y;", "", "gfx942"), "Compile", "kernel.cu:3:"),
            (refusal(EMPTY_KERNEL, "--no-such", "gfx942"), "Compile", "--no-such"),
            (refusal(EMPTY_KERNEL, "", "gfx950"), "Unsupported", "gfx942"),
            (refusal(EMPTY_KERNEL, "", "gfx9999"), "Unsupported", "gfx9999"),
            (refusal(EMPTY_KERNEL, "", "gfx11-generic"), "Unsupported", "gfx11-generic"),
            (refusal(EMPTY_KERNEL, "-mllvm=-no-such", "gfx942"), "InvalidArgument", "-mllvm"),
            (refusal(EMPTY_KERNEL, "", "sm_90"), "InvalidArgument", "sm_90"),
        ] {
            assert!(message.starts_with(start) && message.contains(cause), "{message}");
        }
    });
}
