//! The model on a device, and one sequence's way through it.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use strex::blas::{Blas, Gemm, bf16};
use strex::{Buffer, Device, Download, ErrorKind, Graph, Grid, Module, Result};

use crate::{config::Config, files::Files, weights::Weights};

const PAGE: usize = 32; // The cache grows by this many positions at a time.
const PIECE: usize = 256; // A prompt is read this many tokens at a time, which bounds memory.

/// What all sequences share. They only read it, so their streams do not wait for each other.
pub(crate) struct Model<'a> {
    config: &'a Config,
    weights: Weights,
    kernels: Module,
    threads: u32,
}

impl<'a> Model<'a> {
    pub(crate) fn load(device: &Device, files: &Files, config: &'a Config) -> anyhow::Result<Self> {
        let weights = Weights::load(&device.stream(), files, config)?;
        let Config { layers, hidden, inner, vocabulary, heads, kv_heads, head, .. } = config;
        let threads = if device.info().is_gpu { 256 } else { 1 };
        let sizes = format!(
            "-DTHREADS={threads} -DPAGE={PAGE} -DLAYERS={layers} -DHIDDEN={hidden} -DINNER={inner} \
             -DVOCABULARY={vocabulary} -DHEADS={heads} -DKV_HEADS={kv_heads} -DHEAD={head}"
        );
        let (source, options) = (include_str!("kernels.cu"), Vec::from_iter(sizes.split(' ')));
        Ok(Self { config, weights, kernels: device.compile_with(source, &options)?, threads })
    }
}

/// A prompt and its reply, on a stream of their own.
pub(crate) struct Sequence<'a> {
    model: &'a Model<'a>,
    blas: Blas,
    cache: Buffer<bf16>,
    tokens: Buffer<u32>, // A pass reads these, and leaves its chosen token in the first.
    position: Buffer<u32>, // It is on the device, so that one graph serves every step.
    length: usize,       // What `position` will be once the queued work has run.
    step: Option<Graph>,
}

impl<'a> Sequence<'a> {
    /// Queues the prompt, and reserves the cache's addresses for a reply of `most` tokens.
    pub(crate) fn new(model: &'a Model<'a>, prompt: &[u32], most: usize) -> anyhow::Result<Self> {
        let highest = *prompt.iter().max().context("the chat template gives no tokens")? as usize;
        ensure!(highest < model.config.vocabulary, "the token {highest} is beyond vocab_size");
        let stream = model.weights.norm.device().new_stream()?;
        let blas = Blas::new(&stream).or_else(|error| {
            let ErrorKind::Absent = error.kind() else { return Err(error) };
            let _ = writeln!(io::stderr(), "strex-chat: using a slow matrix product: {error}");
            Blas::without_library(&stream)
        })?;
        let cache = stream.alloc_growable(0, cache_len(model.config, prompt.len() + most))?;
        let (tokens, position) = (stream.alloc(PIECE)?, stream.zeros(1)?);
        let mut this = Self { model, blas, cache, tokens, position, length: 0, step: None };
        for piece in prompt.chunks(PIECE) {
            stream.upload_into(this.tokens.view_mut(..piece.len())?, piece)?;
            this.grow(piece.len())?;
            this.pass(piece.len())?;
        }
        Ok(this)
    }

    /// Queues the step that makes the reply's next token, and that token's download.
    pub(crate) fn next(&mut self) -> Result<Download<u32>> {
        let stream = self.blas.stream().clone();
        self.step = Some(match self.step.take() {
            None => stream.capture(|| self.pass(1))?.0, // The prompt has made the first token.
            Some(step) => self.grow(1).and_then(|()| stream.replay(&step)).map(|()| step)?,
        });
        stream.download_async(self.tokens.view(..1)?)
    }

    /// Makes room for more tokens. The cache keeps its address, so the graph stays valid.
    fn grow(&mut self, tokens: usize) -> Result<()> {
        self.length += tokens;
        self.blas.stream().resize(&mut self.cache, cache_len(self.model.config, self.length))
    }

    /// Queues the model for the first `n` of `tokens`, and picks the token that follows them.
    fn pass(&mut self, n: usize) -> Result<()> {
        let Self { model, blas, cache, tokens, position, .. } = self;
        let Config { hidden, inner, heads, kv_heads, head, epsilon, theta, .. } = *model.config;
        let Weights { embedding, layers, norm, output } = &model.weights;
        let (stream, kernel) = (blas.stream(), |name| model.kernels.kernel(name));
        let grid = |x: usize, y: usize| Grid::new([x as u32, y as u32, 1], [model.threads, 1, 1]);
        // `y = x · wᵀ + beta · y`, where `x` has `m` rows.
        let linear = |m, x: &Buffer<bf16>, w: &Buffer<bf16>, beta, y: &mut Buffer<f32>| {
            blas.gemm(Gemm::new(m, y.len() / m, x.len() / m).transpose_b().with_beta(beta), x, w, y)
        };
        let (mut x, mut normed) = (stream.alloc(n * hidden)?, stream.alloc(n * hidden)?);
        let mut qkv = stream.alloc(n * (heads + 2 * kv_heads) * head)?;
        let mut seen = stream.alloc(n * heads * head)?;
        let (mut gated, mut active) = (stream.alloc(2 * n * inner)?, stream.alloc(n * inner)?);
        let mut logits = stream.alloc(model.config.vocabulary)?;
        let (normalize, rotate) = (kernel("normalize")?, kernel("rotate")?);
        let (attend, swiglu) = (kernel("attend")?, kernel("swiglu")?);
        let (by_row, by_head) = (grid(1, n), grid(heads, n));

        // SAFETY: the kernels were compiled for the sizes that the weights and these buffers have.
        // Every token is in the vocabulary, and `grow` makes room in the cache before a pass runs.
        unsafe {
            stream.launch(&kernel("embed")?, by_row, (&*tokens, embedding, &mut x))?;
            for (layer, [norm_1, to_qkv, from_seen, norm_2, up, down]) in (0u32..).zip(layers) {
                stream.launch(&normalize, by_row, (&x, norm_1, epsilon, &mut normed))?;
                linear(n, &normed, to_qkv, 0.0, &mut qkv)?;
                stream.launch(
                    &rotate,
                    by_row,
                    (&mut qkv, &*position, theta, layer, &mut *cache),
                )?;
                stream.launch(&attend, by_head, (&qkv, &*position, layer, &*cache, &mut seen))?;
                linear(n, &seen, from_seen, 1.0, &mut x)?;
                stream.launch(&normalize, by_row, (&x, norm_2, epsilon, &mut normed))?;
                linear(n, &normed, up, 0.0, &mut gated)?;
                stream.launch(
                    &swiglu,
                    Grid::linear(n * inner),
                    (&gated, n * inner, &mut active),
                )?;
                linear(n, &active, down, 1.0, &mut x)?;
            }
            let (last, mut normed) = (x.view((n - 1) * hidden..)?, stream.alloc(hidden)?);
            stream.launch(&normalize, grid(1, 1), (last, norm, epsilon, &mut normed))?;
            linear(1, &normed, output.as_ref().unwrap_or(embedding), 0.0, &mut logits)?;
            stream.launch(&kernel("pick")?, grid(1, 1), (&logits, n as u32, tokens, position))
        }
    }
}

fn cache_len(config: &Config, tokens: usize) -> usize {
    tokens.next_multiple_of(PAGE).saturating_mul(config.layers * config.kv_heads * 2 * config.head)
}
