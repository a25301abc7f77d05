//! What the sanitizer knows of buffers: views, declarations, labels, and which bytes are written.

use strex::sim::{Sim, ViolationKind};
use strex::{
    Buffer, Check, Checks, Device, Indirect, KernelArguments, Options, Result, Rows, View,
};

use crate::{assert_finding, both, host, threads};

const SOURCE: &str = r#"
    __global__ void sum(const int* x, int* total) { atomicAdd(total, x[threadIdx.x]); }
    __global__ void count(int* y) { y[threadIdx.x] = threadIdx.x; }
    __global__ void follow(int* const* table) { *table[0] = 5; }
    __global__ void shift(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }
    __global__ void divide(int* y) { *y /= y[1]; }"#;

fn run(device: &Device, name: &str, count: u32, arguments: impl KernelArguments) -> Result<()> {
    let kernel = device.compile(SOURCE)?.kernel(name)?;
    // SAFETY: the kernel is correct, or the sanitizer stops it.
    unsafe { device.stream().launch(&kernel, threads(count), arguments) }?;
    if device.stream().is_capturing() { Ok(()) } else { device.synchronize() }
}

fn sum<'a>(device: &Device, x: impl Into<View<'a, i32>>) -> Result<i32> {
    let (x, mut total) = (x.into(), device.stream().zeros::<i32>(1)?);
    run(device, "sum", x.len() as u32, (x, &mut total))?;
    Ok(device.stream().download(&total)?[0])
}

#[test]
fn a_view_is_as_large_as_it_says() {
    for device in both() {
        let mut y = device.stream().zeros::<i32>(64).unwrap();
        run(&device, "count", 10, (y.view_mut(20..30).unwrap(),)).unwrap();
        let error = run(&device, "count", 11, (y.view_mut(20..30).unwrap(),)).unwrap_err();
        assert_finding(
            &error,
            Check::Bounds,
            "at offset 40 of argument 1 (`y`), which has 40 bytes",
        );
    }
}

#[test]
fn a_bad_write_is_not_carried_out() {
    let mut memory = [-1; 8];
    let device = host(true);
    // SAFETY: the CPU's device memory is the process's, and the array outlives the work.
    let y = unsafe { device.stream().adopt_buffer::<i32>(memory.as_mut_ptr() as u64, 4) };
    let error = run(&device, "count", 8, (&mut y.unwrap(),)).unwrap_err();
    assert_finding(&error, Check::Bounds, "thread (4, 0, 0)");
    assert_eq!(memory, [0, 1, 2, 3, -1, -1, -1, -1]);
}

#[test]
fn overlapping_views_race() {
    for device in both() {
        let y = device.stream().zeros::<i32>(9).unwrap();
        run(&device, "shift", 8, (&y, y.shared_mut())).unwrap();
        let error = run(&device, "shift", 8, (y.view(1..).unwrap(), y.shared_mut())).unwrap_err();
        assert_finding(&error, Check::Races, "thread (1, 0, 0) of block (0, 0, 0) writes");
    }
}

fn behind_a_table(device: &Device) -> (Buffer<i32>, Buffer<u64>) {
    let target = device.with_label("hidden", || device.stream().alloc::<i32>(1)).unwrap();
    let table = device.stream().upload(&[target.address()]).unwrap();
    (target, table)
}

#[test]
fn a_buffer_behind_a_pointer_must_be_declared_as_it_is_used() {
    for device in both() {
        let (mut target, table) = behind_a_table(&device);
        run(&device, "follow", 1, (&table, Indirect(&mut target))).unwrap();
        assert_eq!(sum(&device, &target).unwrap(), 5);
        let error = run(&device, "follow", 1, (&table,)).unwrap_err();
        let text = "offset 0 of a buffer labelled \"hidden\", which the launch does not declare";
        assert_finding(&error, Check::Declarations, text);
    }
    let device = host(true);
    let (target, table) = behind_a_table(&device);
    let error = run(&device, "follow", 1, (&table, Indirect(&target))).unwrap_err();
    assert_finding(&error, Check::Declarations, "an `Indirect` buffer labelled \"hidden\"");
}

#[test]
fn with_declarations_off_an_undeclared_buffer_is_still_followed() {
    let device = host(Checks::all().without(Check::Declarations));
    let (target, table) = behind_a_table(&device);
    run(&device, "follow", 1, (&table,)).unwrap();
    assert_eq!(sum(&device, &target).unwrap(), 5);
}

#[test]
fn a_dropped_buffer_is_out_of_bounds() {
    for device in both() {
        let (target, table) = behind_a_table(&device);
        drop(target);
        let error = run(&device, "follow", 1, (&table,)).unwrap_err();
        assert_finding(&error, Check::Bounds, "in no live buffer");
    }
}

#[test]
fn a_reused_block_is_unwritten_again() {
    for device in both() {
        let old = device.stream().upload(&[1; 64]).unwrap().address();
        let new = device.stream().alloc::<i32>(64).unwrap();
        assert_eq!(new.address(), old);
        assert_finding(&sum(&device, &new).unwrap_err(), Check::Uninitialised, "at offset 0");
    }
}

#[test]
fn copies_and_fills_carry_the_state_of_each_byte() -> Result<()> {
    for device in both() {
        let stream = device.stream();
        let (mut half, mut copy) = (stream.alloc::<i32>(8)?, stream.zeros::<i32>(8)?);
        stream.fill(half.view_mut(..2)?, 3)?;
        stream.upload_into(half.view_mut(2..4)?, &[4, 5])?;
        stream.copy(&mut copy, &half)?;
        stream.download(&copy)?;
        assert_eq!(sum(&device, copy.view(..4)?)?, 15);
        assert_finding(&sum(&device, &copy).unwrap_err(), Check::Uninitialised, "at offset 16");
    }
    Ok(())
}

#[test]
fn a_pitched_copy_writes_only_its_rows() -> Result<()> {
    let device = host(true);
    let (stream, mut wide) = (device.stream(), device.stream().alloc::<i32>(8)?);
    stream.copy_rows(&mut wide, &stream.upload(&[1; 4])?, Rows::new(2, 2).destination_pitch(4))?;
    assert_eq!(sum(&device, wide.view(4..6)?)?, 2);
    assert_finding(&sum(&device, &wide).unwrap_err(), Check::Uninitialised, "at offset 8");
    Ok(())
}

#[test]
fn work_that_is_not_checked_writes_what_it_declares() -> Result<()> {
    for device in both() {
        let (stream, mut y) = (device.stream(), device.stream().alloc::<i32>(4)?);
        // SAFETY: it is given one element.
        let seven = device.rust_kernel("seven", |_, (y,): (*mut i32,)| unsafe { *y = 7 })?;
        // SAFETY: as above.
        unsafe { stream.launch(&seven, threads(1), (y.view_mut(..1)?,)) }?;
        assert_eq!(sum(&device, y.view(..1)?)?, 7);
        stream.raw(y.view_mut(1..2)?, |_, _| ())?;
        stream.record_use(y.view(2..3)?)?;
        assert_finding(&sum(&device, &y).unwrap_err(), Check::Uninitialised, "at offset 12");
    }
    Ok(())
}

#[test]
fn a_replay_is_checked_and_its_temporaries_start_unwritten() -> Result<()> {
    for device in both() {
        let (stream, mut total) = (device.stream(), device.stream().zeros::<i32>(1)?);
        let mut capture = |written| {
            stream.capture(|| {
                drop(stream.zeros::<i32>(4)?);
                let mut temporary = stream.alloc::<i32>(4)?;
                run(&device, "count", written, (&mut temporary,))?;
                run(&device, "sum", 4, (&temporary, &mut total))
            })
        };
        let ((whole, ()), (partial, ())) = (capture(4)?, capture(3)?);
        stream.replay(&whole)?;
        assert_eq!(stream.download(&total)?, [6]);
        let error = stream.replay(&partial).and_then(|()| stream.synchronize()).unwrap_err();
        assert_finding(&error, Check::Uninitialised, "at offset 12");
    }
    Ok(())
}

#[test]
fn a_buffer_as_large_as_the_limit_still_fits() {
    let options = Options::new().sanitize(true).memory_cap(8 << 20);
    let device = Device::open_with(Sim::builder().build().platform(), 0, options).unwrap();
    device.stream().alloc::<u8>(8 << 20).unwrap();
}

#[test]
fn a_division_by_zero_is_a_fault_and_the_process_survives() {
    let device = host(true);
    let error = run(&device, "divide", 1, (&mut device.stream().zeros::<i32>(2).unwrap(),));
    assert!(error.unwrap_err().to_string().ends_with("divided by zero at line 6"));
}

#[test]
fn the_simulator_names_the_label_in_a_race_between_streams() -> Result<()> {
    let sim = Sim::builder().build();
    let device = Device::open_with(sim.platform(), 0, Options::new())?;
    let mut weights = device.with_label("weights", || device.stream().zeros::<i32>(4))?;
    sim.drop_wait(0);
    device.new_stream()?.fill(&mut weights, 1)?;
    let race = sim.violations().remove(0);
    assert_eq!(race.kind(), ViolationKind::Race);
    assert!(race.to_string().contains("of the buffer labelled \"weights\""), "{race}");
    Ok(())
}

#[test]
fn a_captured_kernel_may_use_what_a_growable_buffer_has_at_each_replay() {
    for device in both() {
        let stream = device.stream();
        let mut y = stream.alloc_growable::<i32>(1, 1 << 20).unwrap();
        let (graph, ()) = stream.capture(|| run(&device, "count", 8, (&mut y,))).unwrap();
        stream.resize(&mut y, 8).unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(sum(&device, &y).unwrap(), 28);
        stream.replay(&graph).unwrap();
        stream.resize(&mut y, 7).unwrap();
        device.synchronize().unwrap();
        let error = stream.replay(&graph).and_then(|()| device.synchronize()).unwrap_err();
        assert_finding(
            &error,
            Check::Bounds,
            "at offset 28 of argument 1 (`y`), which has 28 bytes",
        );
    }
}

#[test]
fn what_a_buffer_gains_by_growing_again_is_unwritten() {
    for device in both() {
        let stream = device.stream();
        let mut x = stream.alloc_growable::<i32>(4, 8).unwrap();
        stream.fill(&mut x, 1).unwrap();
        [3, 4].into_iter().for_each(|len| stream.resize(&mut x, len).unwrap());
        assert_eq!(sum(&device, x.view(..3).unwrap()).unwrap(), 3);
        assert_finding(&sum(&device, &x).unwrap_err(), Check::Uninitialised, "offset 12");
    }
}

#[test]
fn a_temporary_is_unwritten_although_an_earlier_one_wrote_its_memory() {
    for device in both() {
        let (stream, pool) = (device.stream(), strex::GraphPool::new(&device));
        let mut total = stream.zeros::<i32>(1).unwrap();
        let (graph, ()) = stream
            .capture_in(&pool, || {
                run(&device, "sum", 4, (&stream.zeros::<i32>(4)?, &mut total))?;
                run(&device, "sum", 2, (&stream.alloc::<i32>(2)?, &mut total))
            })
            .unwrap();
        let error = stream.replay(&graph).and_then(|()| device.synchronize()).unwrap_err();
        assert_finding(&error, Check::Uninitialised, "offset 0 of argument 1");
    }
}
