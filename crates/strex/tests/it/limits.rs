//! A process that runs out of address space or mappings gets errors, and keeps its devices.

use std::fs;
use std::process::Command;

use strex::{Device, Error, ErrorKind, Grid, Options, Result};

const MIB: usize = 1 << 20;
const CASE: &str = "STREX_TEST_CASE";
const COUNT: &str =
    r#"extern "C" __global__ void count(int* n) { __syncthreads(); atomicAdd(n, 1); }"#;

/// Runs `body` in a process of its own for each case, since limits belong to the whole process.
fn in_children(cases: usize, body: impl FnOnce(usize) -> Result<()>) {
    if let Ok(case) = std::env::var(CASE) {
        return body(case.parse().unwrap()).unwrap();
    }
    for case in 0..cases {
        let output = Command::new(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact", "--test-threads=2"])
            .env(CASE, case.to_string())
            .output()
            .unwrap();
        let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
        assert!(output.status.success() && passed, "case {case}: {output:?}");
    }
}

/// Lowers `ulimit -v` to that many bytes more than the process has now.
fn leave_address_space(bytes: usize) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: usize = size.split_whitespace().next().unwrap().parse().unwrap();
    let most = (kib * 1024 + bytes) as libc::rlim_t;
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

fn most_mappings() -> usize {
    fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

/// Uses up all but about `count` of the process's mappings.
fn leave_mappings(count: usize) {
    let used = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    // Neighbours whose protections differ are separate mappings.
    let protections = [libc::PROT_READ, libc::PROT_NONE].into_iter().cycle();
    for access in protections.take(most_mappings() - used - count) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the mapping is new, and nothing uses it.
        unsafe { libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0) };
    }
}

/// The CPU and, in a build that has it, the simulator.
const BACKENDS: usize = if cfg!(feature = "sim") { 2 } else { 1 };

fn open(case: usize) -> Result<Device> {
    let platforms = [
        strex::host::new_platform,
        #[cfg(feature = "sim")]
        || strex::sim::Sim::builder().build().platform(),
    ];
    Device::open_with(platforms[case % BACKENDS](), 0, Options::new())
}

/// Keeps what `take` gives until it fails. The process must then still be able to allocate.
fn refusal<T>(mut take: impl FnMut() -> Result<T>) -> Error {
    let mut taken = Vec::with_capacity(2000);
    let error = (0..2000).find_map(|_| take().map(|one| taken.push(one)).err());
    assert!(Vec::<u8>::new().try_reserve(MIB).is_ok(), "strex took the last of the process");
    error.expect("the limit was never reached")
}

fn still_works(device: &Device) -> Result<()> {
    let stream = device.stream();
    assert_eq!(stream.download(&stream.upload(&[1u8, 2])?)?, [1, 2]);
    Ok(())
}

fn streams_until_refused(device: &Device) -> Result<()> {
    let error = refusal(|| {
        let stream = device.new_stream()?;
        // A stream's first callback starts a thread on every backend.
        stream.then(|_| ())?;
        stream.synchronize().map(|()| stream)
    });
    assert!(error.to_string().contains("cannot start the thread"), "{error}");
    still_works(device)
}

#[test]
fn a_stream_with_no_mappings_for_its_threads_is_an_error() {
    if most_mappings() > 1 << 20 {
        strex_test::skip!("vm.max_map_count is too high to reach");
    }
    // A thread takes four mappings, and any of them may be the one too many.
    in_children(4 * BACKENDS, |case| {
        let device = open(case)?;
        still_works(&device)?;
        leave_mappings(200 + case / BACKENDS);
        streams_until_refused(&device)
    });
}

#[test]
fn a_stream_with_no_address_space_for_its_threads_is_an_error() {
    in_children(BACKENDS, |case| {
        let device = open(case)?;
        still_works(&device)?;
        leave_address_space(40 * MIB);
        streams_until_refused(&device)
    });
}

#[test]
fn memory_beyond_the_address_space_is_an_error() {
    in_children(2 * BACKENDS, |case| {
        leave_address_space(60 * MIB);
        let device = open(case)?;
        still_works(&device)?;
        let error = match case / BACKENDS {
            0 => refusal(|| device.stream().alloc::<u8>(MIB / 4)),
            _ => refusal(|| device.alloc_pinned::<u8>(MIB / 4)),
        };
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        still_works(&device)
    });
}

#[test]
fn a_module_with_no_mappings_for_its_code_is_an_error() {
    if most_mappings() > 1 << 20 {
        strex_test::skip!("vm.max_map_count is too high to reach");
    }
    in_children(1, |_| {
        let image = strex::host::program::compile(COUNT, &[], 32)?;
        leave_mappings(100);
        // SAFETY: the image is the compiler's.
        let error = refusal(|| unsafe { strex::host::program::Program::load(&image) });
        assert!(error.to_string().contains("vm.max_map_count"), "{error}");
        Ok(())
    });
}

#[test]
fn a_launch_with_no_room_for_its_stacks_is_refused_and_a_smaller_one_runs() {
    in_children(BACKENDS, |case| {
        let device = open(case)?;
        let (stream, count) = (device.stream(), device.compile(COUNT)?.kernel("count")?);
        let mut n = stream.upload(&[0i32])?;
        // There is room for one thread to run blocks of 128, but not for a second to help it.
        leave_address_space(56 * MIB);
        let mut launch = |threads| {
            // SAFETY: the kernel writes one `int`.
            unsafe { stream.launch(&count, Grid::new([2000, 1, 1], [threads, 1, 1]), (&mut n,)) }
        };
        assert_eq!(launch(1024).unwrap_err().kind(), ErrorKind::OutOfMemory);
        launch(128)?;
        assert_eq!(stream.download(&n)?, [2000 * 128]);
        Ok(())
    });
}

#[cfg(feature = "sim")]
#[test]
fn the_simulator_gives_up_freed_addresses_when_it_is_short_of_them() {
    in_children(1, |_| {
        let device = strex::sim::Sim::builder().build().platform().open(0)?;
        leave_address_space(100 * MIB);
        let bytes = 60 * MIB as u64;
        // SAFETY: the allocation is whole and idle.
        (0..5).try_for_each(|_| unsafe { device.free(device.allocate(bytes)?, bytes) })
    });
}

#[cfg(feature = "tensor-proto")]
#[test]
fn a_host_tensor_or_message_too_large_to_copy_is_an_error() {
    in_children(1, |_| {
        let tensor = strex::exec::Tensor::on_host(&[100 * MIB], &vec![0u8; 100 * MIB])?;
        leave_address_space(20 * MIB);
        assert_eq!(tensor.to_vec::<u8>().unwrap_err().kind(), ErrorKind::OutOfMemory);
        let error = strex::exec::TensorProto::parse(tensor.host_bytes()?).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        Ok(())
    });
}
