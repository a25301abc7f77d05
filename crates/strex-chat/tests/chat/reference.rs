//! The model in plain `f32` loops, as the judge of the program's tokens.

use crate::tiny::{Reply, Tiny};

/// The logits spread over several units. Rounding activations to bf16 moves them by less than this.
const NEAR_TIE: f32 = 0.05;

/// Checks that each token of the reply is the likeliest after those before it, but for near ties.
#[track_caller]
pub(crate) fn assert_greedy(tiny: &Tiny, reply: &Reply) {
    let mut cache = vec![Vec::new(); tiny.size("num_hidden_layers")];
    let mut logits = Vec::new();
    for &token in &reply.prompt_tokens {
        logits = step(tiny, &mut cache, token);
    }
    assert!(!reply.tokens.is_empty());
    for (place, &token) in reply.tokens.iter().enumerate() {
        let gap = logits.iter().copied().fold(f32::MIN, f32::max) - logits[token as usize];
        assert!(gap <= NEAR_TIE, "token {place} loses by {gap}: {reply:?} of {}", tiny.config);
        logits = step(tiny, &mut cache, token);
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The cache has each layer's keys and values, by position.
fn step(tiny: &Tiny, cache: &mut [Vec<[Vec<f32>; 2]>], token: u32) -> Vec<f32> {
    let (config, head, hidden) = (&tiny.config, tiny.size("head_dim"), tiny.size("hidden_size"));
    let theta = config["rope_parameters"]["rope_theta"].as_f64().or(config["rope_theta"].as_f64());
    let epsilon = config["rms_norm_eps"].as_f64().unwrap() as f32;
    let group = tiny.size("num_attention_heads") / tiny.size("num_key_value_heads");

    let weight = |name: &str| &tiny.tensors[&format!("{name}.weight")].1;
    let linear =
        |name: &str, x: &[f32]| Vec::from_iter(weight(name).chunks(x.len()).map(|w| dot(w, x)));
    let norm = |name: &str, x: &[f32]| {
        let size = (dot(x, x) / hidden as f32 + epsilon).sqrt();
        Vec::from_iter(x.iter().zip(weight(name)).map(|(x, scale)| x / size * scale))
    };
    let add = |x: &mut [f32], y: Vec<f32>| x.iter_mut().zip(y).for_each(|(x, y)| *x += y);
    let position = cache[0].len() as f64;
    let rotate = |x: Vec<f32>| {
        Vec::from_iter((0..x.len()).map(|i| {
            let exponent = -2.0 * (i % (head / 2)) as f64 / head as f64;
            let (sin, cos) = (position * theta.unwrap().powf(exponent)).sin_cos();
            let partner = if i % head < head / 2 { -x[i + head / 2] } else { x[i - head / 2] };
            x[i] * cos as f32 + partner * sin as f32
        }))
    };

    let mut x = weight("model.embed_tokens")[token as usize * hidden..][..hidden].to_vec();
    for (layer, past) in cache.iter_mut().enumerate() {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let normed = norm(&name("input_layernorm"), &x);
        let [q, k, v] =
            ["q", "k", "v"].map(|p| linear(&name(&format!("self_attn.{p}_proj")), &normed));
        past.push([rotate(k), v]);
        let mut seen = Vec::new();
        for (index, query) in rotate(q).chunks(head).enumerate() {
            let start = index / group * head;
            let score = |key: &[f32]| dot(query, &key[start..]) / (head as f32).sqrt();
            let weights = Vec::from_iter(past.iter().map(|[key, _]| score(key).exp()));
            let column = |i: usize| Vec::from_iter(past.iter().map(|[_, value]| value[start + i]));
            let total: f32 = weights.iter().sum();
            seen.extend((0..head).map(|i| dot(&weights, &column(i)) / total));
        }
        add(&mut x, linear(&name("self_attn.o_proj"), &seen));
        let normed = norm(&name("post_attention_layernorm"), &x);
        let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|part| linear(&name(part), &normed));
        let active = Vec::from_iter(gate.iter().zip(up).map(|(g, up)| g / (1.0 + (-g).exp()) * up));
        add(&mut x, linear(&name("mlp.down_proj"), &active));
    }
    let output =
        if config["tie_word_embeddings"] == true { "model.embed_tokens" } else { "lm_head" };
    linear(output, &norm("model.norm", &x))
}
