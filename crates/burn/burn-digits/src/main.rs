//! Trains a convolutional network on handwritten digits with Burn.
//!
//! Nothing here names strex. The workspace patches `cubecl-cuda`, so Burn's CUDA device is whatever strex
//! opens: an NVIDIA card, an AMD card or the CPU.

mod network;

use burn::optim::AdamConfig;
use burn::prelude::*;
use clap::Parser;
use network::{Network, digits};

const BATCH: usize = 40;
/// Six passes over the training rows.
const STEPS: usize = 210;

/// Train a small network on handwritten digits.
#[derive(Parser)]
struct Args {
    /// Use Burn's own CPU backend, for comparison.
    #[arg(long)]
    flex: bool,
    /// Stop after this many batches, and leave out the test.
    #[arg(long)]
    steps: Option<usize>,
    /// Train this many networks, each on its own thread.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
    /// Start each thread only when the last has ended.
    #[arg(long)]
    in_turn: bool,
}

fn train(mut network: Network, steps: Option<usize>, device: &Device) -> Vec<String> {
    let ((train, test), mut optimizer) = (digits(), AdamConfig::new().init());
    let mut lines = Vec::new();
    for (step, rows) in (1..=steps.unwrap_or(STEPS)).zip(train.chunks_exact(BATCH).cycle()) {
        let loss;
        (network, loss) = network.step(&mut optimizer, rows, device);
        if step <= 5 || step % 30 == 0 {
            lines.push(format!("step {step:3}: loss {loss:.5}"));
        }
    }
    if steps.is_none() {
        let correct: i64 = test.chunks(BATCH).map(|rows| network.count_correct(rows, device)).sum();
        lines.push(format!("accuracy {:.1}%", 100.0 * correct as f32 / test.len() as f32));
    }
    lines
}

fn main() {
    let Args { flex, steps, threads, in_turn } = Args::parse();
    let device = &if flex { Device::flex() } else { Device::cuda(0) }.autodiff();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            let network = Network::new(device);
            let thread =
                scope.spawn(move || println!("{}", train(network, steps, device).join("\n")));
            if in_turn {
                thread.join().expect("the training does not panic");
            }
        }
    });
    if let Some(usage) = device.memory_pool_usage() {
        println!("reserved {} bytes", usage.bytes_reserved);
    }
}
