//! Runs the program on tiny random models. Nothing is downloaded.

mod hub;
mod reference;
mod refusals;
mod tiny;

use std::fs;
use std::io::Read;
use std::process::Stdio;

use safetensors::Dtype;
use serde_json::json;

use crate::reference::assert_greedy;
use crate::tiny::{Reply, START, Tiny, output, replies};

const PROMPTS: [&str; 3] = ["Hello", "Is it raining in Zürich today?", "-"];

/// More tokens than a piece of a prompt has, and than a block has threads.
fn long_prompt() -> String {
    String::from_iter((0..90).map(|number| format!("{number:02} ")))
}

fn tokens(tiny: &Tiny, most: usize) -> Vec<u32> {
    replies(&mut tiny.chat(&PROMPTS[..1], most)).remove(0).tokens
}

#[test]
fn replies_are_greedy_for_every_shape_of_model() {
    let long = long_prompt();
    for changes in [
        json!({}),
        json!({ "tie_word_embeddings": true, "num_key_value_heads": 4 }),
        json!({ "head_dim": 6, "hidden_size": 37, "num_key_value_heads": 1, "vocab_size": 300 }),
        json!({ "rope_parameters": { "rope_type": "default", "rope_theta": 30.0 } }),
    ] {
        let tiny = Tiny::with(changes);
        let replies = replies(&mut tiny.chat(&[PROMPTS[0], PROMPTS[1], &long], 70));
        assert_eq!(replies.len(), 3);
        for reply in replies {
            assert!(reply.tokens.len() == 70 && reply.tokens_per_second > 0.0, "{reply:?}");
            assert_greedy(&tiny, &reply);
        }
    }
}

#[test]
fn it_is_clean_under_the_sanitizer() {
    let tiny = Tiny::new();
    for (platform, schedule) in [("sim", "late"), ("sim", "eager"), ("host", "late")] {
        // The second reply crosses into a new page of the cache.
        let mut chat = tiny.chat(&["Hi", "Twenty-six letters of text"], 6);
        chat.env("STREX_PLATFORM", platform).env("STREX_SIM_SCHEDULE", schedule);
        let replies = replies(chat.env("STREX_SANITIZE", "1"));
        assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.tokens.len())), [6, 6]);
        replies.iter().for_each(|reply| assert_greedy(&tiny, reply));
    }
}

#[test]
#[ignore = "needs a card: name its platform in STREX_PLATFORM, or use `cargo xtask on-emulator`"]
fn replies_are_greedy_on_a_card() {
    let platform = std::env::var("STREX_PLATFORM").expect("STREX_PLATFORM is cuda or rocm");
    assert!(["cuda", "rocm"].contains(&&*platform), "{platform} is no card's platform");
    let tiny = Tiny::new();
    let mut chat = tiny.chat(&[PROMPTS[0], &long_prompt()], 40);
    let output = chat.env("STREX_PLATFORM", platform).arg("--json").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let replies: [Reply; 2] = serde_json::from_slice(&output.stdout).unwrap();
    replies.iter().for_each(|reply| assert_greedy(&tiny, reply));
}

#[test]
fn requests_that_run_at_once_get_the_replies_that_they_get_alone() {
    let tiny = Tiny::new();
    let together = replies(&mut tiny.chat(&PROMPTS, 50)).into_iter().map(|reply| reply.tokens);
    let alone = PROMPTS.map(|prompt| replies(&mut tiny.chat(&[prompt], 50)).remove(0).tokens);
    assert_eq!(Vec::from_iter(together), alone);
    assert_ne!(alone[0], alone[1]);
}

#[test]
fn the_prompt_goes_through_the_chat_template_and_a_template_file_comes_first() {
    let tiny = Tiny::new();
    let prompt_tokens = || replies(&mut tiny.chat(&[" é<& "], 1)).remove(0).prompt_tokens;
    let bytes = |text: &str| Vec::from_iter(text.bytes().map(u32::from));
    assert_eq!(prompt_tokens(), [vec![START], bytes("é<&\n>")].concat());
    let template = "\u{FEFF}{{ messages[0]['role'] }}\r\n{{ messages[0].content }}\r\n";
    fs::write(tiny.path("chat_template.jinja"), template).unwrap();
    assert_eq!(prompt_tokens(), bytes("user\n é<& "));
}

#[test]
fn every_type_of_weights_gives_the_same_reply_whole_or_in_shards() {
    let tiny = Tiny::new();
    let wanted = tokens(&tiny, 30);
    for (dtype, shards) in [(Dtype::F16, 1), (Dtype::F32, 1), (Dtype::BF16, 3)] {
        tiny.write_weights(dtype, shards);
        assert_eq!(tokens(&tiny, 30), wanted, "{dtype} in {shards}");
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let tiny = Tiny::new();
    tiny.write_weights(Dtype::BF16, 2);
    let wanted = tokens(&tiny, 10);
    for name in ["config", "tokenizer", "tokenizer_config", "model.safetensors.index"] {
        let path = tiny.path(&format!("{name}.json"));
        let text = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
        fs::write(path, format!("\u{FEFF}{text}")).unwrap();
    }
    assert_eq!(tokens(&tiny, 10), wanted);
}

#[test]
fn a_reply_ends_at_its_bound_at_the_end_of_the_context_or_with_a_stop_token() {
    let tiny = Tiny::new();
    let free = tokens(&tiny, usize::MAX);
    assert_eq!(free.len(), 400 - "<Hello\n>".len());
    for most in 0..4 {
        assert_eq!(tokens(&tiny, most), free[..most]);
    }
    let through = |token| &free[..=free.iter().position(|&other| other == token).unwrap()];
    let later = *free.iter().find(|token| !free[..5].contains(token)).unwrap();
    tiny.edit("config.json", json!({ "eos_token_id": free[4] }));
    assert_eq!(tokens(&tiny, 50), through(free[4]));
    tiny.write("generation_config.json", &json!({ "eos_token_id": [1000, later] }));
    assert_eq!(tokens(&tiny, 50), through(later));
}

#[test]
fn plain_output_has_each_reply_in_turn_with_whole_characters() {
    let tiny = Tiny::new();
    let replies = replies(&mut tiny.chat(&PROMPTS, 200));
    for Reply { tokens, text, .. } in &replies {
        let bytes = Vec::from_iter(tokens.iter().filter_map(|&token| u8::try_from(token).ok()));
        assert_eq!(*text, String::from_utf8_lossy(&bytes));
    }
    let texts = Vec::from_iter(replies.into_iter().map(|reply| reply.text));
    assert!(texts[0].contains(|c: char| !c.is_ascii() && c != '\u{FFFD}'), "no character is split");
    assert_eq!(output(&mut tiny.chat(&PROMPTS, 200)), texts.join("\n\n---\n\n") + "\n");
}

/// The reply would take hours, so this ends only if text comes early and the closed pipe stops it.
#[test]
fn text_streams_out_and_a_closed_pipe_ends_the_program_quietly() {
    let tiny = Tiny::with(json!({ "max_position_embeddings": 1 << 20 }));
    let mut chat = tiny.chat(&PROMPTS[..1], 1 << 20);
    let mut child = chat.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
