//! The model on a device, and one sequence's way through it.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use strex::blas::{Blas, Gemm, bf16};
use strex::{Buffer, Device, Download, ErrorKind, Graph, Grid, Module};

use crate::{config::Config, weights::Weights};

/// The cache grows by this many positions at a time.
const PAGE: usize = 32;
/// A prompt is read in pieces of this many tokens, which bounds the activations' memory.
const PIECE: usize = 256;

/// What all sequences share. They only read it, so their streams do not wait for each other.
pub(crate) struct Model {
    config: Config,
    weights: Weights,
    kernels: Module,
    threads: u32,
}

impl Model {
    pub(crate) fn new(device: &Device, config: Config, weights: Weights) -> Result<Self> {
        let Config { layers, hidden, inner, vocabulary, heads, kv_heads, head, .. } = config;
        let threads = if device.info().is_gpu { 256 } else { 1 };
        let sizes = format!(
            "-DTHREADS={threads} -DPAGE={PAGE} -DLAYERS={layers} -DHIDDEN={hidden} -DINNER={inner} \
             -DVOCABULARY={vocabulary} -DHEADS={heads} -DKV_HEADS={kv_heads} -DHEAD={head}"
        );
        let options = Vec::from_iter(sizes.split(' '));
        let kernels = device.compile_with(include_str!("kernels.cu"), &options)?;
        Ok(Self { config, weights, kernels, threads })
    }
}

/// A prompt and its reply, on a stream of their own. No method waits for the device.
pub(crate) struct Sequence<'a> {
    model: &'a Model,
    blas: Blas,
    cache: Buffer<bf16>,
    /// The input of the next pass. A pass leaves its chosen token in the first element.
    tokens: Buffer<u32>,
    /// How many tokens the cache holds. It is on the device, so that one graph serves every step.
    position: Buffer<u32>,
    /// What `position` will be once the queued work has run.
    length: usize,
    step: Option<Graph>,
}

impl<'a> Sequence<'a> {
    /// Queues the prompt. The sequence can grow to `most` tokens.
    pub(crate) fn new(model: &'a Model, prompt: &[u32], most: usize) -> Result<Self> {
        let is_known = |&token: &u32| (token as usize) < model.config.vocabulary;
        ensure!(prompt.iter().all(is_known), "the tokenizer gives a token beyond vocab_size");
        ensure!(!prompt.is_empty(), "the chat template gives no tokens");
        let stream = model.weights.norm.device().new_stream()?;
        let blas = match Blas::new(&stream) {
            Err(error) if error.kind() == ErrorKind::Absent => {
                let _ = writeln!(io::stderr(), "strex-chat: using a slow matrix product: {error}");
                Blas::without_library(&stream)?
            }
            blas => blas?,
        };
        let cache = stream.alloc(cache_len(&model.config, most))?;
        let (tokens, position) = (stream.alloc(PIECE)?, stream.zeros(1)?);
        let mut this = Self { model, blas, cache, tokens, position, length: 0, step: None };
        for piece in prompt.chunks(PIECE) {
            stream.upload_into(this.tokens.view_mut(..piece.len())?, piece)?;
            this.grow(piece.len())?;
            this.pass(piece.len())?;
        }
        Ok(this)
    }

    /// Queues the download of the reply's next token, with the step that makes it.
    pub(crate) fn next(&mut self) -> Result<Download<u32>> {
        let stream = self.blas.stream().clone();
        let step = match self.step.take() {
            // The prompt's pass has made the first token.
            None => stream.capture(|| self.pass(1))?.0,
            Some(step) => self.grow(1).and_then(|()| stream.replay(&step)).map(|()| step)?,
        };
        self.step = Some(step);
        Ok(stream.download_async(self.tokens.view(..1)?)?)
    }

    /// Makes room for more tokens. The cache keeps its address, so the graph stays valid.
    fn grow(&mut self, tokens: usize) -> strex::Result<()> {
        self.length += tokens;
        Ok(())
    }

    /// Queues the model for the first `n` of `tokens`, and picks the token that follows them.
    fn pass(&mut self, n: usize) -> strex::Result<()> {
        let Self { model, blas, cache, tokens, position, .. } = self;
        let Model { config, weights, kernels, threads } = model;
        let Config { hidden, inner, heads, kv_heads, head, epsilon, theta, .. } = *config;
        let (stream, kernel) = (blas.stream(), |name| kernels.kernel(name));
        let grid =
            |across: usize, n: usize| Grid::new([across as u32, n as u32, 1], [*threads, 1, 1]);
        // `y = x · wᵀ + beta · y`, for as many rows as `x` has.
        let linear = |x: &Buffer<bf16>, rows, w: &Buffer<bf16>, beta, y: &mut Buffer<f32>| {
            let product = Gemm::new(rows, y.len() / rows, x.len() / rows);
            blas.gemm(product.transpose_b().with_beta(beta), x, w, y)
        };
        let (mut x, mut normed) = (stream.alloc(n * hidden)?, stream.alloc(n * hidden)?);
        let mut qkv = stream.alloc(n * (heads + 2 * kv_heads) * head)?;
        let (mut seen, mut logits) =
            (stream.alloc(n * heads * head)?, stream.alloc(config.vocabulary)?);
        let (mut gated, mut active) = (stream.alloc(2 * n * inner)?, stream.alloc(n * inner)?);
        let (normalize, each) = (kernel("normalize")?, grid(1, n));

        // SAFETY: the kernels were compiled for the sizes that the weights and these buffers have.
        // Every token is in the vocabulary, and `grow` makes room in the cache before a pass runs.
        unsafe {
            stream.launch(&kernel("embed")?, each, (&*tokens, &weights.embedding, &mut x))?;
            for (layer, [norm_1, to_qkv, from_seen, norm_2, up, down]) in
                (0u32..).zip(&weights.layers)
            {
                stream.launch(&normalize, each, (&x, norm_1, epsilon, &mut normed))?;
                linear(&normed, n, to_qkv, 0.0, &mut qkv)?;
                let arguments = (&mut qkv, &*position, theta, layer, &mut *cache);
                stream.launch(&kernel("rotate")?, each, arguments)?;
                let arguments = (&qkv, &*position, layer, &*cache, &mut seen);
                stream.launch(&kernel("attend")?, grid(heads, n), arguments)?;
                linear(&seen, n, from_seen, 1.0, &mut x)?;
                stream.launch(&normalize, each, (&x, norm_2, epsilon, &mut normed))?;
                linear(&normed, n, up, 0.0, &mut gated)?;
                let arguments = (&gated, n * inner, &mut active);
                stream.launch(&kernel("swiglu")?, Grid::linear(n * inner), arguments)?;
                linear(&active, n, down, 1.0, &mut x)?;
            }
            let (last, mut normed) = (x.view((n - 1) * hidden..)?, stream.alloc(hidden)?);
            stream.launch(&normalize, grid(1, 1), (last, &weights.norm, epsilon, &mut normed))?;
            linear(
                &normed,
                1,
                weights.output.as_ref().unwrap_or(&weights.embedding),
                0.0,
                &mut logits,
            )?;
            stream.launch(&kernel("pick")?, grid(1, 1), (&logits, n as u32, tokens, position))
        }
    }
}

fn cache_len(config: &Config, tokens: usize) -> usize {
    let entries = config.layers * config.kv_heads * 2 * config.head;
    entries.saturating_mul(tokens.next_multiple_of(PAGE))
}
