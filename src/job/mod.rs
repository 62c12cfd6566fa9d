//! Job files, task files, result files, and the batch run that joins them.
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

mod agent_models;
mod agents;
mod attacher;
mod batch;
mod budget;
mod condition;
mod decimal_marks;
mod error;
mod export;
mod file;
mod fingerprints;
mod host;
mod lint;
mod load;
mod message;
mod model_kinds;
mod models;
mod placeholders;
mod prepare;
mod prepared;
mod quote;
mod results;
mod scores;
mod task_factory;
mod tasks;
mod tools;
mod unseen;

pub use self::batch::{Batch, Ending, Redo, Retry, Running, Summary};
pub(crate) use self::batch::{CLUSTER_NOTE, Executor};
pub use self::error::JobError;
pub(crate) use self::error::SourceSpan;
pub use self::export::{Export, Exported};
pub(crate) use self::file::UserTable;
pub(crate) use self::host::Overlay;
pub use self::load::Job;
pub(crate) use self::load::read_text;
pub(crate) use self::message::{UserMessage, session_opening};
pub use self::prepared::PreparedJob;
pub use self::results::Output;
pub(crate) use self::task_factory::TaskFactory;
pub use self::tasks::Tasks;
pub(crate) use self::tools::default_interpreter;
