//! The launches that are measured: each kernel's shape and its inputs.

use strex::Grid;
use strex::blas::f16;

/// A debug build only shows that the benchmark runs.
const SHRINK: u32 = if cfg!(debug_assertions) { 8 } else { 1 };

/// A launch of a kernel whose parameters are its inputs, an output of floats, and `n`.
pub(super) struct Case {
    pub(super) title: String,
    pub(super) kernel: &'static str,
    pub(super) grid: Grid,
    pub(super) inputs: Vec<Input>,
    pub(super) output_len: usize,
    pub(super) n: u32,
}

/// The bytes of an input, as 32-bit words.
pub(super) type Input = Vec<u32>;

pub(super) fn all() -> [Case; 5] {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut floats = |len: u32| Vec::from_iter((0..len).map(|_| (random.f32() - 0.5).to_bits()));
    let halves = |floats: Input| {
        let half = |bits| u32::from(f16::from_f32(f32::from_bits(bits)).to_bits());
        Vec::from_iter(floats.chunks(2).map(|pair| half(pair[0]) | half(pair[1]) << 16))
    };
    let line = |blocks, threads| Grid::new([blocks, 1, 1], [threads, 1, 1]);
    // The matrix has the size of one in GPT-2's feed-forward layer.
    let (rows, columns) = (3072 / SHRINK, 768);
    let (side, scores, terms) = (512 / SHRINK, 1024 / SHRINK, (1 << 22) / SHRINK);
    [
        Case {
            title: format!("Product of {side}×{side} matrices, in tiles of 16×16"),
            kernel: "tiled_product",
            grid: Grid::new([side / 16, side / 16, 1], [16, 16, 1]),
            inputs: vec![floats(side * side), floats(side * side)],
            output_len: (side * side) as usize,
            n: side,
        },
        Case {
            title: format!("{rows}×{columns} by a vector, 32 threads a row"),
            kernel: "row_product",
            grid: line(rows, 32),
            inputs: vec![floats(rows * columns), floats(columns)],
            output_len: rows as usize,
            n: columns,
        },
        Case {
            title: format!("Softmax of {scores} rows of 1024, 256 threads a row"),
            kernel: "softmax",
            grid: line(scores, 256),
            inputs: vec![floats(scores * 1024)],
            output_len: scores as usize * 1024,
            n: 1024,
        },
        Case {
            title: format!("Grid-stride sum of {terms} floats, 256 blocks of 256"),
            kernel: "strided_sum",
            grid: line(256, 256),
            inputs: vec![floats(terms)],
            output_len: 256,
            n: terms,
        },
        Case {
            title: format!("{rows}×{columns} in f16 by a vector, with shuffles"),
            kernel: "half_product",
            grid: line(rows / 4, 128),
            inputs: vec![halves(floats(rows * columns)), floats(columns)],
            output_len: rows as usize,
            n: columns,
        },
    ]
}
