//! Calls that no vendor has, through which a test steers the driver. `amd` is 0 for CUDA, 1 for HIP.

use std::ffi::c_int;

use super::{Out, Text};
use crate::status::Result;
use crate::{Vendor, gate, model};

fn driver(amd: c_int) -> Result<std::sync::MutexGuard<'static, model::Driver>> {
    model::lock(if amd == 0 { Vendor::Nvidia } else { Vendor::Amd })
}

exports! {
    None;

    fn standinFail(call: Text, status: c_int) {
        gate::fail(call.get()?, status);
        Ok(())
    }
    fn standinHold(amd: c_int, stream: usize) {
        let mut driver = driver(amd)?;
        let (_, stream) = driver.resolve(stream)?;
        driver.sim().hold(stream);
        Ok(())
    }
    fn standinRelease(amd: c_int, stream: usize) {
        let mut driver = driver(amd)?;
        let (_, stream) = driver.resolve(stream)?;
        driver.sim().release(stream);
        Ok(())
    }
    fn standinDeviceBytes(amd: c_int, now: Out<u64>, peak: Out<u64>) {
        let resources = driver(amd)?.sim().resources();
        now.offer(resources.device_bytes).and(peak.offer(resources.peak_device_bytes))
    }
}
