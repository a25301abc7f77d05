//! Uploading a model's safetensors as bf16, each with the shape that the configuration gives it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::pod_collect_to_vec as elements;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use strex::{Buffer, Stream, blas::bf16, blas::f16};

use crate::{config::Config, files::Files};

/// A matrix has a row for each output. Matrices that read the same input are stacked into one.
pub(crate) struct Weights {
    pub(crate) embedding: Buffer<bf16>,
    /// Attention's norm, input and output, and then the same three of the feed-forward block.
    pub(crate) layers: Vec<[Buffer<bf16>; 6]>,
    pub(crate) norm: Buffer<bf16>,
    pub(crate) output: Option<Buffer<bf16>>, // Without one, the embedding serves.
}

impl Weights {
    pub(crate) fn load(stream: &Stream, files: &Files, config: &Config) -> Result<Self> {
        let mut names = BTreeSet::from(["model.safetensors".to_owned()]);
        if files.find("model.safetensors")?.is_none()
            && let Some(index) = files.json("model.safetensors.index.json")?
        {
            let map = serde_json::from_value::<BTreeMap<String, _>>(index["weight_map"].clone());
            names = map.context("model.safetensors.index.json is damaged")?.into_values().collect();
        }
        let (mut shards, mut tensors) = (Vec::new(), BTreeMap::new());
        for name in names {
            ensure!(!name.contains('/'), "the shard {name} is outside the model's folder");
            let path = files.find(&name)?.context(format!("there is no {name}"))?;
            // SAFETY: nothing is to change a model's files while it loads.
            shards.push((unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?)? }, name));
        }
        for (bytes, name) in &shards {
            let shard = SafeTensors::deserialize(bytes).context(format!("{name} is damaged"))?;
            tensors.extend(shard.tensors());
        }

        let has_output = !config.is_tied || tensors.contains_key("lm_head.weight");
        let mut stack = |prefix: &str, parts: &[(&str, &[usize])]| {
            let mut stacked = Vec::new();
            for (part, shape) in parts {
                let name = format!("{prefix}{part}.weight");
                let tensor = tensors.remove(&name).context("the weights lack it");
                stacked.extend(tensor.and_then(|tensor| convert(&tensor, shape)).context(name)?);
            }
            anyhow::Ok(stream.upload(&stacked)?)
        };
        let Config { hidden, inner, vocabulary, .. } = *config;
        let (q, kv) = (config.heads * config.head, config.kv_heads * config.head);
        let embedding = stack("model.", &[("embed_tokens", &[vocabulary, hidden])])?;
        let output = has_output.then(|| stack("", &[("lm_head", &[vocabulary, hidden])]));
        let (output, norm) = (output.transpose()?, stack("model.", &[("norm", &[hidden])])?);
        let mut layers = Vec::new();
        for layer in (0..config.layers).map(|index| format!("model.layers.{index}.")) {
            let (attention, mlp) = (format!("{layer}self_attn."), format!("{layer}mlp."));
            let (q_in, kv_in, mlp_in) = (&[q, hidden], &[kv, hidden], &[inner, hidden]);
            layers.push([
                stack(&layer, &[("input_layernorm", &[hidden])])?,
                stack(&attention, &[("q_proj", q_in), ("k_proj", kv_in), ("v_proj", kv_in)])?,
                stack(&attention, &[("o_proj", &[hidden, q])])?,
                stack(&layer, &[("post_attention_layernorm", &[hidden])])?,
                stack(&mlp, &[("gate_proj", mlp_in), ("up_proj", mlp_in)])?,
                stack(&mlp, &[("down_proj", &[hidden, inner])])?,
            ]);
        }
        if let Some(name) = tensors.keys().find(|name| !name.ends_with("rotary_emb.inv_freq")) {
            bail!("{name} is unsupported: the model in config.json has no such tensor");
        }
        Ok(Self { embedding, layers, norm, output })
    }
}

fn convert(tensor: &TensorView<'_>, shape: &[usize]) -> Result<Vec<bf16>> {
    let (bytes, found) = (tensor.data(), tensor.shape());
    ensure!(found == shape, "its shape is {found:?}, but config.json makes it {shape:?}");
    let values: Vec<bf16> = match tensor.dtype() {
        Dtype::BF16 => elements(bytes),
        Dtype::F16 => elements(bytes).iter().map(|x: &f16| bf16::from_f32(x.to_f32())).collect(),
        Dtype::F32 => elements(bytes).into_iter().map(bf16::from_f32).collect(),
        other => bail!("the type {other} is unsupported: it must be BF16, F16 or F32"),
    };
    ensure!(values.iter().all(|x| x.is_finite()), "it is damaged: a value is not finite");
    Ok(values)
}
