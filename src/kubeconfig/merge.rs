//! Merges a list of files: the first to define a name wins the whole entry.

use std::{
    collections::{BTreeMap, HashSet},
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::config::{AuthInfo, Cluster, Context};
use secrecy::{ExposeSecret, SecretString};

use super::{Error, files::Files, parse::parse};

/// An entry, with the file that its relative paths start from.
pub struct Entry<T> {
    pub file: Arc<Path>,
    pub value: T,
}

#[derive(Default)]
pub struct Merged {
    pub current: Option<String>,
    pub clusters: BTreeMap<String, Entry<Cluster>>,
    pub users: BTreeMap<String, Entry<AuthInfo>>,
    pub contexts: BTreeMap<String, Entry<Context>>,
}

/// The content of those files of a list that exist.
pub struct Texts(Vec<(Arc<Path>, SecretString)>);

impl Texts {
    pub fn read(paths: &[PathBuf], files: &mut Files) -> Result<Self, Error> {
        let mut texts = Vec::new();
        for path in paths {
            let text = match files.read_once(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => Err(error.to_string()),
                Ok((_, true)) => Err("it is not Unicode text; save it as UTF-8".into()),
                Ok((text, false)) => refuse_truncated(text, path, files),
            };
            let text = text.map_err(|cause| Error::Broken { file: path.clone(), cause })?;
            texts.push((path.as_path().into(), text.into()));
        }
        Ok(Self(texts))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&self) -> Result<Merged, Error> {
        let mut merged = Merged::default();
        for (file, text) in &self.0 {
            merged
                .add(text.expose_secret(), file)
                .map_err(|cause| Error::Broken { file: file.to_path_buf(), cause })?;
        }
        Ok(merged)
    }
}

/// An empty file is a valid kubeconfig, but one that has become empty is about to be written.
fn refuse_truncated(text: String, path: &PathBuf, files: &mut Files) -> Result<String, String> {
    let is_empty =
        text.lines().map(str::trim).all(|line| ["", "---"].contains(&line) || line.starts_with('#'));
    match (is_empty, files.were_filled.contains(path)) {
        (true, true) => {
            return Err("it has become empty; to remove every context, write `contexts: []`".into());
        }
        (false, false) => files.were_filled.push(path.clone()),
        _ => {}
    }
    Ok(text)
}

impl Merged {
    fn add(&mut self, text: &str, file: &Arc<Path>) -> Result<(), String> {
        let config = parse(text)?;
        self.current = self.current.take().or(config.current_context);
        add(
            &mut self.clusters,
            "cluster",
            file,
            config.clusters.into_iter().map(|it| (it.name, it.cluster)),
        )?;
        add(&mut self.users, "user", file, config.auth_infos.into_iter().map(|it| (it.name, it.auth_info)))?;
        add(&mut self.contexts, "context", file, config.contexts.into_iter().map(|it| (it.name, it.context)))
    }
}

fn add<T: Default>(
    merged: &mut BTreeMap<String, Entry<T>>,
    kind: &str,
    file: &Arc<Path>,
    entries: impl Iterator<Item = (String, Option<T>)>,
) -> Result<(), String> {
    let mut names = HashSet::new();
    for (name, value) in entries {
        if !names.insert(name.clone()) {
            return Err(format!("it defines the {kind} {name:?} twice; remove or rename one"));
        }
        merged.entry(name).or_insert_with(|| Entry { file: file.clone(), value: value.unwrap_or_default() });
    }
    Ok(())
}
