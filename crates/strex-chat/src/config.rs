//! A model's sizes and constants, checked against what the kernels can do.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::files::Files;

/// Every size is from 1 to 2²⁴, so the kernels' indices cannot overflow.
pub(crate) struct Config {
    pub(crate) layers: usize,
    pub(crate) hidden: usize,
    pub(crate) inner: usize,
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head: usize,
    pub(crate) vocabulary: usize,
    pub(crate) context: usize,
    pub(crate) epsilon: f32,
    pub(crate) theta: f32,
    pub(crate) is_tied: bool,
    pub(crate) stop_tokens: Vec<u32>,
}

impl Config {
    /// What is left out has the default that it has in `transformers`.
    pub(crate) fn load(files: &Files) -> Result<Self> {
        let json = files.json("config.json")?.context("there is no config.json")?;
        let get = |key: &str| json.pointer(&format!("/{key}")).filter(|value| !value.is_null());
        ensure!(get("model_type").is_some(), "config.json has no model_type");
        let implemented = json!({
            "model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_act": "silu",
            "attention_bias": false, "mlp_bias": false, "quantization_config": null,
            "rope_scaling": null, "rope_parameters/rope_type": "default", "rope_parameters/factor": null,
        });
        for (key, only) in implemented.as_object().into_iter().flatten() {
            let given = get(key).unwrap_or(only);
            ensure!(given == only, "{key} {given} is unsupported: it must be {only}");
        }
        let size = |key: &str, default: Option<usize>| {
            let size = get(key).map_or(default, |size| size.as_u64().map(|size| size as usize));
            let size = size.filter(|size| (1..=1 << 24).contains(size));
            size.with_context(|| format!("config.json needs {key}, a whole number from 1 to 2²⁴"))
        };
        let real = |key: &str, default: f32| {
            let real = get(key).map_or(Some(default), |real| real.as_f64().map(|real| real as f32));
            let real = real.filter(|real| real.is_normal() && *real > 0.0);
            real.with_context(|| format!("{key} must be a positive number"))
        };
        let (hidden, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let kv_heads = size("num_key_value_heads", Some(heads))?;
        let head = size("head_dim", Some(hidden / heads))?;
        ensure!(heads % kv_heads == 0, "num_key_value_heads must divide num_attention_heads");
        ensure!(head % 2 == 0 && head <= 256, "head_dim must be even and at most 256, not {head}");
        ensure!(heads <= 1 << 16, "num_attention_heads must be at most 65536, not {heads}");
        let generation = files.json("generation_config.json")?.unwrap_or_default();
        let stops = match generation.get("eos_token_id").unwrap_or(&json["eos_token_id"]) {
            list @ Value::Array(_) => serde_json::from_value(list.clone()),
            one => serde_json::from_value::<Option<u32>>(one.clone()).map(Vec::from_iter),
        };
        Ok(Self {
            layers: size("num_hidden_layers", None)?,
            inner: size("intermediate_size", None)?,
            vocabulary: size("vocab_size", None)?,
            context: size("max_position_embeddings", Some(2048))?,
            epsilon: real("rms_norm_eps", 1e-6)?,
            theta: real("rope_parameters/rope_theta", real("rope_theta", 1e4)?)?,
            is_tied: json["tie_word_embeddings"] == true,
            stop_tokens: stops.context("eos_token_id must be a token or a list of tokens")?,
            hidden,
            heads,
            kv_heads,
            head,
        })
    }
}
