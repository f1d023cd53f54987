//! Finds a plugin's program on the sidecar's own machine.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// The first of `programs` that is installed.
pub(super) fn find_any(programs: &[PathBuf], search: &OsStr) -> Option<PathBuf> {
    programs.iter().find_map(|program| find(program, search))
}

/// Looks in the directories of `search`, then beside this binary, where the bundled plugins are.
/// An absolute `program` is only itself.
pub(super) fn find(program: &Path, search: &OsStr) -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_owned()));
    std::env::split_paths(search)
        .filter(|directory| directory.is_absolute())
        .chain(beside)
        .chain(program.is_absolute().then(PathBuf::new))
        .map(|directory| directory.join(program))
        .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}
