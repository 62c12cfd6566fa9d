//! Data in and out: task files are read into rows, and results are written as files. Nothing here knows of a job.

pub(crate) mod decimal_marks;
pub(crate) mod results;
pub(crate) mod tasks;
