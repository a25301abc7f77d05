//! Answers prompts with a Llama model, on whatever device this machine has. See `docs/chat.md`.

mod config;
mod files;
mod model;
mod text;
mod weights;

use std::io::{self, Write};
use std::{process::ExitCode, sync::mpsc, time::Instant};

use anyhow::{Context, Result, ensure};

use crate::model::{Model, Sequence};
use crate::{config::Config, files::Files, text::Text};

#[derive(clap::Parser)]
#[command(about)]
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
    tokens_per_second: f64,
}

fn main() -> ExitCode {
    let args: Args = clap::Parser::parse();
    let Err(error) = run(&args) else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "strex-chat: {}: {error:#}", args.model);
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let files = Files::open(&args.model)?;
    let (config, text, mut replies) = (Config::load(&files)?, Text::load(&files)?, Vec::new());
    for (number, prompt) in (1..).zip(&args.prompt) {
        let prompt_tokens = text.encode(prompt).context("cannot apply the chat template")?;
        let (count, max) = (prompt_tokens.len(), config.context);
        ensure!(count < max, "prompt {number} has {count} tokens, too many for a context of {max}");
        replies.push(Reply { prompt_tokens, ..Reply::default() });
    }
    let model = Model::load(&strex::open(0)?, &files, &config)?;

    // Each stream's callbacks send its tokens here, so one thread drives every request.
    let ((sender, arrivals), mut running) = (mpsc::channel(), Vec::new());
    let ask = |index: usize, sequence: &mut Sequence<'_>| {
        let sender = sender.clone();
        sequence.next()?.then(move |token| drop(sender.send((index, token, Instant::now()))))
    };
    for (index, Reply { prompt_tokens, .. }) in replies.iter().enumerate() {
        let most = args.tokens.min(config.context - prompt_tokens.len());
        let mut sequence = Sequence::new(&model, prompt_tokens, most)?;
        // With two steps queued, the device does not wait while this thread handles a token.
        (0..most.min(2)).try_for_each(|_| ask(index, &mut sequence))?;
        running.push((most > 0).then_some((sequence, most, None)));
    }

    let (mut out, mut turn, mut shown) = (io::stdout().lock(), 0, 0);
    while running.iter().any(Option::is_some) {
        let (index, token, time) = arrivals.recv()?;
        let Some((sequence, most, first_time)) = &mut running[index] else { continue };
        let (token, reply) = (token?[0], &mut replies[index]);
        let seconds = (time - *first_time.get_or_insert(time)).as_secs_f64();
        reply.tokens_per_second = reply.tokens.len() as f64 / seconds.max(1e-9);
        reply.tokens.push(token);
        reply.text = text.decode(&reply.tokens)?;
        if config.stop_tokens.contains(&token) || reply.tokens.len() == *most {
            running[index] = None;
        } else if reply.tokens.len() + 1 < *most {
            ask(index, sequence)?;
        }
        // The first unfinished reply is shown as it comes, less a character that lacks some bytes.
        while let Some(Reply { text, .. }) = replies.get(turn).filter(|_| !args.json) {
            let has_ended = running[turn].is_none();
            let ready = if has_ended { text } else { text.trim_end_matches('\u{FFFD}') };
            write!(out, "{}", ready.get(shown..).unwrap_or_default())?;
            shown = shown.max(ready.len());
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
