//! Times as ISO 8601 text, the same for every format that has them.

use chrono::NaiveDateTime;

/// With a fraction of a second only if there is one.
pub(super) fn timestamp(moment: NaiveDateTime) -> String {
    format!("{}T{}", moment.date(), moment.time())
}

/// Such as `PT36H5M0S` or `P1M2DT0H0M1.500S`.
pub(super) fn duration(months: u32, days: u32, nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let calendar = if months == 0 && days == 0 { String::new() } else { format!("{months}M{days}D") };
    let seconds = nanos.unsigned_abs() / 1_000_000_000;
    let fraction = match nanos.unsigned_abs() % 1_000_000_000 {
        0 => String::new(),
        rest => format!(".{}", format!("{rest:09}").trim_end_matches("000")),
    };
    format!("{sign}P{calendar}T{}H{}M{}{fraction}S", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
