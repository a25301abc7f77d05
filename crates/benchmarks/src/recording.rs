//! What recording a trace adds to allocating and dropping a buffer.

use anyhow::Result;
use strex::Options;

use crate::host::open;
use crate::table::{Table, Target};
use crate::timing::Budget;
use crate::workload::Workload;

pub(crate) fn run(budget: Budget) -> Result<()> {
    Table::new("Host backend: recording").print(|table| {
        let (folder, workload) = (tempfile::tempdir()?, Workload::one_block());
        let on = open(Options::new().record(folder.path().join("trace")))?.stream();
        let off = open(Options::new())?.stream();
        let times = budget.race(workload.pairs(), &mut [workload.on(&on), workload.on(&off)])?;
        let measure = format!("Allocate and drop {}, recording on", workload.name);
        table.compare(&measure, times[0], ("recording off", times[1]), Target::None);
        Ok(())
    })
}
