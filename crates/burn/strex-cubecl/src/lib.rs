#![doc = include_str!("../README.md")]

mod dialect;
mod errors;
mod graphs;
mod kernels;
mod memory;
mod profiles;
mod properties;
mod report;
mod server;
mod storage;
mod work;

use cubecl_common::device::DeviceId;
use cubecl_core::ir::TargetProperties;
use cubecl_core::zspace::{Shape, Strides};
/// Names a device by its index among those that strex finds.
///
/// On every backend this is CubeCL's type for a CUDA device, so that this runtime can replace
/// CubeCL's CUDA runtime.
pub use cubecl_server::device::CudaDevice as StrexDevice;
use cubecl_server::runtime::Runtime;
pub use server::StrexServer;
pub use storage::{Resource, Storage};

/// CubeCL's runtime for the devices that [`strex::open`] gives.
#[derive(Clone, Debug)]
pub struct StrexRuntime;

impl Runtime for StrexRuntime {
    type Server = StrexServer;
    type Device = StrexDevice;

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        memory::is_packed(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        properties::of_target()
    }

    /// False if strex finds only the CPU. CubeCL then takes its default device from another
    /// runtime, if the program has one.
    fn is_available() -> bool {
        strex::runtime()
            .is_ok_and(|runtime| runtime.devices().iter().any(|it| it.platform_name() != "host"))
    }

    /// If strex cannot start, this still lists one device, whose every use gives the cause.
    fn enumerate_devices(_: u16) -> Vec<DeviceId> {
        let count = strex::runtime().map_or(1, |runtime| runtime.devices().len());
        (0..count as u16).map(|index| DeviceId::new(0, index)).collect()
    }
}
