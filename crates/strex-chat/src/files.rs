//! A model's files, from a folder or from Hugging Face.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

pub(crate) enum Files {
    Folder(PathBuf),
    Hub(hf_hub::HFRepositorySync<hf_hub::RepoTypeModel>),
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
        let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
        let bar = Bar(bar.with_finish(ProgressFinish::AndClear));
        match hub.clone().local_files_only(true).send().or_else(|_| hub.progress(bar).send()) {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            path => path.map(Some).with_context(|| format!("cannot download {name}")),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        let read =
            |path| io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(File::open(path)?));
        self.find(name)?.map(read).transpose().with_context(|| format!("cannot read {name}"))
    }

    pub(crate) fn json(&self, name: &str) -> Result<Option<Value>> {
        let parsed = self.text(name)?.map(|text| serde_json::from_str(&text));
        parsed.transpose().with_context(|| format!("{name} is damaged"))
    }
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        use DownloadEvent::{AggregateProgress, Progress, Start};
        let ProgressEvent::Download(event) = event else { return };
        match event {
            Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            Progress { files } => files.iter().for_each(|f| self.0.set_position(f.bytes_completed)),
            AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => {}
        }
    }
}
