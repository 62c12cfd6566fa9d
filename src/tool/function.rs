//! Rust functions as tools.

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{CallContext, Tool, ToolError, ToolHandler};
use crate::schema;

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
        Self::new(name, description, schema::of::<A>(), Function { function, arguments: PhantomData })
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
    function: F,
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
        let running = match serde_json::from_value(arguments) {
            Ok(arguments) => (self.function)(arguments, context),
            Err(error) => return Err(ToolError::new(format!("invalid arguments: {error}"))),
        };
        Ok(serde_json::to_value(running.await?)?)
    }
}
