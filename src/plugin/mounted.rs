//! Mirrors files from the pod's home into a plugin's own.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

/// Past this many entries, a directory is linked whole. A pod's home is far smaller; a laptop's is not.
const MAX_ENTRIES: usize = 1000;
/// Larger files are programs, not settings, and are linked.
const MAX_COPIED: u64 = 1 << 20;

/// How a mirror shows the pod's files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Files {
    /// As copies, for plugins that write to their settings, which a mounted Secret does not allow.
    Copied,
    /// As links, leaving out whatever is named as a cache.
    Linked,
}

enum Action {
    MakeDirectory,
    Copy { mode: u32 },
    Link,
}

struct Step {
    from: PathBuf,
    to: PathBuf,
    action: Action,
    /// Only of a regular file.
    file: Option<Metadata>,
}

/// A plan for a mirror. Its directories are real, so whatever a plugin adds to them stays its own.
#[derive(Default)]
pub(super) struct Mirror(Vec<Step>);

impl Mirror {
    /// Plans to show `from` at `to`, nearest entries first, leaving out the directory `except`.
    pub fn add(&mut self, from: &Path, to: &Path, files: Files, except: &Path) {
        let mut budget = MAX_ENTRIES;
        let mut queue = VecDeque::from([(from.to_owned(), to.to_owned())]);
        let root = to;
        while let Some((from, to)) = queue.pop_front() {
            let Ok(metadata) = fs::metadata(&from) else { continue };
            let action = if metadata.is_dir() {
                let Ok(listing) = fs::read_dir(&from) else { continue };
                let most = if to == root { usize::MAX } else { budget };
                let mut names: Vec<_> =
                    listing.flatten().map(|e| e.file_name()).take(most.saturating_add(1)).collect();
                if names.len() > most {
                    Action::Link
                } else {
                    budget = budget.saturating_sub(names.len());
                    names.sort();
                    names.retain(|name| {
                        !is_left_out(&name.to_string_lossy(), files) && from.join(name) != except
                    });
                    queue.extend(names.iter().map(|name| (from.join(name), to.join(name))));
                    Action::MakeDirectory
                }
            } else if files == Files::Copied && metadata.is_file() && metadata.len() <= MAX_COPIED {
                Action::Copy { mode: 0o600 | (metadata.mode() & 0o100) }
            } else {
                Action::Link
            };
            self.0.push(Step { from, to, action, file: Some(metadata).filter(Metadata::is_file) });
        }
    }

    /// Changes whenever a file that it shows does, or one comes or goes.
    pub fn version(&self) -> String {
        let stamp = |Step { from, file, .. }: &Step| {
            format!("{from:?} {:?}\n", file.as_ref().map(|m| (m.ino(), m.len(), m.ctime(), m.ctime_nsec())))
        };
        self.0.iter().map(stamp).collect()
    }

    /// All that it shows of the pod, copied or linked.
    pub fn sources(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|step| step.from.clone())
    }

    /// Whether a linked file has been replaced or removed since this was planned, as a Secret's update does.
    pub fn has_lost_a_file(&self) -> bool {
        let linked = self.0.iter().filter(|step| matches!(step.action, Action::Link));
        linked
            .filter_map(|step| Some((&step.from, step.file.as_ref()?.ino())))
            .any(|(path, inode)| !fs::metadata(path).is_ok_and(|now| now.ino() == inode))
    }

    /// Makes what is missing, and leaves alone what is there: the plugin may have renewed it.
    pub fn apply(&self) -> io::Result<()> {
        // Nothing may be made beneath a link, since that would write to the pod's home.
        let mut links: Vec<&Path> = Vec::new();
        for Step { from, to, action, .. } in &self.0 {
            if links.iter().any(|link| to.starts_with(link)) {
                continue;
            }
            if let Ok(present) = fs::symlink_metadata(to) {
                if matches!(action, Action::MakeDirectory) && !present.is_dir() {
                    links.push(to);
                }
                continue;
            }
            if let Some(parent) = to.parent() {
                fs::create_dir_all(parent)?;
            }
            match action {
                Action::MakeDirectory => fs::create_dir(to)?,
                Action::Link => symlink(from, to)?,
                Action::Copy { mode } => match fs::read(from) {
                    Ok(content) => {
                        fs::File::options()
                            .write(true)
                            .create_new(true)
                            .mode(*mode)
                            .open(to)?
                            .write_all(&content)?;
                    }
                    // The plugin says better than we can whether it needed the file.
                    Err(_) => symlink(from, to)?,
                },
            }
        }
        Ok(())
    }
}

fn is_left_out(name: &str, files: Files) -> bool {
    // A Secret volume's visible names are links into its `..data`.
    name.starts_with("..")
        || name == "logs"
        || (files == Files::Linked && name.to_ascii_lowercase().contains("cache"))
}
