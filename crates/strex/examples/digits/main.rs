//! Trains a 64-64-10 network on handwritten digits, on whatever device this machine has.
//!
//! One stream uploads batches while another computes. Nothing here synchronises them: strex orders
//! their work by the buffers that it reads (`&x`) and writes (`&mut y`). To see that, run it with
//! `STREX_PROFILE=digits.json`, and open the file in Perfetto.

mod network;

use std::sync::mpsc;

use network::{BATCH, Batch, EPOCHS, Network, digits};
use strex::{ByteSize, Result};

pub(crate) fn main() -> Result<()> {
    let device = strex::open(0)?;
    println!("training on {device}");
    let (copy, compute) = (device.new_stream()?, device.stream());
    let mut network = Network::new(&compute)?;
    let (mut train, test) = digits();

    let (report, losses) = mpsc::channel();
    for epoch in 1..=EPOCHS {
        train.rotate_left(BATCH / 3); // Different batches in each epoch.
        let mut loss = compute.zeros(1)?;
        for rows in train.chunks(BATCH) {
            network.step(&Batch::upload(&copy, rows)?, &mut loss, 1.0 / train.len() as f32)?;
        }
        // The event manager calls back when the loss is there. The host goes straight on.
        let report = report.clone();
        compute.download_async(&loss)?.then(move |loss| drop(report.send((epoch, loss))))?;
    }
    for (epoch, loss) in losses.iter().take(EPOCHS) {
        println!("epoch {epoch:2}: loss {:.4}", loss?[0]);
    }

    let correct = network.count_correct(&Batch::upload(&copy, &test)?)?;
    let memory = device.memory_stats();
    let (used, reserved) =
        (ByteSize(memory.peak_in_use_bytes), ByteSize(memory.peak_reserved_bytes));
    println!("{} allocations, at most {used} in use and {reserved} reserved", memory.allocations);
    println!("accuracy {:.1}%", 100.0 * correct as f32 / test.len() as f32);
    Ok(())
}
