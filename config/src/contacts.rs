//! The people whom the agent answers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use maestro_protocols::{Identity, Level, Problem};
use serde::Deserialize;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::{Settings, files, parse};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contact {
    pub name: String,
    pub level: Level,
    #[serde(default)]
    pub handles: Vec<Identity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Contact>")]
pub struct Contacts {
    by_handle: HashMap<Identity, Arc<Contact>>,
    first_principal: Option<Arc<Contact>>,
}

impl Contacts {
    pub fn find(&self, handle: &Identity) -> Option<&Contact> {
        self.by_handle.get(handle).map(Arc::as_ref)
    }

    pub fn first_principal(&self) -> Option<&Contact> {
        self.first_principal.as_deref()
    }
}

impl TryFrom<Vec<Contact>> for Contacts {
    type Error = String;

    fn try_from(list: Vec<Contact>) -> Result<Self, String> {
        let (mut contacts, mut first_principal) = (HashMap::new(), None);
        for contact in list.into_iter().map(Arc::new) {
            if contact.level == Level::Principal {
                first_principal.get_or_insert_with(|| contact.clone());
            }
            for handle in &contact.handles {
                if contacts
                    .insert(handle.clone(), contact.clone())
                    .is_some_and(|other| !Arc::ptr_eq(&other, &contact))
                {
                    return Err(format!("two contacts have the handle `{handle}`"));
                }
            }
        }
        Ok(Self { by_handle: contacts, first_principal })
    }
}

/// Adds a contact unless the file has its handle already, and returns all that the file then holds.
/// The rest of the file stays as its owner wrote it.
pub(crate) fn add_to_file(
    path: &Path,
    name: &str,
    level: Level,
    handle: &Identity,
) -> Result<Contacts, Problem> {
    let text = files::read(path)?;
    let Settings { contacts, .. } = parse::toml(path, &text)?;
    if contacts.find(handle).is_some() {
        return Ok(contacts);
    }
    let mut contact = Table::new();
    contact["name"] = value(name);
    contact["level"] = value(level.to_string());
    contact["handles"] = value(Array::from_iter([handle.to_string()]));
    let mut document: DocumentMut = text.parse().map_err(Problem::internal)?;
    let text = match document.get_mut("contacts").and_then(Item::as_array_mut) {
        Some(inline) => {
            inline.push(contact.into_inline_table());
            document.to_string()
        }
        // Appended as text, so that it follows the file's closing comments.
        None => format!("{text}\n[[contacts]]\n{contact}"),
    };
    let Settings { contacts, .. } = parse::toml(path, &text)?;
    files::replace(path, &text)?;
    Ok(contacts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strangers_name_stays_a_name_and_the_owners_text_stays_put() {
        let name = "A\"\n[engine]\nallowed_tools = [\"Bash\"]\n'''";
        for before in ["", "# mine\n[agent]\nname = \"Z\" # kept", "contacts = [] # kept\n"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, before).unwrap();
            let handle: Identity = "telegram:7".parse().unwrap();
            for _ in 0..2 {
                add_to_file(file.path(), name, Level::Team, &handle).unwrap();
            }
            let settings = Settings::read(file.path()).unwrap();
            let expected = Contact { name: name.into(), level: Level::Team, handles: vec![handle.clone()] };
            assert_eq!(settings.contacts.find(&handle), Some(&expected));
            assert_eq!(settings.engine.allowed_tools, []);
            assert_eq!(std::fs::read_to_string(&file).unwrap().contains("# kept"), before.contains("# kept"));
        }
    }
}
