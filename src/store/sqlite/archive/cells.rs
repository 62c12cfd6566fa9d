//! A row's fields as hashes, by which rows that ask the same question are told apart.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rusqlite::types::{FromSql, FromSqlResult, ValueRef};
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::store::sqlite::format::fingerprint;
use crate::text::name_key;

type Hash = [u8; 8];

/// The name and the value of each field but the id, sorted.
pub(super) struct Cells(Vec<[Hash; 2]>);

/// How far two rows are apart. The least is the closest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Distance {
    /// The fields that both have, with different values.
    pub(super) differing: usize,
    equal: Reverse<usize>,
}

/// The names that all rows so far have.
#[derive(Default)]
pub(super) struct SharedNames(Option<BTreeSet<Hash>>);

impl Cells {
    /// Also says whether the row has an id of its own.
    pub(super) fn of(row: &Value, id_field: &str) -> (Self, bool) {
        let (mut cells, mut has_id) = (Vec::new(), false);
        let id_key = name_key(id_field);
        for (name, value) in row.as_object().into_iter().flatten() {
            if name_key(name) == id_key {
                has_id |= !value.is_null() && value != "";
            } else {
                cells.push([xxh3_64(name.as_bytes()).to_le_bytes(), fingerprint(value).to_le_bytes()]);
            }
        }
        cells.sort_unstable();
        (Self(cells), has_id)
    }

    pub(super) fn distance(&self, other: &Self) -> Distance {
        let (mut differing, mut equal) = (0, 0);
        for [name, value] in &self.0 {
            match other.value(*name) {
                Some(others) if others == *value => equal += 1,
                Some(_) => differing += 1,
                None => {}
            }
        }
        Distance { differing, equal: Reverse(equal) }
    }

    /// For a blob, from which they can be read back.
    pub(super) fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened().as_flattened()
    }

    fn value(&self, name: Hash) -> Option<Hash> {
        self.0.binary_search_by_key(&name, |cell| cell[0]).ok().map(|position| self.0[position][1])
    }
}

impl SharedNames {
    pub(super) fn add(&mut self, cells: &Cells) {
        let names = self.0.get_or_insert_with(|| cells.0.iter().map(|cell| cell[0]).collect());
        names.retain(|&name| cells.value(name).is_some());
    }

    /// A hash of the row's values under these names.
    pub(super) fn values_in(&self, cells: &Cells) -> i64 {
        let mut hasher = Xxh3Default::new();
        self.0.iter().flatten().filter_map(|&name| cells.value(name)).for_each(|value| hasher.update(&value));
        hasher.digest() as i64
    }
}

impl FromSql for Cells {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let hashes: &[Hash] = value.as_blob()?.as_chunks().0;
        Ok(Self(hashes.as_chunks().0.to_vec()))
    }
}
