//! Reads nested JSON objects into the place where they stay.
//!
//! A derived `Deserialize` returns each level by value through several frames. For the events of a stream, that
//! copying takes as long as the parsing.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// An object that is read member by member.
pub(super) trait Members<'de>: Default {
    type Key: Deserialize<'de>;

    /// Reads the value of `key`, or skips it.
    fn read<A: MapAccess<'de>>(&mut self, key: Self::Key, object: &mut A) -> Result<(), A::Error>;
}

/// Takes an object, or the first of a list of objects. Null and an empty list leave the place as it is.
pub(super) struct Place<'a, T>(pub(super) &'a mut Option<T>);

impl<'de, T: Members<'de>> DeserializeSeed<'de> for Place<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: Members<'de>> Visitor<'de> for Place<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let members = self.0.get_or_insert_default();
        while let Some(key) = object.next_key()? {
            members.read(key, &mut object)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        items.next_element_seed(self)?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
