//! Task files, read row by row in bounded memory.

mod file;
mod folder;
mod id;
mod json;
mod lines;
mod parquet;
mod sink;
mod table;
#[cfg(test)]
mod tests;
mod time;

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use serde_json::{Value, json};

use self::file::{Format, TaskFile};
use self::id::Ids;
use self::sink::Sink;
use self::table::Wanted;
use crate::job::{JobError, Result};

/// Larger than any context window.
const MAX_ROW_BYTES: usize = 8 << 20;
const TOO_LARGE: &str = "the row is larger than 8 MiB";
const NOT_UTF8: &str = "it is not UTF-8; name the file's encoding, as in --encoding windows-1252";

/// Where a batch's tasks come from.
#[must_use]
pub struct Tasks {
    source: Source,
    options: Options,
    on_warning: Box<dyn FnMut(&str) + Send>,
}

enum Source {
    File(PathBuf),
    Lines(Box<dyn Read + Send>),
    Prompt(String),
}

#[derive(Default)]
struct Options {
    encoding: Option<String>,
    sheet: Option<String>,
    columns: Option<Vec<String>>,
    quoting: Option<bool>,
    id_field: Option<String>,
    folder: Option<PathBuf>,
}

/// One task as its file has it.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    /// Its line in a text, its row in a sheet, or else its position.
    pub(crate) line: u64,
    /// Its fields, or what is wrong with it.
    pub(crate) fields: Result<Value, String>,
    /// Its id if it has one, or what is wrong with that.
    pub(crate) id: Result<Option<String>, String>,
}

pub(crate) type Visitor<'a> = dyn FnMut(Row) -> ControlFlow<()> + 'a;

impl Tasks {
    /// A `.jsonl`, `.json`, `.csv`, `.tsv` or `.txt` file, each also with `.gz` or `.zst`, or a `.parquet` or
    /// `.xlsx` file. In a folder or a glob, each file is a task. All are checked before anything is spent.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Source::File(path.into()))
    }

    /// JSON Lines that are run as they arrive. A bad row fails alone, as `bad_task`.
    pub fn lines(reader: impl Read + Send + 'static) -> Self {
        Self::new(Source::Lines(Box::new(reader)))
    }

    /// One task.
    pub fn prompt(text: impl Into<String>) -> Self {
        Self::new(Source::Prompt(text.into()))
    }

    fn new(source: Source) -> Self {
        Self { source, options: Options::default(), on_warning: Box::new(|_| {}) }
    }

    /// Reads text in this encoding, such as `windows-1252`. Default: UTF-8, or what a byte order mark says.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.options.encoding = Some(label.into());
        self
    }

    /// Reads this sheet of a workbook. Default: the first that is not hidden.
    pub fn sheet(mut self, name: impl Into<String>) -> Self {
        self.options.sheet = Some(name.into());
        self
    }

    /// Names the columns of a CSV, TSV or sheet that has no header.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Whether quotes in a CSV or TSV enclose cells, or else are text. Default: they enclose cells,
    /// except in a TSV whose quotes are not valid CSV quoting.
    pub fn quoting(mut self, encloses_cells: bool) -> Self {
        self.options.quoting = Some(encloses_cells);
        self
    }

    /// Takes each task's id from this field, which every row must then fill. Default: `id` where a
    /// row has one, or `path` for the files of a folder.
    pub fn id_field(mut self, name: impl Into<String>) -> Self {
        self.options.id_field = Some(name.into());
        self
    }

    /// Calls `warn` with each thing that a person should know about how the tasks were read, such as
    /// a title that was skipped. A file gives only a few.
    pub fn on_warning(mut self, warn: impl FnMut(&str) + Send + 'static) -> Self {
        self.on_warning = Box::new(warn);
        self
    }

    /// For rows that were written to a temporary file: the folder in which their paths start.
    pub(crate) fn in_folder(mut self, folder: Option<PathBuf>) -> Self {
        self.options.folder = folder;
        self
    }

    /// Takes the ids from the job's `id_field`, unless another was asked for.
    pub(crate) fn or_id_field(mut self, name: Option<&str>) -> Self {
        self.options.id_field = self.options.id_field.or(name.map(str::to_owned));
        self
    }

    /// Whether the ids come from another field than `id`.
    pub(crate) fn has_other_id_field(&self) -> bool {
        self.options.id_field.as_deref().is_some_and(|field| field != id::DEFAULT_FIELD)
    }

    pub(crate) fn name_of_id(&self) -> &str {
        self.options.id_field.as_deref().unwrap_or(id::DEFAULT_FIELD)
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.source, Source::Lines(_))
    }

    pub(crate) fn is_prompt(&self) -> bool {
        matches!(self.source, Source::Prompt(_))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Source::File(path) = &self.source { Some(path) } else { None }
    }

    /// Where the relative paths in its rows start.
    pub(crate) fn folder(&self) -> PathBuf {
        if let Some(folder) = &self.options.folder {
            return folder.clone();
        }
        let folder = match self.path() {
            Some(path) if folder::is_folder_or_glob(path) => folder::top_of(path),
            Some(path) => path.parent().unwrap_or(Path::new("")),
            None => Path::new(""),
        };
        if folder.as_os_str().is_empty() { ".".into() } else { folder.to_owned() }
    }

    /// To be called for a job that can open no file.
    pub(crate) fn warn_if_files(&mut self) {
        if self.path().is_some_and(folder::is_folder_or_glob) {
            let warning = format!(
                "{}: each file is a task, but the model is told only its name; put `{{{{ read(path) }}}}` in the \
                 prompt for text, or give the agent `attach = \"{{{{ path }}}}\"` or a tool that reads files",
                self.name()
            );
            (self.on_warning)(&warning);
        }
    }

    pub(crate) fn name(&self) -> String {
        match &self.source {
            Source::File(path) => path.display().to_string(),
            Source::Lines(_) => "the input".to_owned(),
            Source::Prompt(_) => "the prompt".to_owned(),
        }
    }

    /// Visits each row. A table's columns take the spelling of the `wanted` fields that they match.
    pub(crate) fn read(self, wanted: &[String], visit: &mut Visitor<'_>) -> Result<()> {
        let name = self.name();
        let Self { source, options, mut on_warning } = self;
        let encoding = options.encoding.as_deref().map(find_encoding).transpose()?;
        let id_field = match &source {
            Source::Prompt(_) => None,
            Source::File(path) if folder::is_folder_or_glob(path) => options.id_field.as_deref().or(Some("path")),
            _ => options.id_field.as_deref(),
        };
        let mut warn = |warning: &str| on_warning(&format!("{name}: {warning}"));
        let mut sink = Sink::new(Ids::new(id_field), encoding, visit, &mut warn);
        let read = read_source(source, &options, encoding, wanted, &mut sink);
        sink.finish();
        read.map_err(|error| JobError::new(format!("{name}: {error}")))
    }
}

impl std::fmt::Debug for Tasks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tasks").field(&self.name()).finish()
    }
}

impl Options {
    /// Refuses an option that would have no effect. `format` is `None` where the tasks are not in a file.
    fn check(&self, format: Option<Format>) -> io::Result<()> {
        let is_text_table = matches!(format, Some(Format::Csv | Format::Tsv));
        let is_workbook = format == Some(Format::Workbook);
        if self.sheet.is_some() && !is_workbook {
            return Err(io::Error::other("--sheet is only for an .xlsx file"));
        }
        if self.columns.is_some() && !is_text_table && !is_workbook {
            return Err(io::Error::other("--columns is only for a .csv, .tsv or .xlsx file"));
        }
        if self.quoting.is_some() && !is_text_table {
            return Err(io::Error::other("--quoting is only for a .csv or .tsv file"));
        }
        Ok(())
    }
}

fn find_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).ok_or_else(|| JobError::new(format!("unknown encoding `{label}`")))
}

fn read_source(
    source: Source,
    options: &Options,
    encoding: Option<&'static Encoding>,
    wanted: &[String],
    sink: &mut Sink<'_>,
) -> io::Result<()> {
    match source {
        Source::Prompt(text) => {
            let _ = sink.row(1, Ok(json!({"prompt": text})));
            Ok(())
        }
        Source::Lines(reader) => {
            options.check(None)?;
            lines::read(file::decode(reader, encoding), json::parse_row, sink)
        }
        Source::File(path) if folder::is_folder_or_glob(&path) => {
            options.check(None)?;
            folder::read(&path, sink)
        }
        Source::File(path) => read_file(&TaskFile::open(&path, encoding)?, options, wanted, sink),
    }
}

fn read_file(file: &TaskFile, options: &Options, wanted: &[String], sink: &mut Sink<'_>) -> io::Result<()> {
    options.check(Some(file.format))?;
    match file.format {
        Format::Json | Format::JsonLines => json::read(file, wanted, sink),
        Format::Csv => table::read_text(file, b",;\t|", options, wanted, sink),
        Format::Tsv => table::read_text(file, b"\t,;", options, wanted, sink),
        Format::Text => lines::read(file.text()?, lines::parse_prompt, sink),
        Format::Parquet => parquet::read(file, wanted, sink),
        Format::Workbook => table::read_workbook(file, options, wanted, sink),
    }
}
