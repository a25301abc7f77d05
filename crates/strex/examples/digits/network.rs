//! The data and the network, for this example and for its data-parallel version.

use strex::{Buffer, Grid, Kernel, Result, Stream};

pub(crate) const PIXELS: usize = 64;
pub(crate) const HIDDEN: usize = 64;
pub(crate) const CLASSES: usize = 10;
pub(crate) const BATCH: usize = 32;
pub(crate) const EPOCHS: usize = 30;
pub(crate) const RATE: f32 = 0.2;

/// 64 pixels and a label.
pub(crate) type Row = Vec<u8>;

/// The rows to train on, and every fifth row to test on. `CREDIT.md` names their source.
pub(crate) fn digits() -> (Vec<Row>, Vec<Row>) {
    let (mut train, mut test) = (Vec::new(), Vec::new());
    for (index, line) in include_str!("digits.csv").lines().enumerate() {
        let row = line.split(',').map(|number| number.parse().expect("a small number")).collect();
        if index % 5 == 4 { test.push(row) } else { train.push(row) }
    }
    (train, test)
}

pub(crate) struct Batch {
    pixels: Buffer<u8>,
    pub(crate) labels: Buffer<u8>,
}

impl Batch {
    pub(crate) fn upload(stream: &Stream, rows: &[Row]) -> Result<Self> {
        let pixels: Vec<u8> = rows.iter().flat_map(|row| &row[..PIXELS]).copied().collect();
        let labels: Vec<u8> = rows.iter().map(|row| row[PIXELS]).collect();
        // A profile, a recorded trace and the sanitizer all show these names.
        let upload = |name, data| stream.device().with_label(name, || stream.upload(data));
        Ok(Self { pixels: upload("pixels", &pixels)?, labels: upload("labels", &labels)? })
    }
}

pub(crate) struct Network {
    pub(crate) stream: Stream,
    pub(crate) w1: Buffer<f32>,
    pub(crate) w2: Buffer<f32>,
    normalize: Kernel,
    dense: Kernel,
    pub(crate) cross_entropy: Kernel,
    pub(crate) backward: Kernel,
    pub(crate) descend: Kernel,
    count: Kernel,
}

impl Network {
    pub(crate) fn new(stream: &Stream) -> Result<Self> {
        let module = stream.device().compile(include_str!("kernels.cu"))?;
        let randomize = module.kernel("randomize")?;
        let weights = |inputs: usize, outputs: usize| -> Result<Buffer<f32>> {
            let mut w = stream.alloc((inputs + 1) * outputs)?;
            // SAFETY: the arguments match the kernel, and `w` has the shape that they give.
            unsafe { stream.launch(&randomize, Grid::linear(w.len()), (&mut w, inputs, outputs))? };
            Ok(w)
        };
        Ok(Self {
            stream: stream.clone(),
            w1: weights(PIXELS, HIDDEN)?,
            w2: weights(HIDDEN, CLASSES)?,
            normalize: module.kernel("normalize")?,
            dense: module.kernel("dense")?,
            cross_entropy: module.kernel("cross_entropy")?,
            backward: module.kernel("backward")?,
            descend: module.kernel("descend")?,
            count: module.kernel("count_correct")?,
        })
    }

    /// The inputs, the hidden activations and the scores of a batch.
    pub(crate) fn forward(&self, batch: &Batch) -> Result<[Buffer<f32>; 3]> {
        let Self { stream, w1, w2, normalize, dense, .. } = self;
        let n = batch.labels.len();
        let mut x = stream.alloc(n * PIXELS)?;
        let mut h = stream.alloc(n * HIDDEN)?;
        let mut y = stream.alloc(n * CLASSES)?;
        // SAFETY: the arguments match the kernels, and the buffers have the shapes that they give.
        unsafe {
            stream.launch(normalize, Grid::linear(x.len()), (&batch.pixels, &mut x, n * PIXELS))?;
            stream.launch(
                dense,
                Grid::linear(h.len()),
                (&x, w1, &mut h, n, PIXELS, HIDDEN, 0f32),
            )?;
            let grid = Grid::linear(y.len());
            stream.launch(dense, grid, (&h, w2, &mut y, n, HIDDEN, CLASSES, f32::MIN))?;
        }
        Ok([x, h, y])
    }

    /// Trains on a batch, and adds `weight` times its summed loss to `loss`.
    pub(crate) fn step(
        &mut self,
        batch: &Batch,
        loss: &mut Buffer<f32>,
        weight: f32,
    ) -> Result<()> {
        let [x, h, mut dy] = self.forward(batch)?;
        let Self { stream, w1, w2, cross_entropy, backward, descend, .. } = self;
        let (labels, n) = (&batch.labels, batch.labels.len());
        let mut dh = stream.alloc::<f32>(h.len())?;
        // SAFETY: as in `forward`, and a batch has at most the 256 rows that `cross_entropy` takes.
        unsafe {
            let one_block = Grid::new([1, 1, 1], [n as u32, 1, 1]);
            stream.launch(cross_entropy, one_block, (&mut dy, labels, loss, n, CLASSES, weight))?;
            let grid = Grid::linear(dh.len());
            stream.launch(backward, grid, (&h, &*w2, &dy, &mut dh, n, HIDDEN, CLASSES))?;
            stream.launch(
                descend,
                Grid::linear(w2.len()),
                (&h, &dy, w2, n, HIDDEN, CLASSES, RATE),
            )?;
            stream.launch(descend, Grid::linear(w1.len()), (&x, &dh, w1, n, PIXELS, HIDDEN, RATE))
        }
        // The activations are dropped here, while the kernels that use them are still queued.
    }

    pub(crate) fn count_correct(&self, batch: &Batch) -> Result<i32> {
        let [_, _, y] = self.forward(batch)?;
        let (mut correct, n) = (self.stream.zeros(1)?, batch.labels.len());
        let arguments = (&y, &batch.labels, &mut correct, n, CLASSES);
        // SAFETY: as in `forward`.
        unsafe { self.stream.launch(&self.count, Grid::linear(n), arguments)? };
        Ok(self.stream.download(&correct)?[0])
    }
}
