//! What the program cannot run gives status 1, and a message that names the cause.

use std::fs;

use safetensors::Dtype;
use serde_json::json;

use crate::tiny::{Tiny, assert_fails, program, replies};

#[track_caller]
fn assert_refused(tiny: &Tiny, cause: &str) {
    assert_fails(&mut tiny.chat(&["Hello"], 4), cause);
}

#[test]
fn a_configuration_that_is_unsupported_or_does_not_fit_the_weights() {
    for (changes, cause) in [
        (
            json!({ "model_type": "gpt2", "hidden_size": null }),
            "model_type \"gpt2\" is unsupported",
        ),
        (json!({ "model_type": null }), "model_type"),
        (json!({ "architectures": ["LlamaForTokenClassification"] }), "TokenClassification"),
        (json!({ "hidden_act": "gelu" }), "hidden_act \"gelu\" is unsupported"),
        (json!({ "attention_bias": true }), "attention_bias true is unsupported"),
        (json!({ "mlp_bias": true }), "mlp_bias true is unsupported"),
        (json!({ "rope_scaling": { "factor": 8 } }), "rope_scaling {\"factor\":8} is unsupported"),
        (json!({ "rope_parameters": { "rope_type": "yarn" } }), "\"yarn\" is unsupported"),
        (json!({ "quantization_config": {} }), "quantization_config {} is unsupported"),
        (json!({ "hidden_size": null }), "needs hidden_size"),
        (json!({ "num_attention_heads": 0 }), "needs num_attention_heads"),
        (json!({ "vocab_size": u64::MAX }), "needs vocab_size"),
        (json!({ "intermediate_size": -70 }), "needs intermediate_size"),
        (json!({ "num_key_value_heads": 3 }), "must divide"),
        (json!({ "head_dim": 15 }), "head_dim must be even"),
        (json!({ "rope_theta": 0 }), "rope_theta must be a positive number"),
        (json!({ "rms_norm_eps": "small" }), "rms_norm_eps must be a positive number"),
        (json!({ "eos_token_id": "</s>" }), "eos_token_id must be a token"),
        (json!({ "vocab_size": 999 }), "shape is [257, 48], but config.json makes it [999, 48]"),
        (json!({ "num_key_value_heads": 4 }), "layers.0.self_attn.k_proj.weight: its shape"),
        (json!({ "num_hidden_layers": 1 << 24 }), "layers.2.input_layernorm.weight: the weights"),
        (json!({ "num_hidden_layers": 1 }), "layers.1.input_layernorm.weight is unsupported"),
    ] {
        let tiny = Tiny::new();
        tiny.edit("config.json", changes);
        assert_refused(&tiny, cause);
    }
}

#[test]
fn a_file_that_is_cut_short_or_missing() {
    for (name, if_missing) in [
        ("config.json", "there is no config.json"),
        ("tokenizer.json", "there is no tokenizer.json"),
        ("tokenizer_config.json", "there is no chat template"),
        ("model.safetensors.index.json", "there is no model.safetensors"),
        ("part-1.safetensors", "there is no part-1.safetensors"),
    ] {
        let tiny = Tiny::new();
        tiny.write_weights(Dtype::BF16, 2);
        let bytes = fs::read(tiny.path(name)).unwrap();
        for len in [bytes.len() - 1, 20, 0] {
            fs::write(tiny.path(name), &bytes[..len]).unwrap();
            assert_refused(&tiny, &format!("{name} is damaged"));
        }
        fs::remove_file(tiny.path(name)).unwrap();
        assert_refused(&tiny, if_missing);
    }
}

#[test]
fn weights_that_the_kernels_cannot_use() {
    let mut tiny = Tiny::new();
    tiny.write_weights(Dtype::I32, 1);
    assert_refused(&tiny, "the type I32 is unsupported");

    tiny.tensors.insert("model.norm.bias".into(), (vec![1], vec![0.0]));
    tiny.write_weights(Dtype::BF16, 1);
    assert_refused(&tiny, "model.norm.bias is unsupported");

    tiny.tensors.get_mut("lm_head.weight").unwrap().1[99] = f32::NAN;
    tiny.write_weights(Dtype::BF16, 2);
    assert_refused(&tiny, "lm_head.weight: it is damaged");

    tiny.edit("model.safetensors.index.json", json!({ "weight_map": { "x": "../other" } }));
    assert_refused(&tiny, "outside the model's folder");
}

#[test]
fn weights_that_overflow_keep_the_kernels_in_bounds() {
    let mut tiny = Tiny::new();
    tiny.tensors.values_mut().flat_map(|(_, values)| values).for_each(|value| *value *= 1e37);
    tiny.write_weights(Dtype::BF16, 1);
    let replies = replies(tiny.chat(&["Hi"], 3).env("STREX_SANITIZE", "1"));
    assert_eq!(replies[0].tokens, [0; 3]);
}

#[test]
fn a_chat_template_that_fails() {
    let spin = "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}";
    for (template, cause) in [
        ("{% if %}", "the chat template is damaged"),
        ("{{ raise_exception('Give a system message') }}", "Give a system message"),
        (spin, "ran out of fuel"),
        ("", "gives no tokens"),
    ] {
        let tiny = Tiny::new();
        tiny.edit("tokenizer_config.json", json!({ "chat_template": template }));
        assert_refused(&tiny, cause);
    }
}

#[test]
fn a_token_beyond_the_vocabulary() {
    assert_refused(&Tiny::with(json!({ "vocab_size": 256 })), "the token 256 is beyond vocab_size");
    let tiny = Tiny::new();
    tiny.edit("tokenizer.json", json!({ "model": { "type": "BPE", "vocab": { "a": u32::MAX } } }));
    assert_refused(&tiny, "tokenizer.json has a token beyond");
}

#[test]
fn a_prompt_that_leaves_no_room_in_the_context() {
    let tiny = Tiny::with(json!({ "max_position_embeddings": 9 }));
    assert_eq!(replies(&mut tiny.chat(&["Hello"], 4))[0].tokens.len(), 1);
    let cause = "prompt 2 has 9 tokens, too many for a context of 9";
    assert_fails(&mut tiny.chat(&["Hello", "Hello!"], 4), cause);
}

#[test]
fn a_model_that_is_neither_a_folder_nor_a_name() {
    for model in ["/no/such/folder", "./missing", "missing", "a/b/c", ""] {
        assert_fails(program(&["Hi"], 1).args(["--model", model]), "neither a folder nor a name");
    }
}
