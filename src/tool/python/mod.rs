//! Python functions as tools. They run in long-lived processes of their own, so they cannot take this one down.

mod connection;
mod handler;
mod hosted;
mod processes;
mod reply;
mod signature;
mod worker;

pub(crate) use self::connection::{Connection, read_message};
use self::handler::Handler;
pub(crate) use self::signature::Signature;
use self::worker::{START, Worker};
use super::{Command, SetupError, Tool};

/// Each is a process with its own copy of what the function imports.
const DEFAULT_WORKERS: usize = 8;

impl Tool {
    /// A Python function as a tool, with the schema and description of its type hints and docstring.
    ///
    /// `function` is `file.py:name` or `package.module:name`. `interpreter` names Python 3.10 or later, and gives
    /// its folder, environment and sandbox. The function is imported once in each worker. One that is not async
    /// has a worker for each call that runs at once, 8 unless [`concurrency`](Self::concurrency) says otherwise.
    ///
    /// # Errors
    ///
    /// If the interpreter cannot be started, or the import fails. The message then has its traceback.
    pub async fn python(name: impl Into<String>, function: &str, interpreter: Command) -> Result<Self, SetupError> {
        // On Windows a version manager's `python` is a batch file, whose arguments cannot hold a line break.
        let start = if cfg!(windows) { format!("exec({})", serde_json::Value::from(START)) } else { START.to_owned() };
        let command = interpreter.with_arguments(["-c", &start]);
        command.check()?;
        let (first, signature) = Worker::start(&command, function).await.map_err(|error| match error.detail {
            Some(traceback) => SetupError(format!("`{function}` cannot be used: {}\n\n{traceback}", error.message)),
            None => SetupError(format!("`{function}` cannot be used: {}", error.message)),
        })?;
        let is_async = signature.is_async;
        let mut secrets = command.secrets();
        let (description, schema) = signature.declare(&mut secrets);
        let tool = Self::new(name, description, schema, Handler::new(command, function, first, is_async, secrets));
        Ok(if is_async { tool } else { tool.concurrency(DEFAULT_WORKERS) })
    }
}
