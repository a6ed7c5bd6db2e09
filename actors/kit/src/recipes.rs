//! The shipped methods. Each can be printed, and is installed as a skill.

use maestro_protocols::{Code, Problem};
use serde::Serialize;

#[derive(Serialize)]
pub struct Recipe {
    pub name: &'static str,
    pub description: &'static str,
    pub body: &'static str,
    /// With its front matter.
    #[serde(skip)]
    pub skill: &'static str,
}

macro_rules! shipped {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../../config/kit/skills/", $name, ".md")))),+]
    };
}

pub fn all() -> Vec<Recipe> {
    let files = shipped!(
        "method",
        "explore",
        "diagnose",
        "design",
        "council",
        "questionnaire",
        "coach",
        "work",
        "verify",
        "bundle",
        "improve"
    );
    let recipe = |(name, skill): (_, &'static str)| {
        let parts = skill.split_once("description: ").and_then(|(_, rest)| rest.split_once("\n---\n"));
        let (description, body) = parts.expect("a shipped skill's front matter ends with its description");
        Recipe { name, description, body: body.trim_end(), skill }
    };
    files.map(recipe).into()
}

pub fn find(name: &str) -> Result<Recipe, Problem> {
    let unknown =
        || Problem::new(Code::NotFound, format!("There is no recipe `{name}`"), "See `maestro recipe list`");
    all().into_iter().find(|recipe| recipe.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
}
