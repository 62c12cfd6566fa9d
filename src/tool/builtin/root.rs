//! The folder that the file tools cannot leave.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::media::is_media;
use crate::tool::resources::is_shortage;
use crate::tool::{CallContext, MAX_OUTPUT_BYTES, SetupError, Tool, ToolError};

/// An open folder. cap-std refuses any path or link that leads out of it.
pub(super) struct Root {
    pub(super) dir: Dir,
    path: PathBuf,
}

/// The arguments of a file tool, and its work.
pub(super) trait Operation: DeserializeOwned + JsonSchema + Send + 'static {
    /// The path as the model wrote it.
    fn path(&self) -> &str;

    /// Works on `path`, which is relative to `root`. After an error that is a shortage it is run
    /// again, so it must have changed no file by then.
    fn run(&self, root: &Root, path: &Path, call: &CallContext) -> io::Result<Value>;

    /// A tool that does this in `root`, or else in each task's scratch folder.
    fn tool(name: String, description: &str, root: Option<PathBuf>) -> Result<Tool, SetupError> {
        let open = |path: PathBuf| {
            Root::new(&path).map_err(|error| SetupError(format!("cannot open the root `{}`: {error}", path.display())))
        };
        let root = root.map(open).transpose()?;
        Ok(Tool::blocking(name, description, move |operation: Self, call| {
            let path = operation.path();
            let root = match &root {
                Some(root) => root,
                None => {
                    let scratch = call.scratch_dir().and_then(|folder| Root::new(&folder));
                    &scratch.map_err(|error| failure("the working folder cannot be opened", &error))?
                }
            };
            operation.run(root, root.relative(path), &call).map_err(|error| failure(&format!("`{path}`"), &error))
        }))
    }
}

fn failure(subject: &str, error: &io::Error) -> ToolError {
    let message = format!("{subject}: {error}");
    if is_shortage(error) { ToolError::not_started(message) } else { ToolError::new(message) }
}

impl Root {
    fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { dir: Dir::open_ambient_dir(path, ambient_authority())?, path: path.canonicalize()? })
    }

    /// `path` without the root's own prefix. A model that has seen `pwd` in the shell continues to use absolute paths.
    fn relative<'a>(&self, path: &'a str) -> &'a Path {
        let path = Path::new(path);
        let path = path.strip_prefix(&self.path).unwrap_or(path);
        if path.as_os_str().is_empty() { Path::new(".") } else { path }
    }

    /// Opens a regular file, and nothing else.
    pub(super) fn open(&self, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
        // Opening a FIFO would wait for its other end. Looking first would leave time to swap one in.
        #[cfg(unix)]
        {
            use rustix::fs::OFlags;
            cap_std::fs::OpenOptionsExt::custom_flags(
                options,
                (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed(),
            );
        }
        let file = self.dir.open_with(path, options)?.into_std();
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    pub(super) fn read_text(&self, path: &Path) -> io::Result<String> {
        as_text(&read_bounded(&self.open(path, OpenOptions::new().read(true))?)?)
    }

    /// Whether a file of any size starts as text does.
    pub(super) fn starts_as_text(&self, path: &Path) -> io::Result<bool> {
        let mut start = Vec::new();
        self.open(path, OpenOptions::new().read(true))?.take(8 << 10).read_to_end(&mut start)?;
        Ok(as_text(&start).is_ok())
    }
}

/// Bytes that are not UTF-8 are replaced.
pub(super) fn as_text(bytes: &[u8]) -> io::Result<String> {
    if bytes.contains(&0) || is_media(bytes) {
        return Err(io::Error::other("it is not a text file"));
    }
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

/// All that is in `file`, unless that is too much.
pub(super) fn read_bounded(file: &File) -> io::Result<Vec<u8>> {
    check_size(usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX))?;
    let mut bytes = Vec::new();
    // The file may be growing.
    check_size(file.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?)?;
    Ok(bytes)
}

pub(super) fn check_size(bytes: usize) -> io::Result<()> {
    if bytes > MAX_OUTPUT_BYTES {
        let why = format!("a file cannot be larger than {} MiB", MAX_OUTPUT_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(())
}
