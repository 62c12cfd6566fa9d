//! What is wrong with a runtime's agents, tools or settings.

use crate::store::StoreError;

/// Why a runtime cannot start. Nothing has been sent to a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// An agent or a workflow is not valid.
    #[error("`{name}`: {message}")]
    #[non_exhaustive]
    Agent {
        /// Its name.
        name: String,
        /// What is wrong.
        message: String,
    },
    /// A tool is not valid.
    #[error("tool `{name}`: {message}")]
    #[non_exhaustive]
    Tool {
        /// Its name.
        name: String,
        /// What is wrong.
        message: String,
    },
    /// A budget covers this model, whose price is not known.
    #[error("a budget needs the price of {0}, which is not known; give the model a price, or limit tokens instead")]
    Unpriced(String),
    /// This tool needs a person, and there is neither an approver nor a store in which it could wait.
    #[error(
        "`{0}` needs a person's approval or answer, but there is no way to ask: no store, and no terminal or approver"
    )]
    NoWayToAsk(String),
    /// The store has an open batch of this model, which no agent has.
    #[error("the store has an open batch of {0}; collect or cancel it before that model leaves the job")]
    OpenBatch(String),
    /// An agent uses the batch tier, and the store does not [keep batches](crate::store::Store::batches).
    #[error("the batch tier needs a store file")]
    NoBatchStore,
    /// A setting of the runtime itself is not valid.
    #[error("{0}")]
    Setting(&'static str),
    /// The store cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}
