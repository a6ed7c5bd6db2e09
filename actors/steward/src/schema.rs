//! Turns any stored row into JSON, by the types that its table is declared with.

use std::collections::HashMap;

use anyhow::{Context, Result};
use maestro_protocols::record::{Key, Record, Table};
use maestro_protocols::tables::{self, Visitor};
use maestro_runtime::store::Row;
use serde::Serialize;
use serde_json::json;

#[derive(Serialize)]
struct Line<'a, K, V> {
    table: &'a str,
    key: K,
    value: V,
}

type Decoder = fn(&Row) -> Result<String>;

pub struct Schema(HashMap<&'static str, Decoder>);

impl Visitor for Schema {
    fn table<K: Key, V: Record>(&mut self, table: Table<K, V>) {
        self.0.insert(table.name, |row| {
            let line =
                Line { table: row.table, key: K::from_key(row.key)?, value: V::from_bytes(row.value)? };
            Ok(serde_json::to_string(&line)?)
        });
    }
}

impl Schema {
    pub fn current() -> Self {
        let mut schema = Self(HashMap::new());
        tables::visit_all(&mut schema);
        schema
    }

    pub fn decode(&self, row: &Row) -> Result<String> {
        self.0.get(row.table).context("this maestro has no such table")?(row)
    }

    /// A row that cannot be decoded is given as its bytes, so that an export leaves nothing out.
    pub fn export(&self, row: &Row) -> String {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        self.decode(row).unwrap_or_else(|error| {
            let error = format!("{error:#}");
            json!({ "table": row.table, "key": hex(row.key), "value": hex(row.value), "error": error })
                .to_string()
        })
    }
}
