//! Credentials that are more than a fixed header: those that a command prints, and those that sign.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::aws::AwsKeys;
use super::{Body, BuiltIn};
use crate::program::{ProcessTree, locate};
use crate::text::excerpt;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
/// A command that printed a refused key again, or failed, is left alone for this long.
const RENEWAL_PAUSE: Duration = Duration::from_secs(60);
/// If this many new keys in a row are refused too, age is not what is wrong with them.
const MAX_UNPROVEN_KEYS: u32 = 2;

#[derive(Debug)]
pub(super) enum Credential {
    Key(SecretString),
    Aws(AwsKeys),
}

/// The header that carries a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyHeader {
    Bearer,
    ApiKey,
}

impl KeyHeader {
    pub(super) fn with(self, key: &str) -> (&'static str, String) {
        match self {
            Self::Bearer => ("authorization", format!("Bearer {key}")),
            Self::ApiKey => ("x-api-key", key.to_owned()),
        }
    }
}

impl Credential {
    pub(super) fn apply(&self, request: &mut reqwest::Request, body: &Body, header: KeyHeader) -> Result<(), String> {
        match self {
            Self::Key(key) => {
                let (name, value) = header.with(key.expose_secret());
                set_secret_header(request, name, &value)
            }
            Self::Aws(keys) => keys.sign(request, &body.to_vec()),
        }
    }

    pub(super) fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Key(key) => vec![key.expose_secret()],
            Self::Aws(keys) => keys.session_token.iter().chain([&keys.secret]).map(|key| key.expose_secret()).collect(),
        }
    }
}

pub(super) fn set_secret_header(request: &mut reqwest::Request, name: &'static str, value: &str) -> Result<(), String> {
    let mut value = HeaderValue::from_str(value).map_err(|_| "the key holds characters that a header cannot carry")?;
    value.set_sensitive(true);
    request.headers_mut().insert(name, value);
    Ok(())
}

/// A provider's present credential, which all its requests share.
#[derive(Debug, Default)]
pub(super) struct Credentials {
    command: Option<KeyCommand>,
    /// Held while the command runs, so that it runs once for all who wait.
    state: Mutex<State>,
    /// The keys that were fetched since a request last succeeded.
    unproven_keys: AtomicU32,
}

#[derive(Debug, Default)]
struct State {
    current: Option<Arc<Credential>>,
    /// When the command last gave no new key, and why if it failed.
    gave_up: Option<(Instant, Option<String>)>,
}

impl Credentials {
    pub(super) fn fixed(credential: Credential) -> Self {
        Self { state: Mutex::new(State { current: Some(Arc::new(credential)), gave_up: None }), ..Self::default() }
    }

    pub(super) fn from_command(command: KeyCommand) -> Self {
        Self { command: Some(command), ..Self::default() }
    }

    pub(super) async fn current(&self) -> Result<Arc<Credential>, String> {
        let mut state = self.state.lock().await;
        if state.current.is_none() {
            self.fetch(&mut state).await?;
        }
        state.current.clone().ok_or_else(|| "there is no key".to_owned())
    }

    pub(super) fn handle_success(&self) {
        self.unproven_keys.store(0, Relaxed);
    }

    /// Returns whether there is now another credential than the one that was `refused`.
    pub(super) async fn renew(&self, refused: &Arc<Credential>) -> Result<bool, String> {
        let mut state = self.state.lock().await;
        let is_current = |state: &State| state.current.as_ref().is_some_and(|current| Arc::ptr_eq(current, refused));
        if is_current(&state) {
            self.fetch(&mut state).await?;
        }
        Ok(!is_current(&state))
    }

    async fn fetch(&self, state: &mut State) -> Result<(), String> {
        let Some(command) = &self.command else { return Ok(()) };
        if let Some((at, failure)) = &state.gave_up
            && at.elapsed() < RENEWAL_PAUSE
        {
            return failure.clone().map_or(Ok(()), Err);
        }
        let fetched =
            command.run().await.inspect_err(|why| state.gave_up = Some((Instant::now(), Some(why.clone()))))?;
        let is_same = state.current.as_ref().is_some_and(|current| current.secrets() == fetched.secrets());
        if is_same || self.unproven_keys.fetch_add(1, Relaxed) >= MAX_UNPROVEN_KEYS {
            state.gave_up = Some((Instant::now(), None));
        }
        if !is_same {
            if let Some(KeyObserver(observe)) = &command.observer {
                observe(&fetched.secrets());
            }
            state.current = Some(Arc::new(fetched));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct KeyCommand {
    pub(super) words: Vec<String>,
    pub(super) folder: PathBuf,
    pub(super) observer: Option<KeyObserver>,
}

/// Is given the secret parts of each new credential that a command prints.
pub(crate) struct KeyObserver(pub(crate) Box<ObserveKey>);

type ObserveKey = dyn Fn(&[&str]) + Send + Sync;

impl std::fmt::Debug for KeyObserver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyObserver")
    }
}

impl KeyCommand {
    async fn run(&self) -> Result<Credential, String> {
        let (program, arguments) = self.words.split_first().ok_or("the key's command is empty")?;
        let failed = |why: &dyn std::fmt::Display| format!("the key's command `{program}` {why}");
        let not_started = |error| failed(&format!("cannot be started: {error}"));
        let mut process = self.start(program, arguments).map_err(not_started)?;
        let (stdin, stdout, stderr) = process.take_streams().map_err(not_started)?;
        drop(stdin);
        let ended = async { tokio::join!(read_text(stdout), read_text(stderr), process.wait()) };
        let (output, complaint, status) =
            tokio::time::timeout(COMMAND_TIMEOUT, ended).await.map_err(|_| failed(&"did not end within a minute"))?;
        process.release();
        let status = status.map_err(|error| failed(&error))?;
        if !status.success() {
            return Err(failed(&format!("failed ({status}): {}", excerpt(complaint.trim(), 1000))));
        }
        if let Some(keys) = AwsKeys::from_json(&output) {
            return Ok(Credential::Aws(keys));
        }
        match output.trim() {
            key if !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Credential::Key(key.into()))
            }
            _ => Err(failed(&"must print the key and nothing else")),
        }
    }

    fn start(&self, program: &str, arguments: &[String]) -> io::Result<ProcessTree> {
        let folder = std::path::absolute(Path::new(".").join(&self.folder))?;
        let mut command = tokio::process::Command::new(locate(program, &folder, None)?);
        command.args(arguments).current_dir(folder);
        // A cloud's CLI needs the user's environment, but no model's key.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            // Windows reads a variable in any letter case.
            let text = if cfg!(windows) { text.to_ascii_uppercase().into() } else { text };
            if text.ends_with("_API_KEY") || BuiltIn::key_variables().any(|variable| variable == text) {
                command.env_remove(&name);
            }
        }
        ProcessTree::spawn_interactive(command)
    }
}

async fn read_text(pipe: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    // What was read before an error is all there is to go by.
    let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::File;

    use tokio::sync::oneshot;

    use super::*;

    /// A script in a folder with the named pipe `pipe`.
    fn script(text: &str) -> (KeyCommand, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        assert!(std::process::Command::new("mkfifo").arg(dir.path().join("pipe")).status().unwrap().success());
        let words = ["sh", "-c", text].map(str::to_owned).into();
        (KeyCommand { words, folder: dir.path().to_owned(), observer: None }, dir)
    }

    /// On a thread that a failing test does not wait for.
    async fn soon<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> T {
        let (sender, done) = oneshot::channel();
        std::thread::spawn(move || drop(sender.send(work())));
        tokio::time::timeout(Duration::from_secs(30), done).await.unwrap().unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_timeout_ends_the_descendants_unless_there_is_a_terminal() {
        if File::open("/dev/tty").is_ok() {
            return;
        }
        let (command, dir) = script("sleep 100 > pipe & wait");
        let path = dir.path().join("pipe");
        let (fetched, pipe) = tokio::join!(command.run(), async {
            let pipe = soon(|| File::open(path)).await;
            tokio::time::pause();
            pipe
        });
        tokio::time::resume();
        assert_eq!(fetched.unwrap_err(), "the key's command `sh` did not end within a minute");
        soon(|| io::read_to_string(pipe)).await;
    }

    #[tokio::test]
    async fn an_agent_that_it_starts_outlives_it() {
        let (command, dir) = script("(echo alive > pipe) > /dev/null 2>&1 & echo key");
        assert_eq!(command.run().await.unwrap().secrets(), ["key"]);
        let path = dir.path().join("pipe");
        assert_eq!(soon(|| std::fs::read_to_string(path)).await, "alive\n");
    }

    #[tokio::test]
    async fn its_program_is_looked_for_as_a_tools_is() {
        let (mut command, dir) = script("echo key");
        std::os::unix::fs::symlink("/bin/sh", dir.path().join("fetch")).unwrap();
        command.words[0] = "fetch".to_owned();
        assert!(command.run().await.unwrap_err().ends_with("is not on PATH; did you mean `./fetch`?"));
        command.words[0] = "./fetch".to_owned();
        assert_eq!(command.run().await.unwrap().secrets(), ["key"]);
    }
}
