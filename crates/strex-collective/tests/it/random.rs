//! Random collectives of every kind and type, against a plain reference.
//!
//! A seed decides every rank's data, so each process or thread can check its own ranks alone. The tests
//! of MPI and of the stand-in for NCCL include this file too.

use std::fmt::Debug;

use fastrand::Rng;
use half::{bf16, f16};
use strex::Buffer;
use strex::collective::{Collective, Communicator, Element, Reduction, group};

const REDUCTIONS: [Reduction; 5] =
    [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max, Reduction::Average];

#[derive(Clone, Copy, Debug)]
enum Kind {
    AllReduce,
    AllReduceInPlace,
    ReduceScatter,
    AllGather,
    AllGatherInPlace,
    Broadcast(usize),
    /// Each rank sends to the one that far ahead.
    Shift(usize),
}

#[derive(Debug)]
struct Case {
    seed: u64,
    kind: Kind,
    reduction: Reduction,
    count: usize,
    size: usize,
    least: i8,
}

impl Case {
    /// Whole numbers, so small that no order of reducing four of them rounds or overflows.
    fn input(&self, rank: usize) -> Vec<f64> {
        let mut random = Rng::with_seed(self.seed << 8 | rank as u64);
        let shares = if matches!(self.kind, Kind::ReduceScatter) { self.size } else { 1 };
        (0..shares * self.count).map(|_| f64::from(random.i8(self.least..=3))).collect()
    }

    fn output(&self, rank: usize) -> Vec<f64> {
        let inputs = Vec::from_iter((0..self.size).map(|rank| self.input(rank)));
        let reduce = |index: usize| {
            let values = inputs.iter().map(|input| input[index]);
            match self.reduction {
                Reduction::Sum => values.sum(),
                Reduction::Product => values.product(),
                Reduction::Min => values.fold(f64::MAX, f64::min),
                Reduction::Max => values.fold(f64::MIN, f64::max),
                _ => values.sum::<f64>() / self.size as f64,
            }
        };
        match self.kind {
            Kind::AllReduce | Kind::AllReduceInPlace => (0..self.count).map(reduce).collect(),
            Kind::ReduceScatter => (rank * self.count..).take(self.count).map(reduce).collect(),
            Kind::AllGather | Kind::AllGatherInPlace => inputs.concat(),
            Kind::Broadcast(root) => inputs[root].clone(),
            Kind::Shift(by) => inputs[(rank + self.size - by) % self.size].clone(),
        }
    }

    fn calls<'a, T: Element>(
        &self,
        rank: usize,
        y: &'a Buffer<T>,
        x: &'a Buffer<T>,
    ) -> Vec<Collective<'a>> {
        let (&Self { reduction, count, size, .. }, output) = (self, y.shared_mut());
        match self.kind {
            Kind::AllReduce => vec![Collective::all_reduce(output, x, reduction)],
            Kind::AllReduceInPlace => vec![Collective::all_reduce_in_place(output, reduction)],
            Kind::ReduceScatter => vec![Collective::reduce_scatter(output, x, reduction)],
            Kind::AllGather => vec![Collective::all_gather(output, x)],
            Kind::AllGatherInPlace => {
                vec![Collective::all_gather(
                    output,
                    y.view(rank * count..(rank + 1) * count).unwrap(),
                )]
            }
            Kind::Broadcast(root) => vec![Collective::broadcast(output, root)],
            Kind::Shift(by) => vec![
                Collective::send(x, (rank + by) % size),
                Collective::receive(output, (rank + size - by) % size),
            ],
        }
    }
}

/// Queues one to three collectives as a group, on another stream than the one that fills and reads.
fn compare<T: Element + PartialEq + Debug>(ranks: &[Communicator], seed: u64, of: fn(f64) -> T) {
    let (mut random, size) = (Rng::with_seed(seed), ranks[0].size());
    let case = |index| {
        let (root, by) = (random.usize(..size), random.usize(..size));
        let kinds = [
            Kind::AllReduce,
            Kind::AllReduceInPlace,
            Kind::ReduceScatter,
            Kind::AllGather,
            Kind::AllGatherInPlace,
            Kind::Broadcast(root),
            Kind::Shift(by),
        ];
        // Libraries send a long message in another way than a short one.
        let most = [1, 40, 40, 40, 40, 3000][random.usize(..6)];
        let (kind, reduction) = (kinds[random.usize(..kinds.len())], REDUCTIONS[random.usize(..5)]);
        let least = if of(-1.0) == of(0.0) { 0 } else { -3 };
        Case { seed: seed * 4 + index, kind, reduction, count: random.usize(..=most), size, least }
    };
    let cases = Vec::from_iter((0..=seed / 10 % 3).map(case));
    let converted = |values: Vec<f64>| Vec::from_iter(values.into_iter().map(of));

    let streams = Vec::from_iter(ranks.iter().map(|rank| rank.device().new_stream().unwrap()));
    let mut parts = Vec::new();
    for (rank, stream) in ranks.iter().zip(&streams) {
        for case in &cases {
            let (input, wanted) = (case.input(rank.rank()), converted(case.output(rank.rank())));
            let mut before = vec![100.0; wanted.len()];
            match case.kind {
                Kind::AllReduceInPlace | Kind::Broadcast(_) => before.copy_from_slice(&input),
                Kind::AllGatherInPlace => {
                    before[rank.rank() * case.count..][..case.count].copy_from_slice(&input)
                }
                _ => {}
            }
            let upload = |values| rank.device().stream().upload(&converted(values)).unwrap();
            parts.push((rank, stream, case, upload(before), upload(input), wanted));
        }
    }
    group(parts.iter().flat_map(|(rank, stream, case, y, x, _)| {
        case.calls(rank.rank(), y, x).into_iter().map(move |call| (*rank, *stream, call))
    }))
    .unwrap_or_else(|error| panic!("{cases:?}: {error}"));
    for (rank, _, case, y, x, wanted) in parts {
        let download = |buffer| rank.device().stream().download(buffer).unwrap();
        let what = format!("{rank:?}, {}, {case:?}", std::any::type_name::<T>());
        assert_eq!(download(&y), wanted, "{what}");
        assert_eq!(download(&x), converted(case.input(rank.rank())), "the input of {what}");
    }
}

/// Compares a group for each seed, on those of at most four ranks that this thread drives.
pub(crate) fn compare_each(ranks: &[Communicator], seeds: std::ops::Range<u64>) {
    for seed in seeds {
        match seed % 10 {
            0 => compare(ranks, seed, |x| x as i8),
            1 => compare(ranks, seed, |x| x as u8),
            2 => compare(ranks, seed, |x| x as i32),
            3 => compare(ranks, seed, |x| x as u32),
            4 => compare(ranks, seed, |x| x as i64),
            5 => compare(ranks, seed, |x| x as u64),
            6 => compare(ranks, seed, f16::from_f64),
            7 => compare(ranks, seed, bf16::from_f64),
            8 => compare(ranks, seed, |x| x as f32),
            _ => compare(ranks, seed, f64::from),
        }
    }
}
