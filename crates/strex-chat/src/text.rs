//! From a prompt to tokens, through the model's own chat template, and from tokens to text.

use anyhow::{Context, Result, anyhow, ensure};
use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig, value::Serde};
use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::files::Files;

pub(crate) struct Text {
    tokenizer: Tokenizer,
    jinja: Environment<'static>,
}

impl Text {
    pub(crate) fn load(files: &Files) -> Result<Self> {
        let json = files.json("tokenizer.json")?.context("there is no tokenizer.json")?;
        // The library allocates a table as long as the highest token.
        let mut ids = json["model"]["vocab"].as_object().into_iter().flat_map(|ids| ids.values());
        ensure!(ids.all(|id| id.as_u64() < Some(1 << 24)), "tokenizer.json has a token beyond 2²⁴");
        let tokenizer = tokenizers::from_str(&json.to_string()).map_err(|error| anyhow!(error));
        let tokenizer = tokenizer.context("tokenizer.json is damaged or unsupported")?;
        let settings = files.json("tokenizer_config.json")?.unwrap_or_default();
        let file = files.text("chat_template.jinja")?;
        let template = file.as_deref().or(settings["chat_template"].as_str());
        let template = template.context("there is no chat template")?.replace("\r\n", "\n");

        // As `transformers` sets Jinja up. The fuel ends a template that would run for ever.
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_fuel(Some(1_000_000));
        let raise = |text: String| Err::<(), _>(Error::new(ErrorKind::InvalidOperation, text));
        jinja.add_function("raise_exception", raise);
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            if let Value::String(token) = settings[name].get("content").unwrap_or(&settings[name]) {
                jinja.add_global(name, token.clone());
            }
        }
        jinja.add_template_owned("chat", template).context("the chat template is damaged")?;
        Ok(Self { tokenizer, jinja })
    }

    pub(crate) fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let messages = json!([{ "role": "user", "content": prompt }]);
        let values = json!({ "messages": messages, "add_generation_prompt": true, "tools": null });
        let chat = self.jinja.get_template("chat")?.render(Serde(&values))?;
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        let encoded = self.tokenizer.encode(chat, &options).wait().map_err(|e| anyhow!(e))?;
        Ok(encoded.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// Leaves special tokens out. A character that lacks its last bytes becomes U+FFFD.
    pub(crate) fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, &DecodeOptions::default()).map_err(|error| anyhow!(error))
    }
}
