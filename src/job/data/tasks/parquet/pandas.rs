//! What pandas keeps only in a file's metadata: an index that counts evenly, and the types that Parquet lacks.

use chrono::NaiveDate;
use serde_json::Value;

use super::schema::Node;
use super::value::Meaning;
use crate::job::data::tasks::Sink;

pub(super) const KEY: &str = "pandas";

/// A level of a frame's index that has no column in the file.
pub(super) struct RangeIndex {
    pub(super) name: String,
    start: i64,
    step: i64,
}

impl RangeIndex {
    /// The label of the row at `position`, from 0.
    pub(super) fn label(&self, position: u64) -> Value {
        let label = i128::from(self.start) + i128::from(self.step) * i128::from(position);
        i64::try_from(label).map_or(Value::Null, Value::from)
    }
}

/// The ranges of a file of so many `rows`. pandas' default index, which only counts the rows, is left out.
pub(super) fn ranges(note: &Value, fields: &[(String, Node)], rows: i64, sink: &mut Sink<'_>) -> Vec<RangeIndex> {
    let levels = note["index_columns"].as_array().map_or(&[][..], Vec::as_slice);
    let mut ranges = Vec::new();
    for (level, range) in levels.iter().enumerate() {
        let [Some(start), Some(stop), Some(step)] = ["start", "stop", "step"].map(|key| range[key].as_i64()) else {
            continue;
        };
        let name = match &range["name"] {
            Value::Null if levels.len() == 1 && (start, step) == (0, 1) => continue,
            Value::Null => None,
            Value::String(name) => Some(name.clone()),
            other => Some(other.to_string()),
        };
        // This is pandas' own name for a stored index whose name is missing or taken.
        let name = name.filter(|name| fields.iter().all(|(field, _)| field != name));
        let name = name.unwrap_or_else(|| format!("__index_level_{level}__"));
        if range_length(start, stop, step) == Some(rows.into()) {
            ranges.push(RangeIndex { name, start, step });
        } else {
            sink.warn(&format!("its pandas index `{name}` is left out, since it was saved for another number of rows"));
        }
    }
    ranges
}

fn range_length(start: i64, stop: i64, step: i64) -> Option<i128> {
    let [start, stop, step] = [start, stop, step].map(i128::from);
    Some((stop - start + step - step.signum()).checked_div(step)?.max(0))
}

/// Marks the columns that hold periods, and durations in the form of fastparquet, which has no Arrow schema.
pub(super) fn mark_types(note: &Value, fields: &[(String, Node)], meanings: &mut [Meaning]) {
    for column in note["columns"].as_array().into_iter().flatten() {
        let meaning = match column["numpy_type"].as_str().and_then(|kind| kind.split_once('[')) {
            Some(("period", frequency)) => Meaning::Period(Period::of(frequency.trim_end_matches(']'))),
            Some(("timedelta64", _)) => Meaning::DurationAsTime,
            _ => continue,
        };
        if let Some((_, node)) = fields.iter().find(|(name, _)| column["field_name"] == *name) {
            meanings[node.columns.clone()].fill(meaning);
        }
    }
}

/// A span of the calendar. pandas stores its number, counting from the one that holds 1 January 1970.
#[derive(Clone, Copy)]
pub(super) enum Period {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Other,
}

impl Period {
    fn of(frequency: &str) -> Self {
        match frequency {
            "Y-DEC" | "A-DEC" => Self::Year,
            "Q-DEC" => Self::Quarter,
            "M" => Self::Month,
            "W-SUN" => Self::Week,
            "D" => Self::Day,
            _ => Self::Other,
        }
    }

    /// The period as pandas prints it, and writes it to a CSV.
    pub(super) fn text(self, number: i64) -> Option<String> {
        let number = i64::from(i32::try_from(number).ok()?);
        let day = |days: i64| NaiveDate::from_epoch_days(days.try_into().ok()?);
        Some(match self {
            Self::Year => (1970 + number).to_string(),
            Self::Quarter => format!("{}Q{}", 1970 + number.div_euclid(4), number.rem_euclid(4) + 1),
            Self::Month => format!("{}-{:02}", 1970 + number.div_euclid(12), number.rem_euclid(12) + 1),
            // Weeks alone count from 1. That week ended on 4 January, which is day 3.
            Self::Week => format!("{}/{}", day(number * 7 - 10)?, day(number * 7 - 4)?),
            Self::Day => day(number)?.to_string(),
            Self::Other => return None,
        })
    }
}
