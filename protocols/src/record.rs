//! How stored keys and values become bytes.

use std::marker::PhantomData;

use bincode::config::{Config, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that one record may take. Without a limit, a corrupt length would abort the process.
pub const RECORD_LIMIT: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the record has version {0}, which this maestro does not know")]
    Version(u8),
    #[error("the record is empty or has bytes left over")]
    Length,
    #[error(transparent)]
    Bincode(#[from] bincode::error::DecodeError),
}

/// A stored value: one version byte, then bincode.
///
/// bincode knows fields and variants by position alone. Appending a variant is safe. For any other
/// change, raise `VERSION`, keep the old shape as a private type and convert it in `upgrade`.
pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u8 = 1;

    fn upgrade(version: u8, _body: &[u8]) -> Result<Self, DecodeError> {
        Err(DecodeError::Version(version))
    }

    fn to_bytes(&self) -> Vec<u8> {
        encode(&(Self::VERSION, self))
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes.split_first().ok_or(DecodeError::Length)? {
            (&version, body) if version == Self::VERSION => decode(body),
            (&version, body) => Self::upgrade(version, body),
        }
    }
}

impl Record for () {}
impl Record for u32 {}
impl Record for String {}

/// A table's key. Its bytes sort as its numbers do, and a tuple's first field is a prefix of it.
pub trait Key: Serialize + DeserializeOwned {
    fn to_key(&self) -> Vec<u8> {
        encode_with(self, standard().with_big_endian().with_fixed_int_encoding())
    }

    fn from_key(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode_with(
            bytes,
            standard().with_big_endian().with_fixed_int_encoding().with_limit::<RECORD_LIMIT>(),
        )
    }
}

impl<K: Serialize + DeserializeOwned> Key for K {}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_with(value, standard())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_with(bytes, standard().with_limit::<RECORD_LIMIT>())
}

fn encode_with(value: &impl Serialize, config: impl Config) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, config).expect("our types use only what bincode can encode")
}

fn decode_with<T: DeserializeOwned>(bytes: &[u8], config: impl Config) -> Result<T, DecodeError> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, config)?;
    if used == bytes.len() { Ok(value) } else { Err(DecodeError::Length) }
}

/// Names a sorted map in the store, and the types it holds.
pub struct Table<K, V> {
    pub name: &'static str,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> Table<K, V> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Table<K, V> {}

/// Where an item stands in a queue. The store hands these out in rising order and never twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, serde::Deserialize)]
pub struct Position(pub u64);

/// A table that any actor may append to and one actor empties.
pub type Queue<V> = Table<Position, V>;
