//! Programs as tools.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::{env, io};

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::process::{self, Stderr};
use super::secrets::{SHORTEST_VARIABLE, Secrets};
use super::tail::{MESSAGE_CHARS, ending};
use super::{CallContext, Sandbox, SetupError, ToolError, ToolHandler, data_from_text};
use crate::program::{ProcessTree, locate};
use crate::text::excerpt;

/// What programs need of the environment to work at all. None of it is secret.
#[cfg(not(windows))]
const BASICS: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"];
#[cfg(windows)]
const BASICS: &[&str] = &[
    "PATH",
    "PATHEXT",
    "SYSTEMROOT",
    "SYSTEMDRIVE",
    "COMSPEC",
    "WINDIR",
    "OS",
    "PROCESSOR_ARCHITECTURE",
    "NUMBER_OF_PROCESSORS",
    "PROGRAMDATA",
    "PROGRAMFILES",
    "PROGRAMFILES(X86)",
    "PROGRAMW6432",
    "USERNAME",
    "USERPROFILE",
    "HOMEDRIVE",
    "HOMEPATH",
    "APPDATA",
    "LOCALAPPDATA",
    "TEMP",
    "TMP",
];

const OUTPUT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// A program that is run once for each call, never through a shell.
///
/// It reads the arguments as JSON from standard input. Its standard output, JSON or text of at most
/// 8 MiB, is the data. A non-zero exit fails the call with the end of standard error, in which the
/// values of the variables that were added are hidden. After a signal, the outcome is
/// [unknown](ToolError::outcome_unknown). In the data only credentials are hidden, such as the value of `API_KEY`.
///
/// Its environment holds only harmless basics such as `PATH`, what [`inherit_env`](Self::inherit_env) and
/// [`env`](Self::env) add, `REGIE_TASK_ID`, `REGIE_IDEMPOTENCY_KEY` and, if the task is traced,
/// `TRACEPARENT`. When the call ends or times out, its process group is killed, or on Windows its
/// job object. Without a [`Sandbox`] it has all the rights of the user.
///
/// ```
/// use regie::tool::{Command, Tool};
///
/// let command = Command::new(["python3", "weather.py"])?.dir("tools").inherit_env(["WEATHER_KEY"]);
/// let schema = serde_json::json!({"properties": {"city": {"type": "string"}}});
/// let weather = Tool::new("get_weather", "Current weather in a city.", schema, command);
/// # Ok::<(), regie::tool::SetupError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    program: String,
    arguments: Vec<String>,
    dir: PathBuf,
    inherited: Vec<String>,
    /// Variables that are passed on too, and are no secrets.
    settings: &'static [&'static str],
    fixed: BTreeMap<String, SecretString>,
    /// Variables of this process whose values are within `fixed`, under other names.
    sources: Vec<String>,
    sandbox: Option<Sandbox>,
}

impl Command {
    /// A program and its arguments. A bare name is looked up on `PATH`. On Windows `.exe`, `.com`, `.cmd` or `.bat` may
    /// be left out.
    ///
    /// # Errors
    ///
    /// If `argv` names no program.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, SetupError> {
        let mut argv = argv.into_iter().map(Into::<String>::into);
        let program = argv.next().filter(|program| !program.is_empty());
        Ok(Self {
            program: program.ok_or_else(|| SetupError("`command` must start with a program".to_owned()))?,
            arguments: argv.collect(),
            dir: PathBuf::new(),
            inherited: Vec::new(),
            settings: &[],
            fixed: BTreeMap::new(),
            sources: Vec::new(),
            sandbox: None,
        })
    }

    /// Runs it in this folder, where relative paths to the program and in the sandbox start.
    /// Default: the current folder.
    pub fn dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.dir = path.into();
        self
    }

    /// Passes on these variables of our own environment, where they are set.
    pub fn inherit_env<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.inherited.extend(names.into_iter().map(Into::into));
        self
    }

    /// Sets a variable. Its value is never printed.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.fixed.insert(name.into(), value.into().into());
        self
    }

    /// Confines it. A call may also write to its task's scratch folder, which is its `HOME` and `TMPDIR`.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(sandbox);
        self
    }

    /// Checks, without running anything, that the program exists and the sandbox can be enforced.
    ///
    /// # Errors
    ///
    /// If the program cannot be found, or the sandbox cannot be enforced here.
    pub fn check(&self) -> Result<(), SetupError> {
        self.prepare(None).map_err(|error| SetupError(error.to_string()))?;
        Ok(())
    }

    pub(crate) fn inherit_settings(mut self, names: &'static [&'static str]) -> Self {
        self.settings = names;
        self
    }

    /// Sets a variable to `template`, with each `${VAR}` in it expanded.
    #[cfg(feature = "mcp")]
    pub(super) fn expanded_env(mut self, name: String, template: &str) -> Result<Self, String> {
        self.sources.extend(crate::env::variables_in(template));
        Ok(self.env(name, crate::env::expand_env(template)?))
    }

    pub(super) fn with_arguments<'a>(mut self, more: impl IntoIterator<Item = &'a str>) -> Self {
        self.arguments.extend(more.into_iter().map(str::to_owned));
        self
    }

    /// Runs it once outside any call, and gives what it printed.
    pub(crate) async fn output(&self) -> Result<String, ToolError> {
        match tokio::time::timeout(OUTPUT_TIMEOUT, self.call(Value::Null, CallContext::for_test())).await {
            Ok(Ok(Value::String(text))) => Ok(text),
            Ok(printed) => printed.map(|data| data.to_string()),
            Err(_) => Err(ToolError::new(format!("`{}` did not end within a minute", self.program))),
        }
    }

    /// Starts it outside any call, as a server.
    pub(super) async fn spawn(&self) -> Result<ProcessTree, ToolError> {
        let command = self.clone();
        let started = process::start(move || command.prepare(None)).await;
        started.map_err(|error| process::start_failure(&self.program, &error))
    }

    /// What its arguments hold, and the variables that it is given beyond the basics.
    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let mut add = |name: &str, value: &str| {
            if !BASICS.iter().any(|basic| is_same_variable(basic, name)) {
                secrets.add_variable(name, value, SHORTEST_VARIABLE);
            }
        };
        for (name, value) in &self.fixed {
            add(name, value.expose_secret());
        }
        for name in self.inherited.iter().chain(&self.sources) {
            if let Some(value) = env::var_os(name) {
                add(name, &value.to_string_lossy());
            }
        }
        secrets.add_arguments(&self.arguments);
        secrets
    }

    fn failure(&self, output: &Output) -> ToolError {
        let secrets = self.secrets();
        let stderr = secrets.hide_in_piece(&output.stderr);
        let said = if stderr.is_empty() {
            let stdout = secrets.hide(String::from_utf8_lossy(&output.stdout).into_owned());
            excerpt(&stdout, MESSAGE_CHARS).into_owned()
        } else {
            ending(&stderr, MESSAGE_CHARS).into_owned()
        };
        let mut message = format!("the command failed ({})", output.status);
        if !said.is_empty() {
            message.push_str(&format!(": {said}"));
        }
        let error = ToolError::new(message).detail(stderr);
        if was_killed(output.status) { error.outcome_unknown() } else { error }
    }

    /// The command with its folder, environment and sandbox, ready to start. This blocks.
    pub(super) fn prepare(&self, call: Option<&CallContext>) -> io::Result<tokio::process::Command> {
        let dir = std::path::absolute(Path::new(".").join(&self.dir))?;
        if !dir.is_dir() {
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no folder `{}`", dir.display())));
        }
        let own_path = self.fixed.iter().find(|(name, _)| is_same_variable(name, "PATH"));
        let program = locate(&self.program, &dir, own_path.map(|(_, path)| OsString::from(path.expose_secret())))?;
        let mut command = tokio::process::Command::new(&program);
        command.args(&self.arguments).current_dir(&dir).env_clear();
        if cfg!(windows) {
            // A Python script would take its pipes to be in the system's code page, and they are in UTF-8.
            command.env("PYTHONIOENCODING", "utf-8");
        }

        let passed_on = BASICS.iter().chain(self.settings).copied().chain(self.inherited.iter().map(String::as_str));
        for name in passed_on {
            if let Some(value) = env::var_os(name) {
                command.env(name, value);
            }
        }
        if let Some(sandbox) = &self.sandbox {
            let scratch = call.map(CallContext::scratch_dir).transpose()?;
            if let Some(scratch) = &scratch {
                command.env("HOME", scratch).env("TMPDIR", scratch);
            }
            sandbox.clone().read([program]).write(scratch).confine(&mut command, &dir)?;
        }
        command.envs(self.fixed.iter().map(|(name, value)| (name, value.expose_secret())));
        if let Some(call) = call {
            // An id comes from a task file, and a variable cannot hold a NUL.
            command.env("REGIE_TASK_ID", call.task_id().replace('\0', ""));
            command.env("REGIE_IDEMPOTENCY_KEY", call.idempotency_key());
            if let Some(traceparent) = call.traceparent() {
                command.env("TRACEPARENT", traceparent);
            }
        }
        Ok(command)
    }
}

fn is_same_variable(one: &str, other: &str) -> bool {
    if cfg!(windows) { one.eq_ignore_ascii_case(other) } else { one == other }
}

/// Windows has no signals, and ends a program that crashes with a system error as its exit code.
fn was_killed(status: ExitStatus) -> bool {
    status.code().is_none_or(|code| cfg!(windows) && (0xC000_0000..0xD000_0000).contains(&code.cast_unsigned()))
}

#[async_trait]
impl ToolHandler for Command {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let command = self.clone();
        // The original keeps the scratch folder until the program has ended.
        let call = context.clone();
        // The newline lets a script read its arguments as a line.
        let input = format!("{arguments}\n");
        let prepare = move || command.prepare(Some(&call));
        let output = process::run(&self.program, prepare, input.as_bytes(), Stderr::End).await?;
        if !output.status.success() {
            return Err(self.failure(&output));
        }
        Ok(self.secrets().hide_in_data(data_from_text(&String::from_utf8_lossy(&output.stdout))))
    }
}

#[cfg(all(test, unix))]
pub(super) mod tests;
