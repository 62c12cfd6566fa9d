//! Job files, task files, result files, and the run that joins them.
//!
//! ```no_run
//! use regie::job::{Batch, Job, Output, Tasks};
//!
//! # async fn example() -> Result<(), regie::job::JobError> {
//! let job = Job::load("job.toml")?.prepare().await?;
//! let batch = Batch::new(Tasks::file("rows.csv"), Output::file("results.jsonl"));
//! let summary = batch.start(job).await?.finish(|_progress| ()).await;
//! println!("{} completed", summary.progress.completed);
//! # Ok(())
//! # }
//! ```

mod data;
mod error;
mod eval;
mod run;
mod setup;
mod spec;

pub use self::data::results::Output;
pub use self::data::tasks::Tasks;
pub use self::error::JobError;
pub(crate) use self::error::{Result, SourceSpan};
pub use self::eval::export::{Export, Exported};
pub use self::eval::requirement::Requirement;
pub(crate) use self::run::Executor;
pub use self::run::{Batch, Ending, Redo, Retry, Running, Summary};
pub(crate) use self::setup::estimate::TaskSizes;
pub(crate) use self::setup::message::{UserMessage, session_opening};
pub use self::setup::prepared::PreparedJob;
pub(crate) use self::setup::task_factory::TaskFactory;
pub(crate) use self::setup::tools::default_interpreter;
pub(crate) use self::spec::file::{UserTable, apply};
pub use self::spec::load::Job;
pub(crate) use self::spec::{Overlay, VariantChoice, read_text};
pub use crate::runtime::ModelTrial;
