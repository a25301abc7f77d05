//! An all-reduce by NCCL, over strex's buffers on every card.
//!
//! `cargo run --example nccl --features cudarc`. Without an NVIDIA card or NCCL it says so, and exits
//! with 77.
//!
//! Each rank is a thread here. Across machines it is a process, which gets the `Id` from rank 0.

use std::process::ExitCode;
use std::thread;

use cudarc::nccl::result::NcclError;
use cudarc::nccl::{Comm, Id, ReduceOp, sys};
use strex::cudarc::Bridge;
use strex::{Buffer, Stream};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LEN: usize = 4096;

struct Rank {
    stream: Stream,
    bridge: Bridge,
    gradients: Buffer<f32>,
}

impl Rank {
    fn new(index: usize, value: f32) -> Result<Self> {
        let stream = strex::open(index)?.stream();
        // SAFETY: a communicator holds the only clone of cudarc's stream, within `all_reduce`.
        let bridge = unsafe { Bridge::new(&stream) }?;
        Ok(Self { gradients: stream.upload(&[value; LEN])?, stream, bridge })
    }

    fn all_reduce(&mut self, rank: usize, ranks: usize, id: Id) -> Result<()> {
        // NCCL takes the card from the thread's current context.
        let cuda = self.bridge.cuda_stream();
        cuda.context().bind_to_thread()?;
        let comm = Comm::from_rank(cuda.clone(), rank, ranks, id).map_err(describe)?;
        let queued = self.bridge.scope(&mut self.gradients, |_, mut gradients| {
            comm.all_reduce_in_place(&mut gradients, &ReduceOp::Sum)
        })?;
        queued.map_err(describe)?;
        // Dropping the communicator would abort its work.
        Ok(self.stream.synchronize()?)
    }
}

fn describe(error: NcclError) -> String {
    format!("NCCL failed with {:?}; NCCL_DEBUG=WARN makes it say why", error.0)
}

fn main() -> Result<ExitCode> {
    let first = strex::open(0)?;
    if first.platform_name() != "cuda" {
        eprintln!("not run: NCCL needs an NVIDIA card, and strex found {first}");
        return Ok(ExitCode::from(77));
    }
    // cudarc panics at the first call into a library that is missing.
    // SAFETY: this loads NVIDIA's library, whose initialisers are trusted.
    if !unsafe { sys::is_culib_present() } {
        eprintln!(
            "not run: libnccl.so is not on the library path (libnccl.so.2 alone is not found)"
        );
        return Ok(ExitCode::from(77));
    }

    // NCCL takes one rank for each card, however many virtual devices it has.
    let mut cards: Vec<_> = strex::runtime()?.devices().iter().enumerate().collect();
    cards.dedup_by_key(|(_, entry)| entry.ordinal());
    let count = cards.len();
    // Ranks wait for each other, so whatever else can fail comes before they start.
    let ranks = cards.iter().zip(1..).map(|((index, _), value)| Rank::new(*index, value as f32));
    let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
    // NCCL's kernels write straight into the other ranks' buffers.
    for (number, rank) in ranks.iter().enumerate() {
        for other in &ranks[..number] {
            rank.stream.device().enable_peer_access(other.stream.device())?;
        }
    }
    let id = Id::new().map_err(describe)?;
    thread::scope(|scope| {
        let threads: Vec<_> = (ranks.iter_mut().enumerate())
            .map(|(number, rank)| scope.spawn(move || rank.all_reduce(number, count, id)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a rank panicked")?)
    })?;

    let sum = (1..=count).sum::<usize>() as f32;
    for Rank { stream, gradients, .. } in &ranks {
        if stream.download(gradients)? != [sum; LEN] {
            return Err(format!("the sum on {} is not {sum}", stream.device()).into());
        }
        println!("NCCL summed {count} ranks to {sum} on {}", stream.device());
    }
    Ok(ExitCode::SUCCESS)
}
