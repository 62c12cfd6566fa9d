//! Tools: one small trait, its kinds, and the policy that the runtime applies around any of them.
//!
//! | Kind | Made with |
//! |---|---|
//! | An async or blocking Rust function | [`Tool::function`], [`Tool::blocking`] |
//! | A program | [`Command`] |
//! | An HTTP endpoint | [`Http`] |
//! | Anything else | your own [`ToolHandler`] |

mod contract;
mod definition;
mod function;
mod handler;
mod select;

pub(crate) use self::contract::{Contract, Shaped};
pub(crate) use self::definition::Preview;
pub use self::definition::Tool;
pub(crate) use self::handler::{MAX_OUTPUT_BYTES, Scratch, data_from_text};
pub use self::handler::{CallContext, ToolError, ToolHandler};
pub use crate::limit::Rate;

/// A tool that cannot be set up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);
