//! Cuts data down to chosen fields.

use std::collections::BTreeMap;

use serde_json::Value;

/// Dotted paths as a tree. A node without children keeps everything beneath it.
#[derive(Debug, Default)]
pub(super) struct Selection(BTreeMap<String, Selection>);

impl Selection {
    pub(super) fn new(paths: &[String]) -> Self {
        let is_below = |path: &str, other: &str| path.strip_prefix(other).is_some_and(|rest| rest.starts_with('.'));
        let mut root = Self::default();
        for path in paths {
            // A field that is selected whole wins over its parts.
            if paths.iter().any(|other| is_below(path, other)) {
                continue;
            }
            let mut node = &mut root;
            for field in path.split('.') {
                node = node.0.entry(field.to_owned()).or_default();
            }
        }
        root
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn apply(&self, data: &mut Value) {
        if self.keeps_all() {
            return;
        }
        match data {
            Value::Array(items) => {
                for item in items {
                    self.apply(item);
                }
            }
            Value::Object(fields) => {
                fields.retain(|name, _| self.0.contains_key(name));
                for (name, value) in fields {
                    self.0[name].apply(value);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_cross_arrays_and_a_whole_field_wins_over_its_parts() {
        let mut data = json!({"temp": 18, "wind": 3, "days": [{"sky": "sun", "uv": 5}], "place": {"a": 1, "b": 2}});
        Selection::new(&["temp", "days.sky", "place.a", "place", "absent"].map(String::from)).apply(&mut data);
        assert_eq!(data, json!({"temp": 18, "days": [{"sky": "sun"}], "place": {"a": 1, "b": 2}}));
    }
}
