//! Answers prompts with a Llama model, on whatever device this machine has. See `docs/chat.md`.

mod config;
mod files;
mod model;
mod text;
mod weights;

use std::io::{self, Write};
use std::process::ExitCode;
use std::{sync::mpsc, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::model::{Model, Sequence};
use crate::{config::Config, files::Files, text::Text, weights::Weights};

/// Answers prompts with a Llama model, on whatever device this machine has.
#[derive(Parser)]
struct Args {
    /// What to answer. Repeat it to run several requests at once.
    #[arg(long, required = true, allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens in each reply.
    #[arg(long, value_name = "N", default_value_t = 256)]
    tokens: usize,
    /// Print an array with each request's tokens, text and speed, once all have ended.
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Reply {
    prompt_tokens: Vec<u32>,
    tokens: Vec<u32>,
    text: String,
    /// From the first token to the last, so reading the prompt does not count.
    tokens_per_second: f64,
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "strex-chat: {error:#}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let loading = || format!("cannot load the model {}", args.model);
    let files = Files::open(&args.model).with_context(loading)?;
    let (config, text, stops) = describe(&files).with_context(loading)?;
    let (context, mut replies) = (config.context, Vec::new());
    for (number, prompt) in (1..).zip(&args.prompt) {
        let prompt_tokens = text.encode(prompt)?;
        let count = prompt_tokens.len();
        ensure!(
            count < context,
            "prompt {number} has {count} tokens, which leaves no room for a reply in the model's context of {context}"
        );
        replies.push(Reply { prompt_tokens, ..Reply::default() });
    }
    let device = strex::open(0)?;
    let weights = Weights::load(&device.stream(), &files, &config).with_context(loading)?;
    let model = Model::new(&device, config, weights)?;

    // Each stream's callbacks send its tokens here, so one thread drives every request.
    let (sender, arrivals) = mpsc::channel();
    let ask = |index: usize, sequence: &mut Sequence<'_>| {
        let sender = sender.clone();
        anyhow::Ok(
            sequence.next()?.then(move |ids| drop(sender.send((index, ids, Instant::now()))))?,
        )
    };
    let mut running = Vec::new();
    for (index, Reply { prompt_tokens, .. }) in replies.iter().enumerate() {
        let most = args.tokens.min(context - prompt_tokens.len());
        let mut sequence = Sequence::new(&model, prompt_tokens, prompt_tokens.len() + most)?;
        // With two steps queued, the device does not wait while this thread handles a token.
        (0..most.min(2)).try_for_each(|_| ask(index, &mut sequence))?;
        running.push((most > 0).then_some((sequence, most, None)));
    }

    // The first unfinished reply is shown as it comes. The later ones run too, and wait their turn.
    let (mut out, mut turn, mut shown) = (io::stdout().lock(), 0, 0);
    while running.iter().any(Option::is_some) {
        let (index, ids, time) = arrivals.recv()?;
        let Some((sequence, most, start)) = &mut running[index] else { continue };
        let (token, reply) = (ids?[0], &mut replies[index]);
        let seconds = (time - *start.get_or_insert(time)).as_secs_f64();
        reply.tokens_per_second = reply.tokens.len() as f64 / seconds.max(1e-9);
        reply.tokens.push(token);
        reply.text = text.decode(&reply.tokens)?;
        if stops.contains(&token) || reply.tokens.len() == *most {
            running[index] = None;
        } else if reply.tokens.len() + 1 < *most {
            ask(index, sequence)?;
        }
        while let Some(Reply { text, .. }) = replies.get(turn).filter(|_| !args.json) {
            let has_ended = running[turn].is_none();
            let whole = if has_ended { text } else { text.trim_end_matches('\u{FFFD}') };
            write!(out, "{}", whole.get(shown..).unwrap_or_default())?;
            shown = shown.max(whole.len());
            if !has_ended {
                break;
            }
            (turn, shown) = (turn + 1, 0);
            writeln!(out, "{}", if turn < replies.len() { "\n\n---\n" } else { "" })?;
        }
        out.flush()?;
    }
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&replies)?)?;
    }
    Ok(())
}

/// Reads all of a model but its weights. The last part is the tokens that end a reply.
fn describe(files: &Files) -> Result<(Config, Text, Vec<u32>)> {
    let json = files.json("config.json")?.context("there is no config.json")?;
    let config = Config::parse(&json).context("config.json")?;
    let generation = files.json("generation_config.json")?.unwrap_or_default();
    let stops = generation.get("eos_token_id").unwrap_or(&json["eos_token_id"]);
    let stops = serde_json::from_value(stops.clone()).or_else(|_| {
        serde_json::from_value(stops.clone()).map(|one: Option<u32>| Vec::from_iter(one))
    });
    Ok((
        config,
        Text::load(files)?,
        stops.context("eos_token_id must be a token or a list of tokens")?,
    ))
}
