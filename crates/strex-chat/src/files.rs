//! A model's files, from a folder or from Hugging Face.

use std::{fs::File, io, path::PathBuf};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytes;
use hf_hub::progress::{DownloadEvent::*, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};

pub(crate) enum Files {
    Folder(PathBuf),
    Hub(HFRepositorySync<RepoTypeModel>),
}

impl Files {
    pub(crate) fn open(model: &str) -> Result<Self> {
        if PathBuf::from(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let is_name = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains('/');
        let parts = model.split_once('/').filter(|(owner, name)| is_name(owner) && is_name(name));
        let (owner, name) = parts.context("it is neither a folder nor a name like OWNER/MODEL")?;
        Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
    }

    /// Downloads the file if it is not on this machine yet. `None` if the model has no such file.
    pub(crate) fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let hub = match self {
            Self::Folder(path) => return Ok(Some(path.join(name)).filter(|path| path.is_file())),
            Self::Hub(hub) => hub.download_file().filename(name),
        };
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
        let bar = Bar(ProgressBar::no_length().with_style(style).with_message(name.to_owned()));
        let cached = hub.clone().local_files_only(true).send();
        let is_new = matches!(cached, Err(HFError::LocalEntryNotFound { .. }));
        match if is_new { hub.progress(bar).send() } else { cached } {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            path => path.map(Some).with_context(|| format!("cannot download {name}")),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        let read = |path| io::read_to_string(DecodeReaderBytes::new(File::open(path)?));
        self.find(name)?.map(read).transpose().with_context(|| format!("cannot read {name}"))
    }

    pub(crate) fn json(&self, name: &str) -> Result<Option<serde_json::Value>> {
        let parsed = self.text(name)?.map(|text| serde_json::from_str(&text));
        parsed.transpose().with_context(|| format!("{name} is damaged"))
    }
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            Progress { files } => files.iter().for_each(|f| self.0.set_position(f.bytes_completed)),
            AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            Complete => {}
        }
    }
}
