//! Rust functions as tools.

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{CallContext, TextHandler, Tool, ToolError, ToolHandler};
use crate::schema;
use crate::transcript::ToolResult;

impl Tool {
    /// An async function as a tool. The schema is derived from its argument type, whose doc
    /// comments describe the parameters to the model.
    pub fn function<A, R, F, Fut>(name: impl Into<String>, description: impl Into<String>, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize,
        F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, ToolError>> + Send,
    {
        let function = Function { function: Arc::new(function), arguments: PhantomData };
        let text_handler = Function { function: Arc::clone(&function.function), arguments: PhantomData };
        Self { text_handler: Some(Arc::new(text_handler)), ..Self::new(name, description, schema::of::<A>(), function) }
    }

    /// A blocking function as a tool, run off the async threads.
    ///
    /// A thread cannot be stopped. After a timeout the call fails and no longer counts as running, while the
    /// function runs on to its end.
    pub fn blocking<A, R, F>(name: impl Into<String>, description: impl Into<String>, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + Send + 'static,
        F: Fn(A, CallContext) -> Result<R, ToolError> + Send + Sync + 'static,
    {
        let function = Arc::new(function);
        Self::function(name, description, move |arguments, context| {
            let function = Arc::clone(&function);
            async move { tokio::task::spawn_blocking(move || function(arguments, context)).await? }
        })
    }
}

struct Function<F, A> {
    function: Arc<F>,
    arguments: PhantomData<fn(A)>,
}

#[async_trait]
impl<A, R, F, Fut> ToolHandler for Function<F, A>
where
    A: DeserializeOwned + 'static,
    R: Serialize,
    F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, ToolError>> + Send,
{
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let running = (self.function)(from_tree(arguments)?, context);
        Ok(serde_json::to_value(running.await?)?)
    }
}

#[async_trait]
impl<A, R, F, Fut> TextHandler for Function<F, A>
where
    A: DeserializeOwned + 'static,
    R: Serialize,
    F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, ToolError>> + Send,
{
    async fn call_with_text(&self, arguments: String, context: CallContext) -> Result<ToolResult, ToolError> {
        let running = (self.function)(from_text(&arguments)?, context);
        Ok(ToolResult::of(&running.await?)?)
    }
}

fn from_tree<A: DeserializeOwned>(arguments: Value) -> Result<A, ToolError> {
    serde_json::from_value(arguments).map_err(|error| ToolError::new(format!("invalid arguments: {error}")))
}

/// What was validated is the tree, which also takes `NaN`, half a surrogate pair and a repeated key.
fn from_text<A: DeserializeOwned>(arguments: &str) -> Result<A, ToolError> {
    serde_json::from_str(arguments).or_else(|_| from_tree(crate::json::parse_exact(arguments)?))
}
