//! How often each scripted step has been tried. Kept on disk, because `[[crash x1]]` must outlive its crash.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{Seek, Write},
    path::PathBuf,
};

use anyhow::Context;

use crate::script::Cue;

pub struct Attempts {
    directory: PathBuf,
}

impl Attempts {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// Records one more attempt and returns its number.
    pub fn count(&self, cue: &Cue) -> anyhow::Result<u64> {
        let mut hasher = DefaultHasher::new();
        (cue.script, cue.replies).hash(&mut hasher);
        let path = self.directory.join(format!("{:016x}", hasher.finish()));
        // One appended byte per attempt, so that concurrent sessions need no lock.
        let tally = || {
            fs::create_dir_all(&self.directory)?;
            let mut file = File::options().create(true).append(true).open(&path)?;
            file.write_all(b"|")?;
            file.stream_position()
        };
        tally().with_context(|| format!("cannot count an attempt in {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_of_each_script_has_a_count_that_outlives_the_process() {
        let directory = tempfile::tempdir().unwrap();
        let counts = [("a", 0), ("a", 0), ("a", 1), ("b", 0), ("a", 0)].map(|(script, replies)| {
            let attempts = Attempts::new(directory.path().join("attempts"));
            attempts.count(&Cue { script, replies, ..Cue::default() }).unwrap()
        });
        assert_eq!(counts, [1, 2, 1, 1, 3]);
    }
}
