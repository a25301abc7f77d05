//! A small convolutional network, its data, and one step of training.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::activation::relu;

/// 8 by 8 pixels from 0 to 16, and then the digit. Their credit is beside the file.
const DIGITS: &str = include_str!("../../../strex/examples/digits/digits.csv");

pub(crate) type Row = Vec<i32>;

/// Every fifth row is for the test, and the others for training.
pub(crate) fn digits() -> (Vec<Row>, Vec<Row>) {
    let row =
        |line: &str| line.split(',').map(|n| n.parse().expect("the file has numbers")).collect();
    let rows = |test: bool| {
        DIGITS
            .lines()
            .enumerate()
            .filter(|(n, _)| (n % 5 == 0) == test)
            .map(|(_, line)| row(line))
            .collect()
    };
    (rows(false), rows(true))
}

fn batch(rows: &[Row], device: &Device) -> (Tensor<4>, Tensor<1, Int>) {
    let pixels =
        Vec::from_iter(rows.iter().flat_map(|row| &row[..64]).map(|&pixel| pixel as f32 / 16.0));
    let labels = Vec::from_iter(rows.iter().map(|row| row[64]));
    (
        Tensor::from_data(TensorData::new(pixels, [rows.len(), 1, 8, 8]), device),
        Tensor::from_data(TensorData::new(labels, [rows.len()]), device),
    )
}

#[derive(Module, Debug)]
pub(crate) struct Network {
    convolution: Conv2d,
    pool: MaxPool2d,
    output: Linear,
}

impl Network {
    /// The weights are drawn on Burn's CPU backend, so that every device starts from the same ones.
    pub(crate) fn new(device: &Device) -> Self {
        let cpu = Device::flex().autodiff();
        cpu.seed(1);
        let network = Self {
            convolution: Conv2dConfig::new([1, 16], [3, 3]).init(&cpu),
            pool: MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
            output: LinearConfig::new(16 * 3 * 3, 10).init(&cpu),
        };
        network.forward(Tensor::zeros([1, 1, 8, 8], &cpu));
        network.fork(device)
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let features = self.pool.forward(relu(self.convolution.forward(images)));
        self.output.forward(features.flatten(1, 3))
    }

    /// Learns from a batch, and gives the loss that it had on it.
    pub(crate) fn step(
        self,
        optimizer: &mut ModuleOptimizer,
        rows: &[Row],
        device: &Device,
    ) -> (Self, f32) {
        let (images, labels) = batch(rows, device);
        let loss = CrossEntropyLossConfig::new().init(device).forward(self.forward(images), labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &self);
        (optimizer.step(0.01, self, gradients), loss.into_scalar())
    }

    pub(crate) fn count_correct(&self, rows: &[Row], device: &Device) -> i64 {
        let (images, labels) = batch(rows, &device.clone().without_autodiff());
        let guesses = self.valid().forward(images).argmax(1).squeeze_dim(1);
        guesses.equal(labels).int().sum().into_scalar()
    }
}
