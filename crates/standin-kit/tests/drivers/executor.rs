//! Paths in the GPU executors that the safe API does not reach while the driver is well.

use std::sync::Arc;

use strex_platform::{
    Argument, Direction, ErrorKind, EventKind, Executor, Grid, Priority, Transfer,
};

use crate::Case;

for_each_vendor! {
    a_pitched_copy_is_one_call,
    a_pitched_copy_that_the_driver_refuses_goes_row_by_row,
    a_mapping_that_fails_half_way_leaves_nothing_behind,
    a_fine_granularity_still_gives_aligned_pages_of_two_mebibytes,
    an_event_is_usable_after_its_stream_is_destroyed,
    a_kernel_may_use_all_of_a_blocks_shared_memory,
}

fn open(case: &Case) -> Arc<dyn Executor> {
    strex::registry().executor(case.vendor.name(), 0).unwrap()
}

/// Copies rows up, within the device and down, and gives the number of two-dimensional calls.
fn copy_rows(case: &mut Case) -> usize {
    case.logged();
    case.child(|| {
        let device = open(case);
        let stream = device.create_stream(Priority::High).unwrap();
        let (memory, pinned) = (device.allocate(256).unwrap(), device.allocate_pinned(64).unwrap());
        let host = pinned.as_ptr() as u64;
        // SAFETY: every row is in bounds, and the host touches its memory only while the stream is idle.
        unsafe {
            pinned.cast().write(*b"ab.cd.ef------------");
            for transfer in [
                Transfer::new(Direction::HostToDevice, memory, host, 2).pitched(3, 5, 3),
                Transfer::new(Direction::DeviceToDevice, memory + 100, memory, 2).pitched(3, 2, 5),
                Transfer::new(Direction::DeviceToHost, host + 9, memory + 100, 2).pitched(3, 4, 2),
            ] {
                device.copy(stream, &transfer).unwrap();
            }
            device.synchronize_stream(stream).unwrap();
            assert_eq!(pinned.cast::<[u8; 20]>().read(), *b"ab.cd.ef-ab--cd--ef-");
        }
    })
    .is_clean();
    case.calls().iter().filter(|call| call.contains("Memcpy2D") && call.ends_with("-> 0")).count()
}

fn a_pitched_copy_is_one_call(mut case: Case) {
    assert_eq!(copy_rows(&mut case), 3);
}

fn a_pitched_copy_that_the_driver_refuses_goes_row_by_row(mut case: Case) {
    assert_eq!(copy_rows(case.env("STANDIN_FAIL", "cuMemcpy2DAsync_v2=1,hipMemcpy2DAsync=1")), 0);
}

fn a_mapping_that_fails_half_way_leaves_nothing_behind(mut case: Case) {
    case.env("STANDIN_FAIL", "cuMemSetAccess=2,hipMemSetAccess=2");
    case.child(|| {
        let device = open(&case);
        let (pages, before) = (device.virtual_memory().unwrap(), device.memory_info().unwrap());
        let (address, bytes) = (pages.reserve(pages.page_size()).unwrap(), pages.page_size());
        // SAFETY: the range is reserved, and stays unmapped.
        unsafe {
            assert_eq!(pages.map(address, bytes).unwrap_err().kind(), ErrorKind::OutOfMemory);
            assert_eq!(device.memory_info().unwrap(), before);
            pages.unreserve(address, bytes).unwrap();
        }
    })
    .is_clean();
}

fn a_fine_granularity_still_gives_aligned_pages_of_two_mebibytes(mut case: Case) {
    const PAGE: u64 = 2 << 20;
    case.env("STANDIN_DEVICES", "h100(page=4KiB), mi300x(page=4KiB)");
    case.child(|| {
        let device = open(&case);
        let pages = device.virtual_memory().unwrap();
        assert_eq!(pages.page_size(), PAGE);
        for address in [(); 8].map(|()| pages.reserve(PAGE).unwrap()) {
            assert_eq!(address % PAGE, 0);
            // SAFETY: the page is reserved, and no work uses it.
            unsafe {
                pages.map(address, PAGE).unwrap();
                pages.unmap(address, PAGE).unwrap();
                pages.unreserve(address, PAGE).unwrap();
            }
        }
    })
    .is_clean();
}

fn an_event_is_usable_after_its_stream_is_destroyed(mut case: Case) {
    case.logged();
    case.child(|| {
        let device = open(&case);
        let stream = device.create_stream(Priority::Low).unwrap();
        let event = device.create_event(EventKind::Order).unwrap();
        // SAFETY: no handle is used after it is destroyed.
        unsafe {
            device.record_event(event, stream).unwrap();
            device.destroy_stream(stream).unwrap();
            device.synchronize_event(event).unwrap();
            device.destroy_event(event).unwrap();
        }
    })
    .is_clean();
    let calls = case.calls();
    let position = |name| calls.iter().position(|call| call.contains(name)).unwrap();
    assert_eq!(position("StreamDestroy") > position("EventDestroy"), case.pick(false, true));
}

fn a_kernel_may_use_all_of_a_blocks_shared_memory(case: Case) {
    const SOURCE: &str = r#"extern "C" __global__ void last(char value, unsigned bytes) {
        extern __shared__ char shared[];
        shared[bytes - 1] = value;
    }"#;
    case.child(|| {
        let platform = strex::registry().platform(case.vendor.name()).unwrap();
        let (device, most) = (open(&case), platform.describe(0).unwrap().max_shared_bytes);
        assert!(most > 48 << 10);
        let image = device.compiler().unwrap().compile(SOURCE, &[]).unwrap();
        let stream = device.create_stream(Priority::Normal).unwrap();
        // SAFETY: the image is the compiler's, and the arguments match the kernel.
        unsafe {
            let kernel = device.function(device.load_module(&image).unwrap(), "last").unwrap();
            assert_eq!(kernel.parameter_sizes, case.pick(Some(vec![1, 4]), None));
            let launch = |bytes: u32| {
                let grid = Grid::new([1; 3], [1; 3]).with_shared_bytes(bytes);
                let arguments = [Argument::of(&7u8), Argument::of(&bytes)];
                device.launch(stream, kernel.handle, &grid, &arguments)
            };
            launch(most).unwrap();
            assert_eq!(launch(most + 1).unwrap_err().kind(), ErrorKind::InvalidArgument);
            device.synchronize_stream(stream).unwrap();
        }
    })
    .is_clean();
}
