//! A tiny Llama model with seeded random weights, and running the program on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, iter};

use safetensors::{Dtype, tensor::TensorView};
use serde::Deserialize;
use serde_json::{Value, json};
use strex::blas::{bf16, f16};
use tempfile::TempDir;

/// The tokenizer has a token for each byte, with the byte's number, and then this special one.
pub(crate) const START: u32 = 256;

const TEMPLATE: &str = "{% for message in messages %}
{{ bos_token }}{{ message.content.strip() }}
  {% endfor %}
{% if add_generation_prompt %}>{% endif %}";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reply {
    pub(crate) prompt_tokens: Vec<u32>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) text: String,
    pub(crate) tokens_per_second: f64,
}

pub(crate) struct Tiny {
    pub(crate) folder: TempDir,
    pub(crate) config: Value,
    /// Each tensor's shape, and its values, which all three types hold exactly.
    pub(crate) tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Tiny {
    pub(crate) fn new() -> Self {
        Self::with(json!({}))
    }

    /// The changes are to `config.json`, and the weights follow them.
    pub(crate) fn with(changes: Value) -> Self {
        let mut config = json!({
            "model_type": "llama", "num_hidden_layers": 2, "hidden_size": 48,
            "intermediate_size": 70, "num_attention_heads": 4, "num_key_value_heads": 2,
            "head_dim": 16, "vocab_size": 257, "max_position_embeddings": 400,
            "rms_norm_eps": 0.01, "rope_theta": 500, "tie_word_embeddings": false,
        });
        merge(&mut config, changes);
        let mut tiny = Self { folder: TempDir::new().unwrap(), config, tensors: BTreeMap::new() };
        tiny.draw_weights();
        tiny.write_weights(Dtype::BF16, 1);
        tiny.write("config.json", &tiny.config);
        tiny.write("tokenizer.json", &tokenizer());
        let settings = json!({ "chat_template": TEMPLATE, "bos_token": { "content": "<s>" } });
        tiny.write("tokenizer_config.json", &settings);
        tiny
    }

    pub(crate) fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap() as usize
    }

    fn draw_weights(&mut self) {
        let [hidden, inner, head, vocabulary] =
            ["hidden_size", "intermediate_size", "head_dim", "vocab_size"].map(|k| self.size(k));
        let [q, kv] = ["num_attention_heads", "num_key_value_heads"].map(|k| self.size(k) * head);
        let mut shapes = vec![
            ("model.embed_tokens".to_owned(), vec![vocabulary, hidden]),
            ("model.norm".to_owned(), vec![hidden]),
        ];
        if self.config["tie_word_embeddings"] != true {
            shapes.push(("lm_head".to_owned(), vec![vocabulary, hidden]));
        }
        for layer in 0..self.size("num_hidden_layers") {
            let parts = [
                ("input_layernorm", vec![hidden]),
                ("self_attn.q_proj", vec![q, hidden]),
                ("self_attn.k_proj", vec![kv, hidden]),
                ("self_attn.v_proj", vec![kv, hidden]),
                ("self_attn.o_proj", vec![hidden, q]),
                ("post_attention_layernorm", vec![hidden]),
                ("mlp.gate_proj", vec![inner, hidden]),
                ("mlp.up_proj", vec![inner, hidden]),
                ("mlp.down_proj", vec![hidden, inner]),
            ];
            shapes
                .extend(parts.map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape)));
        }
        let mut random = fastrand::Rng::with_seed(7);
        for (name, shape) in shapes {
            let middle = if shape.len() == 1 { 1.0 } else { 0.0 };
            let values = iter::repeat_with(|| middle + f32::from(random.i8(-36..=36)) / 128.0);
            let values = values.take(shape.iter().product()).collect();
            self.tensors.insert(format!("{name}.weight"), (shape, values));
        }
    }

    pub(crate) fn write_weights(&self, dtype: Dtype, shards: usize) {
        let encode = |&value: &f32| match dtype {
            Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let _ = fs::remove_file(self.path("model.safetensors"));
        let mut index = BTreeMap::new();
        for shard in 0..shards {
            let file = if shards == 1 { "model".to_owned() } else { format!("part-{shard}") };
            let file = format!("{file}.safetensors");
            let tensors = self.tensors.iter().skip(shard).step_by(shards);
            let tensors = Vec::from_iter(tensors.map(|(name, (shape, values))| {
                index.insert(name, file.clone());
                (name, shape, Vec::from_iter(values.iter().flat_map(encode)))
            }));
            let views = tensors.iter().map(|(name, shape, bytes)| {
                (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
            });
            fs::write(self.path(&file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if shards > 1 {
            self.write("model.safetensors.index.json", &json!({ "weight_map": index }));
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, json: &Value) {
        fs::write(self.path(name), format!("{json:#}")).unwrap();
    }

    /// Changes some keys of one of the JSON files, and nothing else.
    pub(crate) fn edit(&self, name: &str, changes: Value) {
        let mut json = serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap();
        merge(&mut json, changes);
        self.write(name, &json);
    }

    pub(crate) fn chat(&self, prompts: &[&str], tokens: usize) -> Command {
        let mut command = program(prompts, tokens);
        command.arg("--model").arg(self.folder.path());
        command
    }
}

/// The program on the CPU. It has no hub, unless a test gives it one.
pub(crate) fn program(prompts: &[&str], tokens: usize) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strex-chat"));
    command.args(prompts.iter().flat_map(|prompt| ["--prompt", prompt]));
    command.args(["--tokens", &tokens.to_string()]);
    command.env("STREX_PLATFORM", "host").env("HF_ENDPOINT", "nowhere");
    command
}

/// The standard output of a run that must succeed with nothing to say on standard error.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.is_empty(), "{}: {log}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn replies(command: &mut Command) -> Vec<Reply> {
    serde_json::from_str(&output(command.arg("--json"))).unwrap()
}

#[track_caller]
pub(crate) fn assert_fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && log.contains(cause), "wanted {cause:?}: {log}");
    assert!(output.stdout.is_empty());
}

fn merge(json: &mut Value, changes: Value) {
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
}

fn tokenizer() -> Value {
    // A byte-level vocabulary spells the bytes that do not print with the letters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let vocabulary = BTreeMap::from_iter((0..=255u8).map(|byte| match byte {
        33..=126 | 161..=172 | 174.. => (char::from(byte), byte),
        _ => (stand_ins.next().unwrap(), byte),
    }));
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true,
    });
    json!({
        "version": "1.0",
        "added_tokens": [{
            "id": START, "content": "<s>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
    })
}
