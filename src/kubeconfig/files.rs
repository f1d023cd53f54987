//! Reads files, and remembers what it saw so that a change shows by content.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags};
use secrecy::{ExposeSecret, SecretString};

use super::{Error, Server};
use crate::text::digest;

/// The most that is read from a kubeconfig or a file that it names.
pub const LARGEST: usize = 16 << 20;

/// The most that one load may copy out of users and files, each of which any number of entries can name.
const MOST_COPIED: usize = 2 * LARGEST;

/// What one read saw: a digest of the file's identity and content, or why it failed.
pub type Sighting = Result<String, io::ErrorKind>;

/// The tokens, keys and certificates that one load read.
#[derive(Clone, Default)]
pub struct Named {
    pub texts: HashMap<PathBuf, Arc<str>>,
    /// Those that a kubeconfig had no right to, each with that kubeconfig.
    refused: HashSet<(PathBuf, Arc<Path>)>,
}

/// By file and server, so that a token is never kept for a server that it was not meant for.
type Tokens = HashMap<(PathBuf, String), SecretString>;

#[derive(Default)]
pub struct Files {
    seen: BTreeMap<PathBuf, Sighting>,
    load: Load,
    last_good_tokens: Tokens,
    /// The kubeconfigs that have had content.
    pub were_filled: Vec<PathBuf>,
}

/// What lasts for one load.
#[derive(Default)]
struct Load {
    /// So that a file shared by every context is read once.
    named: Named,
    /// Whether `named` is all that there is, whatever is on disk.
    replaying: bool,
    tokens: Tokens,
    copied: usize,
}

impl Files {
    pub fn forget_reads(&mut self) {
        self.seen.clear();
    }

    /// Makes the next load find `named` and nothing else.
    pub fn replay(&mut self, named: Named) {
        self.load = Load { named, replaying: true, ..Load::default() };
    }

    /// Fails if the load passed its limit, or if one of its `kubeconfigs` has been replaced meanwhile:
    /// the files that it names may then hold the credentials of another cluster.
    pub fn finish_load(&mut self, kubeconfigs: &[PathBuf]) -> Result<Named, Error> {
        let Load { named, replaying, tokens, copied } = std::mem::take(&mut self.load);
        if copied > MOST_COPIED {
            return Err(Error::Expands);
        }
        if !replaying
            && !named.texts.is_empty()
            && kubeconfigs.iter().any(|path| self.seen[path] != look(path))
        {
            return Err(Error::Changed);
        }
        self.last_good_tokens = tokens;
        Ok(named)
    }

    /// Counts bytes towards the limit of one load. Past the limit, not even `size` is worked out.
    pub fn count_copy(&mut self, size: impl FnOnce() -> usize) -> io::Result<()> {
        if self.load.copied > MOST_COPIED {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.load.copied += size();
        Ok(())
    }

    /// The text of a file, which editors may have saved as UTF-16 or with a byte-order mark, and whether
    /// some of it could not be decoded.
    pub fn read_once(&mut self, path: &Path) -> io::Result<(String, bool)> {
        let read = read(path);
        self.seen.insert(path.into(), sighting(&read));
        let bytes = read?.0;
        let (text, _, garbled) = encoding_rs::UTF_8.decode(&bytes);
        Ok((text.into_owned(), garbled))
    }

    pub fn read(&mut self, path: &Path) -> io::Result<Arc<str>> {
        self.count_copy(|| 0)?;
        let text = match self.load.named.texts.get(path) {
            Some(text) => text.clone(),
            None if self.load.replaying => return Err(io::ErrorKind::NotFound.into()),
            None => self.read_once(path)?.0.into(),
        };
        self.load.copied += text.len();
        self.load.named.texts.insert(path.into(), text.clone());
        Ok(text)
    }

    /// A token file's trimmed content, or its last good content while it is empty or unreadable.
    pub fn token(&mut self, path: &Path, server: &Server) -> io::Result<SecretString> {
        let key = (path.to_owned(), server.to_string());
        self.load.copied += key.1.len();
        let read = self.read(path).and_then(|text| match text.trim() {
            "" => Err(io::Error::other("it is empty")),
            token => Ok(SecretString::from(token)),
        });
        let token = read.or_else(|error| {
            self.count_copy(|| 0)?;
            let token = self.last_good_tokens.get(&key).cloned().ok_or(error)?;
            self.load.copied += token.expose_secret().len();
            if !self.load.tokens.contains_key(&key) {
                tracing::warn!(
                    "the tokenFile {} is empty or unreadable, so its last good value stays",
                    shown(path)
                );
            }
            io::Result::Ok(token)
        })?;
        self.load.tokens.insert(key, token.clone());
        Ok(token)
    }

    pub fn forget_token(&mut self, path: &Path, server: &Server) {
        self.load.tokens.remove(&(path.into(), server.to_string()));
    }

    /// See [`Named::refused`].
    pub fn refused(&mut self) -> &mut HashSet<(PathBuf, Arc<Path>)> {
        &mut self.load.named.refused
    }

    /// The PEM of a `field` that comes either as a file beside `kubeconfig` or as `field-data`.
    pub fn pem(
        &mut self,
        field: &str,
        path: Option<&str>,
        data: Option<&str>,
        kubeconfig: &Path,
    ) -> Result<Option<String>, String> {
        match (path, data) {
            (Some(_), Some(_)) => Err(format!("it has both {field} and {field}-data; keep one")),
            (Some(path), None) => {
                let path = beside(kubeconfig, path);
                let text = self.read(&path).map_err(|error| {
                    format!(
                        "cannot read its {field} {}: {error}; mount that file too, \
                         or embed it with `kubectl config view --flatten`",
                        shown(&path)
                    )
                })?;
                Ok(Some(text.to_string()))
            }
            (None, Some(data)) => {
                let bytes = STANDARD
                    .decode(data.split_whitespace().collect::<String>())
                    .map_err(|_| format!("its {field}-data is not base64; encode the whole PEM file"))?;
                Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
            }
            (None, None) => Ok(None),
        }
    }

    pub fn seen(&self) -> &BTreeMap<PathBuf, Sighting> {
        &self.seen
    }

    pub fn fingerprint(&self, paths: &[PathBuf]) -> String {
        digest(paths.iter().filter_map(|path| self.seen.get(path)?.as_ref().ok()))
    }
}

fn read(path: &Path) -> io::Result<(Vec<u8>, std::fs::Metadata)> {
    // Without NONBLOCK, opening a FIFO would wait for a writer.
    let file = File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() && path != "/dev/null" {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity((metadata.len() as usize).min(LARGEST) + 1);
    if metadata.len() > LARGEST as u64 || file.take(LARGEST as u64 + 1).read_to_end(&mut bytes)? > LARGEST {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than the limit of 16 MiB"));
    }
    Ok((bytes, metadata))
}

fn sighting(read: &io::Result<(Vec<u8>, std::fs::Metadata)>) -> Sighting {
    let (bytes, file) = read.as_ref().map_err(io::Error::kind)?;
    Ok(digest([&file.dev().to_be_bytes()[..], &file.ino().to_be_bytes(), bytes]))
}

pub fn look(path: &Path) -> Sighting {
    sighting(&read(path))
}

/// A digest that two processes share only if `paths` are the very same files, with the same content.
pub fn fingerprint(paths: &[PathBuf]) -> String {
    digest(paths.iter().filter_map(|path| look(path).ok()))
}

/// `path` as the kubeconfig that holds it means it.
pub fn beside(kubeconfig: &Path, path: &str) -> PathBuf {
    kubeconfig.with_file_name("").join(path)
}

/// A path for a message. People paste a key or a token where its path belongs.
pub fn shown(path: &Path) -> String {
    // A line break, and how PEM, PEM in base64 and a JWT begin.
    const SIGNS: [&str; 4] = ["\n", "-----BEGIN", "LS0tLS1CRUdJT", "eyJhbGci"];
    let text = path.to_string_lossy();
    let pasted = text.len() > 255 || SIGNS.iter().any(|sign| text.contains(sign));
    if pasted { "(the value looks like content, not a path)".into() } else { format!("{text:?}") }
}

/// The files in a list such as `KUBECONFIG`, unless it is empty.
pub fn listed_paths(list: &OsStr) -> Option<Vec<PathBuf>> {
    (!list.is_empty()).then(|| env::split_paths(list).filter(|path| path != "").collect())
}

/// The files that kubectl reads when given none.
pub fn default_paths() -> Vec<PathBuf> {
    listed_paths(&env::var_os("KUBECONFIG").unwrap_or_default())
        .unwrap_or_else(|| vec![Path::new(&env::var_os("HOME").unwrap_or_default()).join(".kube/config")])
}

/// A warning, if the file is a mount of its own, as a `subPath` is. The kubelet never updates those.
pub fn never_updates(path: &Path) -> Option<String> {
    let file = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty()).ok()?;
    (file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && path.is_file()).then(|| {
        format!("{path:?} is a subPath mount, so it can never update; mount the whole Secret as a directory instead")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_straddles_a_change_of_its_kubeconfig_fails() {
        let dir = tempfile::tempdir().unwrap();
        let [kubeconfig, token] = ["kubeconfig", "token"].map(|name| dir.path().join(name));
        let load = |between: &str| {
            let mut files = Files::default();
            std::fs::write(&kubeconfig, "server a").unwrap();
            files.read_once(&kubeconfig).unwrap();
            std::fs::write(&kubeconfig, between).and_then(|()| std::fs::write(&token, between)).unwrap();
            files.read(&token).unwrap();
            files.finish_load(std::slice::from_ref(&kubeconfig))
        };
        assert!(load("server a").is_ok());
        assert!(matches!(load("server b"), Err(Error::Changed)));
    }
}
