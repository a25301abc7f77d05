//! Kernels whose threads share memory, exchange values, keep stacks or part ways.

use strex::Grid;

use crate::{card, launch};

/// The last wave of each block is not full.
const THREADS: usize = 200;
const BLOCKS: usize = 3;
const ALL: usize = BLOCKS * THREADS;

fn inputs() -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(2);
    (0..ALL).map(|_| rng.u32(..)).collect()
}

/// Runs a kernel's body, in which `t` is the thread's place in its block, `i` its place in the grid
/// and `x` its input. The functions come before it.
fn run(functions: &str, body: &str, outputs: usize) -> Vec<u32> {
    let source = format!(
        r#"{functions}
        extern "C" __global__ void kernel(const unsigned* in, unsigned* out) {{
            const unsigned t = threadIdx.x, i = blockIdx.x * {THREADS} + t, x = in[i];
            {body}
        }}"#
    );
    let grid = Grid::new([BLOCKS as u32, 1, 1], [THREADS as u32, 1, 1]);
    launch(&card(), &source, grid, &inputs(), outputs)
}

/// The value of a function for each thread, from its block's inputs and its place among them.
fn for_each_thread<const N: usize>(function: impl Fn(&[u32], usize) -> [u32; N]) -> Vec<u32> {
    let of_block = |block| (0..THREADS).flat_map(|t| function(block, t)).collect::<Vec<_>>();
    let inputs = inputs();
    inputs.chunks(THREADS).flat_map(of_block).collect()
}

/// Each takes a word that starts as zero, `w`, and gives the same in whatever order threads come.
const ATOMICS: &str = "
    atomicAdd(w + 0, x); atomicSub(w + 1, x); atomicMax(w + 2, x); atomicMin((int*)w + 3, (int)x);
    atomicOr(w + 4, x & 0xf0f0); atomicXor(w + 5, x); atomicAdd((unsigned long long*)(w + 6), x);
    atomicAdd((float*)w + 8, float(x % 8));
    for (unsigned old = 0, seen; (seen = atomicCAS(w + 9, old, old * 3 + 1)) != old;) old = seen;
    atomicAdd(w + 11, atomicAdd(w + 10, 1u)); atomicAdd((double*)(w + 12), double(x));";

fn after_atomics(values: &[u32]) -> Vec<u32> {
    let all = || values.iter().copied();
    let (sum, count) = (all().map(u64::from).sum::<u64>(), values.len() as u32);
    let real_sum = (sum as f64).to_bits();
    vec![
        sum as u32,
        (sum as u32).wrapping_neg(),
        all().max().unwrap(),
        all().map(u32::cast_signed).min().unwrap().cast_unsigned(),
        all().fold(0, |bits, x| bits | x & 0xf0f0),
        all().fold(0, |bits, x| bits ^ x),
        sum as u32,
        (sum >> 32) as u32,
        all().map(|x| (x % 8) as f32).sum::<f32>().to_bits(),
        all().fold(0u32, |old, _| old.wrapping_mul(3).wrapping_add(1)),
        count,
        (0..count).sum(),
        real_sum as u32,
        (real_sum >> 32) as u32,
    ]
}

#[test]
#[ignore = "needs the emulated card"]
fn atomics_in_global_and_in_shared_memory() {
    let body = format!(
        "__shared__ __attribute__((aligned(8))) unsigned shared[14];
         if (t < 14) shared[t] = 0;
         __syncthreads();
         {{ unsigned* w = out; {ATOMICS} }}
         {{ unsigned* w = shared; {ATOMICS} }}
         __syncthreads();
         if (t < 14) out[14 * (blockIdx.x + 1) + t] = shared[t];"
    );
    let inputs = inputs();
    let wanted = [&inputs[..]].into_iter().chain(inputs.chunks(THREADS)).flat_map(after_atomics);
    assert_eq!(run("", &body, 14 * (BLOCKS + 1)), wanted.collect::<Vec<_>>());
}

#[test]
#[ignore = "needs the emulated card"]
fn shared_memory_of_each_width_and_shuffles() {
    let body = "
        __shared__ signed char bytes[200]; __shared__ unsigned short halves[200];
        __shared__ uint4 quads[200]; __shared__ unsigned sums[200];
        bytes[t] = x; halves[t] = x >> 16; quads[t] = make_uint4(x, t, ~x, 1); sums[t] = x;
        for (unsigned step = 1; step < 200; step *= 2) {
            __syncthreads();
            unsigned before = t >= step ? sums[t - step] : 0;
            __syncthreads();
            sums[t] += before;
        }
        uint4 quad = quads[(t + 70) % 200];
        out += 7 * i;
        out[0] = bytes[199 - t]; out[1] = halves[t / 2]; out[2] = quad.x ^ quad.y ^ quad.z ^ quad.w;
        out[3] = sums[t];
        out[4] = strex_shfl_xor(x, 5); out[5] = strex_shfl_up(x, 2, 8);
        out[6] = __popcll(strex_ballot(x & 1));";
    let wanted = for_each_thread(|x, t| {
        let wave = x.chunks(64).nth(t / 64).unwrap();
        [
            x[199 - t] as i8 as u32,
            x[t / 2] >> 16,
            !((t as u32 + 70) % 200) ^ 1,
            x[..=t].iter().fold(0, |sum, &x| x.wrapping_add(sum)),
            x[t ^ 5],
            x[if t % 8 >= 2 { t - 2 } else { t }],
            wave.iter().map(|x| x & 1).sum(),
        ]
    });
    assert_eq!(run("", body, 7 * ALL), wanted);
}

#[test]
#[ignore = "needs the emulated card"]
fn scratch_memory_holds_arrays_and_stacks_across_a_barrier() {
    let functions = "
        __device__ __noinline__ void scramble(unsigned* words, unsigned n, unsigned x) {
            for (unsigned k = 0; k < n; k++) words[k] = x * (k + 1);
        }
        __device__ __noinline__ unsigned descend(unsigned x, unsigned depth) {
            volatile unsigned char kept[4] = {0, 0, 0, 0};
            kept[depth % 4] = x;
            return depth == 0 ? 1 : descend(x / 3, depth - 1) * 5 + kept[depth % 4];
        }";
    let body = "
        unsigned words[100];
        scramble(words, 100, x);
        __syncthreads();
        words[x % 100] += t;
        out[3 * i] = words[x % 100]; out[3 * i + 1] = words[(x + 1) % 100];
        out[3 * i + 2] = descend(x, t % 7);";
    fn descend(x: u32, depth: usize) -> u32 {
        if depth == 0 { 1 } else { descend(x / 3, depth - 1) * 5 + x % 256 }
    }
    let wanted = for_each_thread(|block, t| {
        let x = block[t];
        let word = |k: u32| x.wrapping_mul(k % 100 + 1);
        [word(x).wrapping_add(t as u32), word(x + 1), descend(x, t % 7)]
    });
    assert_eq!(run(functions, body, 3 * ALL), wanted);
}

#[test]
#[ignore = "needs the emulated card"]
fn lanes_part_ways_in_loops_switches_and_returns() {
    let body = "
        if (x % 5 == 0) return;
        unsigned steps = 0;
        for (unsigned n = x % 1000 + 1; n != 1; steps++) {
            if (steps == 90) break;
            if (n % 2 == 0) { n /= 2; continue; }
            n = 3 * n + 1;
        }
        switch (t % 4) {
            case 0: steps += in[i + 1];
            case 1: steps *= 3; break;
            case 2: out[i] = 7; return;
        }
        out[i] = steps;";
    let wanted = for_each_thread(|x, t| {
        let next = |&n: &u32| Some(if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        let sequence = std::iter::successors(Some(x[t] % 1000 + 1), next);
        let steps = sequence.take_while(|&n| n != 1).take(90).count() as u32;
        [match t % 4 {
            _ if x[t] % 5 == 0 => 0,
            0 => steps.wrapping_add(x[t + 1]).wrapping_mul(3),
            1 => steps * 3,
            2 => 7,
            _ => steps,
        }]
    });
    assert_eq!(run("", body, ALL), wanted);
}

/// The compiler then does not mask the other coordinates out of the register that they share.
#[test]
#[ignore = "needs the emulated card"]
fn a_kernel_that_reads_only_x_runs_in_a_block_of_three_dimensions() {
    let source = r#"extern "C" __global__ void kernel(const unsigned* in, unsigned* out) {
        atomicAdd(out + threadIdx.x, *in);
    }"#;
    let counts: Vec<u32> = launch(&card(), source, Grid::new([1; 3], [5, 6, 7]), &[1u32], 6);
    assert_eq!(counts, [42, 42, 42, 42, 42, 0]);
}
