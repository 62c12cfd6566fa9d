//! Tools: one small trait, its kinds, and the policy that the runtime applies around any of them.
//!
//! | Kind | Made with |
//! |---|---|
//! | An async or blocking Rust function | [`Tool::function`], [`Tool::blocking`] |
//! | A Python function | [`Tool::python`] |
//! | A program | [`Command`] |
//! | An HTTP endpoint | [`Http`] |
//! | Anything else | your own [`ToolHandler`] |

#[cfg(feature = "builtin")]
pub mod builtin;
mod child;
mod command;
mod definition;
mod function;
mod handler;
mod http;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod process;
pub(crate) mod python;
mod resources;
mod result_checks;
mod sandbox;
mod scratch;
mod secrets;
mod select;
mod stand_in;
mod tail;
pub(crate) mod timeout;

pub use self::command::Command;
pub(crate) use self::definition::{Backend, Preview};
pub use self::definition::{OnError, Tool};
pub use self::handler::{CallContext, ToolError, ToolHandler};
pub(crate) use self::handler::{MAX_OUTPUT_BYTES, Reach, Reader, TextHandler, data_from_text};
pub use self::http::Http;
#[cfg(feature = "mcp")]
pub use self::mcp::McpServer;
use self::resources::Descriptors;
pub(crate) use self::resources::until_descriptors_are_free;
pub(crate) use self::result_checks::ResultChecks;
pub use self::sandbox::Sandbox;
pub(crate) use self::scratch::Scratch;
pub(crate) use self::secrets::{JobSecrets, Secrets};

/// A tool that cannot be set up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);
