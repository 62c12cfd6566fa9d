//! Models: where they are, what they cost and how they are spoken to.
//!
//! A [`Provider`] serves [`Model`]s over HTTP in one of three dialects ([`Api`]). For anything
//! else, implement [`ModelClient`]; for tests, use [`Scripted`]. Retries, limits, prices and spans
//! are applied by the runtime, around any of them.

mod aws;
pub(crate) mod batch;
mod body;
mod built_in;
mod capabilities;
mod classify;
mod client;
mod cloud;
mod connections;
mod cost;
mod credentials;
mod declare;
mod definition;
mod dialect;
mod endpoint;
mod error;
mod events;
mod extras;
mod fit;
mod http;
mod media;
mod normalize_calls;
mod price;
pub(crate) mod price_table;
mod provider;
mod scripted;
mod stream;
mod test_request;
mod think_tags;
mod tier;

use self::batch::BatchClient;
use self::body::Body;
pub(crate) use self::built_in::BuiltIn;
pub(crate) use self::capabilities::CapabilityChanges;
pub use self::capabilities::{CacheMarks, Capabilities, ReasoningPlaceholder, SchemaForm, Setting};
pub(crate) use self::client::{ClientState, ModelOptions, RequestPrefix, TextListener};
pub use self::client::{ModelClient, Request, ToolChoice};
use self::cloud::Cloud;
pub(crate) use self::credentials::KeyObserver;
use self::declare::Declarations;
pub use self::definition::Model;
use self::dialect::{Dialect, DialectOptions, Json, Reader};
use self::endpoint::Endpoint;
pub use self::error::{ModelError, ModelErrorKind};
pub(crate) use self::extras::{Extras, ExtrasSeen, LeftOut};
pub(crate) use self::normalize_calls::normalize_calls;
pub use self::price::Price;
pub use self::provider::{Api, Provider, ProviderError};
pub use self::scripted::Scripted;
pub use self::test_request::TestRequest;
pub use self::tier::Tier;
