//! The digits example, with each batch shared among several devices or processes.
//!
//! Run alone, one thread drives every device. Under `mpirun`, `srun` or torchrun, each process drives
//! one. Every rank has a copy of the network, and an all-reduce sums their gradients. That runs on a
//! second stream, while the next layer's gradient is computed. Nothing here synchronises the two.

#[allow(dead_code, reason = "this program has its own training step")]
#[path = "../digits/network.rs"]
mod network;
#[cfg(all(test, feature = "sim"))]
mod tests;

use network::{BATCH, Batch, CLASSES, EPOCHS, HIDDEN, Network, PIXELS, RATE, Row, digits};
use strex::collective::{Collective, Communicator, Job, Reduction, group};
use strex::{Buffer, Error, ErrorKind, Grid, Kernel, Result, Stream};

fn main() -> Result<()> {
    let (job, count) = (Job::from_env()?, strex::runtime()?.devices().len());
    let indices =
        if job.size() == 1 { Vec::from_iter(0..count) } else { vec![job.local_rank() % count] };
    let devices = indices.into_iter().map(strex::open).collect::<Result<Vec<_>>>()?;
    let mut replicas =
        job.join_all(&devices)?.into_iter().map(Replica::new).collect::<Result<Vec<_>>>()?;
    let say = |line: String| {
        if job.rank() == 0 {
            println!("{line}");
        }
    };
    say(format!("training on {} ranks, the first on {}", replicas[0].rank.size(), devices[0]));

    let (mut train, test) = digits();
    for epoch in 1..=EPOCHS {
        say(format!("epoch {epoch:2}: loss {:.4}", train_epoch(&mut replicas, &mut train)?));
    }
    let network = &replicas[0].network;
    let correct = network.count_correct(&Batch::upload(&network.stream, &test)?)?;
    say(format!("accuracy {:.1}%", 100.0 * correct as f32 / test.len() as f32));
    Ok(())
}

/// Trains on every row once, and gives the mean loss.
fn train_epoch(replicas: &mut [Replica], train: &mut [Row]) -> Result<f32> {
    train.rotate_left(BATCH / 3); // Different batches in each epoch.
    let zero = |replica: &Replica| replica.network.stream.zeros(1);
    let mut losses = replicas.iter().map(zero).collect::<Result<Vec<_>>>()?;
    for rows in train.chunks(BATCH) {
        let (mut passes, mut second, mut first) = (Vec::new(), Vec::new(), Vec::new());
        for (replica, loss) in replicas.iter().zip(&mut losses) {
            let pass = replica.forward(rows, loss, 1.0 / train.len() as f32)?;
            second.push(replica.gradient(&pass, (&pass.h, HIDDEN), (&pass.dy, CLASSES))?);
            passes.push(pass);
        }
        sum(replicas, &mut second)?;
        for (replica, pass) in replicas.iter().zip(&passes) {
            first.push(replica.gradient(
                pass,
                (&pass.x, PIXELS),
                (&replica.backward(pass)?, HIDDEN),
            )?);
        }
        sum(replicas, &mut first)?;
        for ((replica, first), second) in replicas.iter_mut().zip(&first).zip(&second) {
            replica.update(first, second)?;
        }
    }
    sum(replicas, &mut losses)?;
    Ok(replicas[0].exchange.download(&losses[0])?[0])
}

/// Replaces each replica's buffer with the sum of all the ranks' buffers.
fn sum(replicas: &[Replica], buffers: &mut [Buffer<f32>]) -> Result<()> {
    group(replicas.iter().zip(buffers).map(|(replica, buffer)| {
        (&replica.rank, &replica.exchange, Collective::all_reduce_in_place(buffer, Reduction::Sum))
    }))
}

/// One rank's copy of the network. They all start from the same weights.
struct Replica {
    rank: Communicator,
    network: Network,
    update: Kernel,
    copy: Stream,
    exchange: Stream,
}

/// One rank's share of a batch, on its way through the network.
struct Pass {
    x: Buffer<f32>,
    h: Buffer<f32>,
    dy: Buffer<f32>,
    rows: usize,
    /// The part of the batch that those rows are.
    fraction: f32,
}

impl Replica {
    fn new(rank: Communicator) -> Result<Self> {
        let device = rank.device().clone();
        Ok(Self {
            rank,
            network: Network::new(&device.stream())?,
            update: device.compile(include_str!("update.cu"))?.kernel("update")?,
            copy: device.new_stream()?,
            exchange: device.new_stream()?,
        })
    }

    /// Scores this rank's share of a batch, and adds `weight` times its summed loss to `loss`.
    fn forward(&self, batch: &[Row], loss: &mut Buffer<f32>, weight: f32) -> Result<Pass> {
        let (rank, size, total) = (self.rank.rank(), self.rank.size(), batch.len());
        if size > total {
            let message = format!("a batch of {total} rows cannot be shared among {size} ranks");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let share = &batch[rank * total / size..(rank + 1) * total / size];
        let (Network { stream, cross_entropy, .. }, rows) = (&self.network, share.len());
        let share = Batch::upload(&self.copy, share)?;
        let [x, h, mut dy] = self.network.forward(&share)?;
        let arguments = (&mut dy, &share.labels, loss, rows, CLASSES, weight);
        // SAFETY: the arguments match the kernel, which takes one block with a thread for each row.
        unsafe { stream.launch(cross_entropy, Grid::new([1; 3], [rows as u32, 1, 1]), arguments)? };
        Ok(Pass { x, h, dy, rows, fraction: rows as f32 / total as f32 })
    }

    /// The gradient at the hidden layer.
    fn backward(&self, pass: &Pass) -> Result<Buffer<f32>> {
        let Network { stream, w2, backward, .. } = &self.network;
        let (mut dh, grid) = (stream.alloc(pass.h.len())?, Grid::linear(pass.h.len()));
        let arguments = (&pass.h, w2, &pass.dy, &mut dh, pass.rows, HIDDEN, CLASSES);
        // SAFETY: the arguments match the kernel, and the buffers have the shapes that they give.
        unsafe { stream.launch(backward, grid, arguments)? };
        Ok(dh)
    }

    /// This rank's part of the gradient of a layer's weights. Each buffer comes with its width.
    fn gradient(
        &self,
        pass: &Pass,
        (x, inputs): (&Buffer<f32>, usize),
        (dy, outputs): (&Buffer<f32>, usize),
    ) -> Result<Buffer<f32>> {
        let Network { stream, descend, .. } = &self.network;
        let len = (inputs + 1) * outputs;
        // A step of descent from zero, at a negative rate, leaves the gradient.
        let mut gradient = stream.zeros(len)?;
        let arguments = (x, dy, &mut gradient, pass.rows, inputs, outputs, -pass.fraction);
        // SAFETY: as in `backward`.
        unsafe { stream.launch(descend, Grid::linear(len), arguments)? };
        Ok(gradient)
    }

    fn update(&mut self, first: &Buffer<f32>, second: &Buffer<f32>) -> Result<()> {
        let Network { stream, w1, w2, .. } = &mut self.network;
        for (w, gradient) in [(w2, second), (w1, first)] {
            let n = w.len();
            // SAFETY: the arguments match the kernel, and a gradient is as long as its weights.
            unsafe { stream.launch(&self.update, Grid::linear(n), (gradient, w, n, RATE))? };
        }
        Ok(())
    }
}
