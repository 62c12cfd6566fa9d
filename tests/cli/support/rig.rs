//! A job in a folder of its own, with the mock that it talks to.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;
use toml::Table;

use super::process::Process;
use super::provider::prices;
use super::{Answer, Dialect, Hit, KEY, Mock, Row, Wire};

pub const OUTPUT: &str = "out.jsonl";
pub const STORE: &str = "out.jsonl.db";
const BINARY: &str = env!("CARGO_BIN_EXE_regie");

/// It starts with a job that runs: in `job.toml` the agent `main` on the model `mock/small`, and in
/// `tasks.jsonl` the one task "task 1".
pub struct Rig {
    pub mock: Mock,
    folder: TempDir,
    job: Table,
    tools: Vec<String>,
    env: Vec<(String, String)>,
}

/// Setting up.
impl Rig {
    pub fn new() -> Self {
        Self::on(Dialect::Chat)
    }

    pub fn on(wire: impl Into<Wire>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut rig = Self { mock: Mock::start(), folder, job: Table::new(), tools: Vec::new(), env: Vec::new() };
        rig.env("PATH", &env::var("PATH").unwrap()).env("MOCK_KEY", KEY);
        rig.job("job.agent = 'main'").agent("model = 'mock/small'").model("mock", "small", wire).tasks(1);
        rig
    }

    /// Merges this TOML into the job file. `$URL` stands for the mock's address.
    pub fn job(&mut self, toml: &str) -> &mut Self {
        merge(&mut self.job, toml.replace("$URL", &self.mock.url).parse().unwrap());
        self.write("job.toml", self.job.to_string());
        self
    }

    /// Merges these keys into `[agents.main]`.
    pub fn agent(&mut self, toml: &str) -> &mut Self {
        self.job(&format!("[agents.main]\n{toml}"))
    }

    /// Merges these keys into `[providers.mock]`.
    pub fn provider(&mut self, toml: &str) -> &mut Self {
        self.job(&format!("[providers.mock]\n{toml}"))
    }

    /// Declares a provider that the mock plays, and a model of it at the price that the mock charges.
    pub fn model(&mut self, provider: &str, model: &str, wire: impl Into<Wire>) -> &mut Self {
        let Wire { dialect, stream } = wire.into();
        let (api, path) = match dialect {
            Dialect::Messages => ("anthropic", ""),
            Dialect::Chat => ("openai-chat", "/v1"),
            Dialect::Responses => ("openai-responses", "/v1"),
        };
        let [input, output, read, write] = prices(model);
        self.job(&format!(
            "[providers.{provider}]
             api = '{api}'
             base_url = '$URL{path}'
             api_key_env = 'MOCK_KEY'
             stream = {stream}
             [models.'{provider}/{model}']
             price = {{ input = {input:?}, output = {output:?}, cache_read = {read:?}, cache_write = {write:?} }}"
        ))
    }

    /// Gives `main` a tool with these settings. Unless they say otherwise, it takes any object.
    pub fn tool(&mut self, name: &str, settings: &str) -> &mut Self {
        self.tools.push(name.to_owned());
        self.agent(&format!("tools = {:?}", self.tools));
        self.job(&format!("[tools.{name}]\n{settings}"));
        if self.job["tools"][name].get("builtin").is_some() {
            return self;
        }
        self.job(&format!("[tools.{name}]\ndescription = 'Does the {name}.'\ninput_schema.type = 'object'"))
    }

    pub fn http_tool(
        &mut self,
        name: &str,
        settings: &str,
        handler: impl FnMut(&Hit) -> Answer + Send + 'static,
    ) -> &mut Self {
        self.mock.endpoint(name, handler);
        self.tool(name, &format!("http.url = '$URL/tools/{name}'")).job(&format!("[tools.{name}]\n{settings}"))
    }

    pub fn shell_tool(&mut self, name: &str, settings: &str, script: &str) -> &mut Self {
        self.tool(name, &format!("command = ['sh', '-c', {script:?}]\n{settings}"))
    }

    /// Adds the HTTP tool `work`, which returns its arguments.
    pub fn with_work(mut self) -> Self {
        self.http_tool("work", "", Answer::echo);
        self
    }

    /// The tasks "task 1", "task 2" and so on. Their ids are their numbers.
    pub fn tasks(&mut self, count: usize) -> &mut Self {
        self.prompts((1..=count).map(|n| format!("task {n}")))
    }

    pub fn prompts(&mut self, prompts: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        let lines = prompts.into_iter().map(|prompt| format!("{}\n", json!({"prompt": prompt.as_ref()})));
        self.write("tasks.jsonl", lines.collect::<String>());
        self
    }

    /// The binary gets no variables but those set here.
    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.push((name.to_owned(), value.replace("$URL", &self.mock.url)));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// Running.
impl Rig {
    /// Starts the binary. `line` is read by `sh`, so it can quote.
    pub fn regie(&self, line: &str) -> Process {
        self.regie_with("", line, "")
    }

    /// Starts the binary after the shell commands in `setup`, with `input` on its standard input.
    pub fn regie_with(&self, setup: &str, line: &str, input: &str) -> Process {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{setup}\nexec \"$0\" {line}"), BINARY]).current_dir(&self.folder);
        command.env_clear().env("HOME", self.folder.path()).envs(self.env.iter().cloned());
        Process::spawn(&mut command, input)
    }

    /// Starts the job, with its output and its store.
    pub fn start(&self, options: &str) -> Process {
        self.regie(&format!("run job.toml tasks.jsonl -o {OUTPUT} {options}"))
    }

    /// Runs the job to this exit code, and reads its results.
    #[track_caller]
    pub fn run(&self, options: &str, code: i32) -> Vec<Row> {
        self.start(options).exits(code);
        self.rows()
    }

    /// Runs a job whose one task must complete.
    #[track_caller]
    pub fn completes(&self) -> Row {
        only(self.run("", 0))
    }

    /// Runs a job whose one task must fail.
    #[track_caller]
    pub fn fails(&self) -> Row {
        only(self.run("", 1))
    }

    /// Runs a job whose one task must end, either way.
    #[track_caller]
    pub fn ends(&self) -> Row {
        let output = self.start("").finish();
        assert!(matches!(output.code, Some(0 | 1)), "the task did not end: {output:?}");
        only(self.rows())
    }

    /// Runs a job that must be refused before any request, and returns the message.
    #[track_caller]
    pub fn is_refused(&self) -> String {
        let before = self.mock.requests().len();
        let message = self.start("").exits(2).stderr;
        assert_eq!(self.mock.requests().len(), before, "a refused run sent requests");
        message
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.regie(&format!("{line} --json")).exits(0).stdout).unwrap()
    }
}

/// Looking at what happened.
impl Rig {
    /// A file's text. A missing file is empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// All text in the folder's files. In a store, that includes what is compressed, and what is left in free pages.
    pub fn all_text(&self, files: impl Fn(&str) -> bool) -> String {
        const FRAME_START: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
        let store = rusqlite::Connection::open(self.path(STORE)).unwrap();
        let dictionary: Vec<u8> =
            store.query_row("SELECT content FROM dictionary", [], |row| row.get(0)).unwrap_or_default();
        let mut text = Vec::new();
        for bytes in
            self.files().iter().filter(|file| files(file)).map(|file| fs::read(self.path(file)).unwrap_or_default())
        {
            for start in memchr::memmem::find_iter(&bytes, &FRAME_START) {
                let frame = zstd::Decoder::with_dictionary(&bytes[start..], &dictionary).unwrap();
                let _ = std::io::copy(&mut frame.single_frame(), &mut text);
            }
            text.extend(bytes);
        }
        let text = String::from_utf8_lossy(&text).into_owned();
        let has_tasks = store.prepare("SELECT 1 FROM results").is_ok_and(|mut select| select.exists([]).unwrap());
        assert!(!has_tasks || text.contains(r#""type":"#), "no journal could be read");
        text
    }

    /// The names of the files at the top of the folder.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap().map(Result::unwrap);
        entries.filter(|entry| entry.path().is_file()).map(|entry| entry.file_name().into_string().unwrap()).collect()
    }

    pub fn rows(&self) -> Vec<Row> {
        Row::parse_all(&self.read(OUTPUT))
    }

    /// The tool results in the last request, of which there must be `N`.
    #[track_caller]
    pub fn outcomes<const N: usize>(&self) -> [Result<Value, String>; N] {
        self.mock.last_request().outcomes().try_into().expect("a different number of tool results")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the results began:\n{:.2000}", self.read(OUTPUT));
        }
    }
}

#[track_caller]
fn only(rows: Vec<Row>) -> Row {
    let [row] = rows.try_into().expect("there should be one result");
    row
}

fn merge(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(toml::Value::Table(base)), toml::Value::Table(changes)) => merge(base, changes),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}
