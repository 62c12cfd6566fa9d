//! A task's fields, which are found however their file spells and stores them.

use minijinja::Value;
use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Serde, ValueKind};

use super::{Data, FUNCTION_PREFIX, Fields};
use crate::text::name_key;

impl Data {
    /// A row, in which `gold_label` also finds `Gold Label`, and `output.city` a column of that name.
    pub(crate) fn row(fields: &serde_json::Value) -> Self {
        let data = Self::new(fields);
        if fields.is_object() { Self::lazy(Row(data)) } else { data }
    }

    /// A result line, whose `input` is a [row](Self::row).
    pub(crate) fn line(line: &serde_json::Value) -> Self {
        let data = Self::new(line);
        match data.get("input").filter(|input| input.0.kind() == ValueKind::Map) {
            Some(input) => data.with("input", Self::lazy(Row(input))),
            None => data,
        }
    }
}

#[derive(Debug)]
struct Row(Data);

impl Row {
    /// The columns `NAME.FIELD`, as which a table holds an object.
    fn flattened(&self, name: &str) -> Vec<(String, Value)> {
        let field = |column: String| {
            let field = column.strip_prefix(name)?.strip_prefix('.')?.to_owned();
            Some((field, self.0.get(&column)?.0))
        };
        self.0.names().into_iter().filter_map(field).collect()
    }

    /// The one field whose name differs only in letter case, spaces and punctuation.
    fn similar(&self, name: &str) -> Option<Data> {
        let key = name_key(name);
        let mut similar = self.0.names().into_iter().filter(|other| !key.is_empty() && name_key(other) == key);
        similar.next().filter(|_| similar.next().is_none()).and_then(|only| self.0.get(&only))
    }
}

impl Fields for Row {
    fn get(&self, name: &str) -> Option<Data> {
        // The engine looks for a function among the fields first.
        if name.starts_with(FUNCTION_PREFIX) {
            return None;
        }
        let Some(field) = self.0.get(name).or_else(|| self.similar(name)) else {
            let fields = self.flattened(name);
            return (!fields.is_empty()).then(|| Data::lazy(Self(Data(Value::from_pairs(fields)))));
        };
        // A table of results has a structured answer as JSON text, beside a column for each of its fields.
        let text = field.0.as_str().filter(|text| text.starts_with('{') && !self.flattened(name).is_empty());
        Some(text.and_then(|json| crate::json::parse_data(json).ok()).map_or(field, |object| Data::new(&object)))
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }
}

/// The list that a cell holds as text: in JSON, or as pandas saves one, with Python's quotes or NumPy's spaces.
pub(super) fn as_list(cell: &Value) -> Option<Value> {
    let text = cell.as_str().map(str::trim).filter(|text| text.starts_with('[') && text.ends_with(']'))?;
    if let Ok(json) = crate::json::parse_data(text) {
        return Some(Serde(&json).into());
    }
    let mut items = Vec::new();
    let mut sign = 1;
    for token in tokenize(&text[1..text.len() - 1], true, Default::default()) {
        let item = match token.ok()?.0 {
            Token::Comma => continue,
            Token::Minus if sign == 1 => {
                sign = -1;
                continue;
            }
            Token::Int(number) => Value::from(i128::from(number) * i128::from(sign)),
            Token::Float(number) => Value::from(number * f64::from(sign)),
            Token::Str(text) => Value::from(text),
            Token::String(text) => Value::from(&*text),
            Token::Ident(flag @ ("True" | "False")) => Value::from(flag == "True"),
            Token::Ident("None") => Value::from(()),
            _ => return None,
        };
        items.push(item);
        sign = 1;
    }
    Some(items.into())
}
