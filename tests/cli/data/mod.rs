//! Rows reach the results as they were written, in every format.

mod formats;
mod result_tables;
mod round_trip;
mod same_scores;
mod text_files;

use crate::support::*;

/// The `input` of each result, for a task file that the rig holds.
fn inputs(rig: &Rig, arguments: &str) -> Vec<Value> {
    rig.regie(&format!("run job.toml {arguments} -o {OUTPUT}")).exits(0);
    rig.rows().iter().map(|row| row["input"].clone()).collect()
}
