//! Graphs of agents and tools.
//!
//! Each step runs as a branch of its task, so it is budgeted, traced, limited and resumed like any
//! other. Templates and conditions are Jinja. They see the task's fields, and `steps.NAME.output`
//! for each step that theirs needs.
//!
//! ```
//! use regie::workflow::{Step, Workflow};
//!
//! let article = Workflow::new("article")
//!     .step(Step::agent("draft", "writer", "Write about {{ topic }}. Notes: {{ steps.review.output }}"))
//!     .step(Step::agent("review", "editor", "Review this: {{ steps.draft.output }}").needs(["draft"]))
//!     .repeat(["draft", "review"], "steps.review.output.accepted", 3)
//!     .output("{{ steps.draft.output }}");
//! assert!(article.to_mermaid().contains("flowchart"));
//! ```

mod definition;
mod graph;
mod inputs;
mod plan;
mod run;
mod scope;
mod shapes;

use self::definition::Work;
pub use self::definition::{Step, Workflow};
pub(crate) use self::inputs::Inputs;
use self::plan::Plan;
