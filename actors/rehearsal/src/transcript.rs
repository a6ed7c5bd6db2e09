//! A session's memory: an append-only file of JSON lines. Never synced, since it need only survive a kill.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    User { uuid: Uuid, texts: Vec<String> },
    Assistant { text: String },
}

#[derive(Default)]
pub struct Transcript {
    path: PathBuf,
    /// Opened by the first entry: a process that gets no input leaves no transcript.
    file: Option<File>,
    /// A kill left the last line unfinished.
    torn: bool,
    user_texts: Vec<String>,
    unanswered: Vec<Uuid>,
    answered: HashSet<Uuid>,
}

impl Transcript {
    /// A missing file is an empty transcript.
    pub fn load(path: PathBuf) -> anyhow::Result<Self> {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read the transcript {}", path.display()))?,
        };
        let torn = bytes.last().is_some_and(|&byte| byte != b'\n');
        let mut transcript = Self { path, torn, ..Self::default() };
        for entry in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice) {
            transcript.remember(entry);
        }
        Ok(transcript)
    }

    pub fn is_empty(&self) -> bool {
        self.unanswered.is_empty() && self.answered.is_empty()
    }

    /// Whether any assistant message followed this user message.
    pub fn has_answered(&self, uuid: Uuid) -> bool {
        self.answered.contains(&uuid)
    }

    /// Every text block that the user sent, oldest first.
    pub fn user_texts(&self) -> &[String] {
        &self.user_texts
    }

    pub fn append(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.write(&entry).with_context(|| format!("cannot write the transcript {}", self.path.display()))?;
        self.remember(entry);
        Ok(())
    }

    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                self.path.parent().map(fs::create_dir_all).transpose()?;
                unopened.insert(File::options().create(true).append(true).open(&self.path)?)
            }
        };
        let mut line = if std::mem::take(&mut self.torn) { vec![b'\n'] } else { Vec::new() };
        serde_json::to_writer(&mut line, entry)?;
        line.push(b'\n');
        file.write_all(&line)
    }

    fn remember(&mut self, entry: Entry) {
        match entry {
            Entry::User { uuid, texts } => {
                self.unanswered.push(uuid);
                self.user_texts.extend(texts);
            }
            Entry::Assistant { .. } => self.answered.extend(self.unanswered.drain(..)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_costs_nothing_before_or_after_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("projects/session.jsonl");
        let load = || Transcript::load(path.clone()).unwrap();
        let (first, second) = (Uuid::new_v4(), Uuid::new_v4());
        assert!(load().is_empty());

        load().append(Entry::User { uuid: first, texts: vec!["note".into(), "one".into()] }).unwrap();
        load().append(Entry::Assistant { text: "reply".into() }).unwrap();
        File::options().append(true).open(&path).unwrap().write_all(br#"{"type":"us"#).unwrap();
        load().append(Entry::User { uuid: second, texts: vec!["two".into()] }).unwrap();

        let transcript = load();
        assert_eq!(transcript.user_texts(), ["note", "one", "two"]);
        assert!(transcript.has_answered(first));
        assert!(!transcript.has_answered(second));
    }
}
