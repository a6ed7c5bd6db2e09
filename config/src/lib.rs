//! The home, its settings and its secrets.

mod contacts;
mod files;
mod home;
mod homes;
mod parse;
mod secrets;
mod settings;

use std::sync::Arc;

use maestro_protocols::{Identity, Level, Problem};
use parking_lot::RwLock;

pub use contacts::{Contact, Contacts};
pub use home::Home;
pub use homes::Homes;
pub use secrets::Secrets;
pub use settings::{EngineKind, GroupReplies, Settings, Telegram, Tool};

/// A home's configuration, shared by the whole daemon.
#[derive(Clone)]
pub struct Config {
    pub home: Home,
    settings: Arc<RwLock<Arc<Settings>>>,
    secrets: Arc<Secrets>,
}

impl Config {
    pub fn load(home: Home) -> Result<Self, Problem> {
        let settings = Settings::read(&home.settings_file())?;
        let secrets = Secrets::read(&home.secrets_file(), std::env::vars_os())?;
        Ok(Self { home, settings: Arc::new(RwLock::new(Arc::new(settings))), secrets: Arc::new(secrets) })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.secrets.clone()
    }

    /// Adds a contact to `maestro.toml` and to the running daemon.
    pub fn add_contact(&self, name: &str, level: Level, handle: &Identity) -> Result<(), Problem> {
        let contacts = contacts::add_to_file(&self.home.settings_file(), name, level, handle)?;
        Arc::make_mut(&mut self.settings.write()).contacts = contacts;
        Ok(())
    }
}
