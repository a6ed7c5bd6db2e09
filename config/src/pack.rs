//! The Workspace Pack: what every seat of a team is told about working together.

use std::path::{Path, PathBuf};

use maestro_protocols::work::team::Role;
use maestro_protocols::{Code, Problem};

use crate::{Home, digest, files};

const SEATS: [&str; 3] = ["supervisor", "lead", "peer"];

pub struct Pack {
    text: String,
    shared: String,
    /// A profile's name and a section, in the order of [`SEATS`].
    seats: Vec<(String, String)>,
}

impl Pack {
    /// The Hub's, which starts as the shipped one.
    pub fn of(home: &Home) -> Result<Self, Problem> {
        let path = home.path().join("SLP.md");
        files::create(&path, include_str!("../kit/SLP.md"))?;
        Self::parse(&path, files::read(&path)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, Problem> {
        let lacks = |marker: String| {
            let message = format!("{} lacks `<!-- slp:{marker} -->`", path.display());
            Problem::new(
                Code::InvalidSlpPack,
                message,
                "Put the marker back, or delete the file to get the shipped pack",
            )
        };
        // Each marker with the text that follows it.
        let mut marked = Vec::<(String, String)>::new();
        for line in text.lines() {
            match line
                .trim()
                .strip_prefix("<!--")
                .and_then(|it| it.strip_suffix("-->")?.trim().strip_prefix("slp:"))
            {
                Some(marker) => marked.push((marker.to_lowercase(), String::new())),
                None => marked.last_mut().into_iter().for_each(|(_, section)| section.extend([line, "\n"])),
            }
        }
        let section = |name: String| {
            marked
                .iter()
                .find(|(marker, _)| *marker == name)
                .map(|(_, it)| it.trim().to_owned())
                .ok_or_else(|| lacks(name))
        };
        let seat = |seat: &str| {
            let named =
                marked.iter().find_map(|(marker, _)| marker.strip_prefix(&format!("profile:{seat}=")));
            Ok((
                named.ok_or_else(|| lacks(format!("profile:{seat}=NAME")))?.to_owned(),
                section(format!("role:{seat}"))?,
            ))
        };
        section("version=3".into())?;
        Ok(Self {
            shared: section("shared".into())?,
            seats: SEATS.into_iter().map(seat).collect::<Result<_, Problem>>()?,
            text,
        })
    }

    fn seat(&self, role: &Role) -> &(String, String) {
        &self.seats[match role {
            Role::Hub | Role::Supervisor => 0,
            Role::Lead => 1,
            Role::Peer(_) => 2,
        }]
    }

    pub fn profile_of(&self, role: &Role) -> &str {
        &self.seat(role).0
    }

    pub fn text_for(&self, role: &Role) -> String {
        format!("{}\n\n{}", self.shared, self.seat(role).1)
    }

    /// Keeps a copy in the Hub, and returns the digest that names it.
    pub fn archive(&self, home: &Home) -> Result<String, Problem> {
        let digest = digest(&self.text);
        files::replace(&Self::archived(home, &digest), &self.text).map(|()| digest)
    }

    pub fn archived(home: &Home, digest: &str) -> PathBuf {
        home.path().join(format!("packs/{digest}.md"))
    }

    pub fn copy_in(root: &Path) -> Result<PathBuf, Problem> {
        files::inside(root, ".maestro/SLP.md")
    }

    /// Copies an archived pack into a repository, over nothing but another such copy.
    pub fn hand_out(home: &Home, pinned: &str, root: &Path) -> Result<(), Problem> {
        let copy = Self::copy_in(root)?;
        if copy.exists() && !Self::archived(home, &digest(files::read(&copy)?)).exists() {
            return Err(Problem::new(
                Code::SlpSnapshotChanged,
                format!("{} has text that a team's pack would overwrite", copy.display()),
                "Move what you want to keep into the home's SLP.md, and delete this one",
            ));
        }
        files::replace(&copy, &files::read(&Self::archived(home, pinned))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pack_saved_on_windows_reads_the_same_and_a_missing_marker_is_named() {
        let (shipped, path) = (include_str!("../kit/SLP.md"), Path::new("SLP.md"));
        let lead = |text: String| {
            Pack::parse(path, text)
                .map(|pack| (pack.profile_of(&Role::Lead).to_owned(), pack.text_for(&Role::Lead)))
        };
        let (profile, text) = lead(shipped.into()).unwrap();
        assert!(
            profile == "lead"
                && text.contains("## The Lead")
                && !text.contains("## A Peer")
                && !text.contains("slp:")
        );
        assert_eq!(
            lead(shipped.replace('\n', "\r\n").replace("slp:role:lead", "slp:Role:Lead")),
            Ok((profile, text))
        );
        assert_eq!(
            lead(shipped.replace("slp:role:peer", "")).unwrap_err().message,
            "SLP.md lacks `<!-- slp:role:peer -->`"
        );
    }
}
