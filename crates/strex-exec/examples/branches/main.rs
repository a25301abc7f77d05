//! A model with four towers, run on one stream and on four, on whatever device there is.
//!
//! `cargo run -p strex-exec --example branches`

use strex::{Device, Error, ErrorKind, Grid, Kernel, Module, Result};
use strex_exec::{
    Op, OpContext, OpExecutor, OpGraph, OpKernel, Output, Plan, StreamPolicy, Tensor,
};

const ROWS: usize = 16;
const WIDTH: usize = 64;
const TOWERS: usize = 4;
const DEPTH: usize = 6;

/// A layer: a matrix, times a square one, with the negative results made zero.
struct Dense(Kernel);

impl OpKernel for Dense {
    fn compute(&self, op: &OpContext) -> Result<()> {
        let (x, w) = (op.input(0)?, op.input(1)?);
        let (rows, width) = match *x.shape() {
            [rows, width] if w.shape() == [width, width] => (rows, width),
            _ => return Err(Error::new(ErrorKind::InvalidArgument, format!("{x:?} times {w:?}"))),
        };
        let y = op.alloc_output::<f32>(0, x.shape())?;
        let arguments = (x.view::<f32>()?, w.view::<f32>()?, y.view_mut::<f32>()?, rows, width);
        // SAFETY: the arguments match the kernel, and the shapes were checked.
        unsafe { op.stream().launch(&self.0, Grid::linear(y.len()), arguments) }
    }
}

/// The sum of any number of inputs.
struct AddN(Kernel);

impl OpKernel for AddN {
    fn compute(&self, op: &OpContext) -> Result<()> {
        let total = op.alloc_output::<f32>(0, op.input(0)?.shape())?;
        let n = total.len();
        op.stream().fill(total.view_mut()?, 0.0f32)?;
        for x in op.inputs() {
            let arguments = (total.view_mut::<f32>()?, x.view::<f32>()?.view(..n)?, n);
            // SAFETY: the arguments match the kernel, and both views have `n` elements.
            unsafe { op.stream().launch(&self.0, Grid::linear(n), arguments) }?;
        }
        Ok(())
    }
}

/// Numbers that keep a layer's output about as large as its input.
fn random(seed: usize, len: usize) -> Vec<f32> {
    let (mut rng, most) = (fastrand::Rng::with_seed(seed as u64), (6.0 / WIDTH as f32).sqrt());
    (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * most).collect()
}

fn weights(tower: usize, layer: usize) -> Vec<f32> {
    random(1 + tower * DEPTH + layer, WIDTH * WIDTH)
}

fn model(device: &Device, module: &Module) -> Result<OpGraph> {
    let mut graph = OpGraph::new();
    let input = graph.feed("input");
    let mut tower = |tower: usize| -> Result<Output> {
        (0..DEPTH).try_fold(input, |x, layer| {
            let name = format!("tower{tower}/layer{layer}");
            let w = Tensor::upload(&device.stream(), &[WIDTH, WIDTH], &weights(tower, layer))?;
            let w = graph.add(Op::constant(&format!("{name}/weights"), w), &[]).output(0);
            let dense = Op::new(&name, "Dense", Dense(module.kernel("dense")?));
            Ok(graph.add(dense, &[x, w]).output(0))
        })
    };
    let tops = (0..TOWERS).map(&mut tower).collect::<Result<Vec<_>>>()?;
    let sum = graph.add(Op::new("sum", "AddN", AddN(module.kernel("accumulate")?)), &tops);
    graph.fetch(sum.output(0));
    Ok(graph)
}

/// The same model in plain Rust.
fn reference(input: &[f32]) -> Vec<f32> {
    let dense = |x: Vec<f32>, w: Vec<f32>| {
        let term = |i: usize, k: usize| x[i - i % WIDTH + k] * w[k * WIDTH + i % WIDTH];
        (0..x.len()).map(|i| (0..WIDTH).map(|k| term(i, k)).sum::<f32>().max(0.0)).collect()
    };
    let tower = |tower| (0..DEPTH).map(|layer| weights(tower, layer)).fold(input.to_vec(), dense);
    let tops: Vec<_> = (0..TOWERS).map(tower).collect();
    (0..input.len()).map(|i| tops.iter().map(|top| top[i]).sum()).collect()
}

fn main() -> Result<()> {
    let device = strex::open(0)?;
    println!("{device}");
    let module = device.compile(include_str!("kernels.cu"))?;
    let (executor, stream) = (OpExecutor::new(&device), device.stream());
    let input = random(0, ROWS * WIDTH);
    let expected = reference(&input);
    for streams in [1, TOWERS] {
        let plan = Plan::new(model(&device, &module)?, &StreamPolicy::new().max_streams(streams))?;
        let x = Tensor::upload(&stream, &[ROWS, WIDTH], &input)?;
        // The first run creates the streams and grows the pool.
        executor.run(&plan, [x.clone()])?;
        device.synchronize()?;

        let start = stream.timestamp()?;
        let output = executor.run(&plan, [x])?[0].to_vec::<f32>()?;
        let time = stream.timestamp()?.since(&start)?;

        let agrees = output.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(agrees, "the device and the reference disagree");
        let sum: f32 = output.iter().sum();
        println!("{plan:?}: {time:.1?}; the output matches the reference, with a sum of {sum:.3}");
    }
    Ok(())
}

#[test]
fn the_model_matches_its_reference_on_one_stream_and_on_four() -> Result<()> {
    main()
}
