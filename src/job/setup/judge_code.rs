//! Finds the scripts that a judge's tools run, so that an edit to one rescores.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::job::spec::ToolTable;
use crate::store::sqlite::format::fingerprint;

/// Any other file in a command may be one that it writes, such as a log.
const SCRIPT_ENDINGS: [&str; 16] =
    ["py", "sh", "bash", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "r", "jl", "lua", "jq", "awk", "ps1"];
const MAX_FILES: usize = 1000;
/// A larger file is known by its length.
const MAX_BYTES: u64 = 64 << 20;

/// A hash of the scripts that these tools name, and of the Python modules that those import from beside them, from the
/// job's `folder` or from `PYTHONPATH`. `None` if there are none.
pub(crate) fn digest<'a>(tools: impl IntoIterator<Item = &'a ToolTable>, folder: &Path) -> Option<i64> {
    let mut roots = vec![folder.to_owned()];
    if let Some(paths) = crate::env::setting("PYTHONPATH") {
        roots.extend(std::env::split_paths(&paths).map(|path| folder.join(path)));
    }
    let named = tools.into_iter().flat_map(|tool| named_files(tool, folder, &roots));
    let mut files: IndexSet<PathBuf> = named.filter_map(existing).collect();
    let mut digests = Vec::new();
    // The set grows while it is walked.
    while let Some(file) = files.get_index(digests.len()).filter(|_| digests.len() < MAX_FILES).cloned() {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let content = if length <= MAX_BYTES { std::fs::read(&file).unwrap_or_default() } else { Vec::new() };
        digests.push((length, xxh3_64(&content)));
        if file.extension().is_some_and(|ending| ending == "py") {
            files.extend(imported_files(&String::from_utf8_lossy(&content), &file, &roots).filter_map(existing));
        }
    }
    (!digests.is_empty()).then(|| fingerprint(&json!(digests)))
}

fn existing(path: PathBuf) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| path.is_file())
}

fn named_files(tool: &ToolTable, folder: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let in_roots = |module: &str| roots.iter().flat_map(|root| module_files(root, module)).collect::<Vec<_>>();
    let mut files = Vec::new();
    if let Some((place, _)) = tool.python.as_deref().and_then(|function| function.rsplit_once(':')) {
        files.push(folder.join(place));
        files.extend(in_roots(place));
    }
    let argv = tool.command.as_deref().unwrap_or_default();
    // An argument may be a shell's whole command.
    let words = argv
        .iter()
        .flat_map(|argument| [argument.as_str()].into_iter().chain(argument.split([' ', '"', '\'', ';', '\n'])));
    let mut before = "";
    for word in words.filter(|word| !word.is_empty()) {
        let ending = Path::new(word).extension().map(|ending| ending.to_ascii_lowercase());
        let is_script = SCRIPT_ENDINGS.iter().any(|&known| ending.as_deref() == Some(known.as_ref()));
        let is_own_program = Some(word) == argv.first().map(String::as_str) && Path::new(word).is_relative();
        if is_script || is_own_program || starts_with_shebang(&folder.join(word)) {
            files.push(folder.join(word));
        } else if before == "-m" {
            files.extend(in_roots(&format!("{word}.__main__")));
        }
        before = word;
    }
    files
}

fn starts_with_shebang(path: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 2];
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!"
}

/// The files that importing `a.b` from `root` may run.
fn module_files(root: &Path, module: &str) -> Vec<PathBuf> {
    let mut path = root.to_owned();
    let mut files = Vec::new();
    for part in module.split('.').filter(|part| !part.is_empty()) {
        path.push(part);
        files.extend([path.with_extension("py"), path.join("__init__.py")]);
    }
    files
}

fn imported_files(source: &str, file: &Path, roots: &[PathBuf]) -> impl Iterator<Item = PathBuf> + use<> {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)(?:^|;)[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|[^\n;#]+)")
            .expect("the pattern is valid")
    });
    let mut files = Vec::new();
    for import in IMPORT.captures_iter(source) {
        let part = |number| import.get(number).map_or("", |part| part.as_str());
        let beside = file.ancestors().nth(part(1).len().max(1));
        let names = part(3).trim_matches(['(', ')']).split(',').filter_map(|name| name.split_whitespace().next());
        for module in names.map(|name| format!("{}.{name}", part(2))) {
            let roots = beside.into_iter().chain(roots.iter().map(PathBuf::as_path));
            files.extend(roots.flat_map(|root| module_files(root, &module)));
        }
    }
    files.into_iter()
}
