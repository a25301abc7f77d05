//! A module's `__constant__` and `__device__` variables.

use strex::{ErrorKind, Kernel, Stream};

use super::rig::{Check, Checked, Rig, Slow, ensure, invalid, optional, refused, same};

pub(super) const CHECKS: &[Check] = &[
    ("kernel/variables", read_and_write),
    ("kernel/variables-in-order", ordered_against_kernels),
    ("kernel/variables-in-graphs", in_graphs),
];

/// Queues adding the elements of `table` to `totals::sum`, slowly.
fn add_table(stream: &Stream, kernel: &Kernel) -> strex::Result<()> {
    // SAFETY: the arguments match, and each check orders its launches of the kernel.
    unsafe { stream.launch(kernel, Slow::GRID, (Slow::ROUNDS, 0u32)) }
}

fn read_and_write(rig: &Rig) -> Checked {
    let (stream, module) = (&rig.stream, rig.module_on(&rig.device)?);
    let table = optional(module.variable::<u32>("table"))?;
    same("the initial value", &stream.read_variable(&table)?, &[1, 2, 3, 4])?;
    stream.write_variable(&table, &[7, 8])?;
    invalid("writing past the end", stream.write_variable(&table, &[0; 5]))?;
    invalid("an element that does not fit", module.variable::<[u32; 3]>("table"))?;
    for name in ["no_such_variable", "sum", "saxpy"] {
        let error = refused(name, module.variable::<u8>(name), ErrorKind::NotFound)?;
        ensure(error.to_string().contains(name), format_args!("no name in {error:?}"))?;
    }
    // The variable has to keep its module.
    drop(module);
    same("the written value", &stream.read_variable(&table)?, &[7, 8, 3, 4])?;
    let copy = rig.module_on(&rig.device)?.variable::<u32>("table")?;
    same("another load's value", &stream.read_variable(&copy)?, &[1, 2, 3, 4])
}

fn ordered_against_kernels(rig: &Rig) -> Checked {
    let (first, second) = (&rig.stream, &rig.device.new_stream()?);
    let module = rig.module_on(&rig.device)?;
    let kernel = module.kernel("add_table")?;
    add_table(first, &kernel)?;
    let table = optional(module.variable::<u32>("table"))?;
    let sum = module.variable::<u32>("totals::sum")?;
    second.write_variable(&table, &[100; 4])?;
    add_table(first, &kernel)?;
    same(
        "the sum of a launch before the lookup and one after",
        &second.read_variable(&sum)?,
        &[410],
    )?;

    // Here it is the write that is held up.
    rig.slow()?.bump(second, &second.zeros(1)?)?;
    second.write_variable(&table, &[1000; 4])?;
    add_table(first, &kernel)?;
    same("the sum after a late write", &first.read_variable(&sum)?, &[4410])
}

fn in_graphs(rig: &Rig) -> Checked {
    let (first, second) = (&rig.stream, &rig.device.new_stream()?);
    let module = rig.module_on(&rig.device)?;
    let kernel = module.kernel("add_table")?;
    let (add, ()) = optional(first.capture(|| add_table(first, &kernel)))?;
    let table = optional(module.variable::<u32>("table"))?;
    let sum = module.variable::<u32>("totals::sum")?;
    let (write, ()) = second.capture(|| second.write_variable(&table, &[100; 4]))?;
    first.replay(&add)?;
    second.replay(&write)?;
    first.replay(&add)?;
    same("the sum of replays around a write", &second.read_variable(&sum)?, &[410])?;
    // The graph has to keep the module that it writes to.
    drop((module, kernel, add, table, sum));
    rig.device.synchronize()?;
    Ok(second.replay(&write)?)
}
