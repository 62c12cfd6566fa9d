//! From a program's name to its file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

/// What Windows can start. It has no mark for an executable file, and goes by these.
const WINDOWS_EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];

/// The file that `name` stands for. Relative paths start at `dir`, and `search_path` stands in for our own `PATH`.
///
/// Given a bare name, std would find no `.cmd` file on Windows. On Unix it would fork if the environment is a new one,
/// which takes longer the more memory we hold; given a path, it uses `posix_spawn`.
pub(crate) fn locate(name: &str, dir: &Path, search_path: Option<OsString>) -> io::Result<PathBuf> {
    let not_found = |why: String| io::Error::new(io::ErrorKind::NotFound, why);
    if name.contains(std::path::is_separator) {
        return executable(dir.join(name))
            .ok_or_else(|| not_found(format!("`{}` is not an executable file", dir.join(name).display())));
    }
    let search_path = search_path.or_else(|| env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
    env::split_paths(&search_path).find_map(|folder| executable(dir.join(folder).join(name))).ok_or_else(|| {
        let is_here = dir.join(name).is_file() || executable(dir.join(name)).is_some();
        let hint = if is_here { format!("; did you mean `./{name}`?") } else { String::new() };
        not_found(format!("the program `{name}` is not on PATH{hint}"))
    })
}

fn executable(path: PathBuf) -> Option<PathBuf> {
    if cfg!(windows) {
        return with_windows_extension(path);
    }
    let metadata = path.metadata().ok()?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
        return None;
    }
    metadata.is_file().then_some(path)
}

/// A file without such an extension is passed over: `az`, `gcloud` and `npx` each have a script for Unix shells beside
/// their `.cmd`. That the path ends in `.cmd` is also what has std quote the arguments for `cmd.exe`.
fn with_windows_extension(path: PathBuf) -> Option<PathBuf> {
    let has_one =
        path.extension().is_some_and(|found| WINDOWS_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
    if has_one && path.is_file() {
        return Some(path);
    }
    WINDOWS_EXTENSIONS.iter().map(|extension| path.with_added_extension(extension)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_finds_a_program_by_its_extension() {
        let dir = tempfile::tempdir().unwrap();
        for file in ["az", "az.cmd", "both.cmd", "both.exe", "python3.12.bat", "LOUD.EXE", "script", "script.py"] {
            std::fs::write(dir.path().join(file), "").unwrap();
        }
        let cases = [
            ("az", Some("az.cmd")),
            ("az.cmd", Some("az.cmd")),
            ("both", Some("both.exe")),
            ("python3.12", Some("python3.12.bat")),
            ("LOUD.EXE", Some("LOUD.EXE")),
            ("script", None),
            ("script.py", None),
        ];
        for (name, file) in cases {
            assert_eq!(with_windows_extension(dir.path().join(name)), file.map(|file| dir.path().join(file)), "{name}");
        }
    }
}
