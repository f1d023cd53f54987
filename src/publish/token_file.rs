//! Bearer tokens as files, for programs that can only read one.

use std::{fs, io, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use jiff::Timestamp;
use secrecy::ExposeSecret;
use tokio::time::{sleep, timeout};

use crate::{atomic_file, cluster::Registry, credential::Report, volume::Volume};

/// `NAME=CONTEXT`, or `NAME` alone for the current context.
#[derive(Clone, Debug)]
pub struct TokenFile {
    name: String,
    context: Option<String>,
}

impl FromStr for TokenFile {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, context) =
            text.split_once('=').map_or((text, None), |(name, context)| (name, Some(context)));
        if !crate::text::is_file_name(name) {
            return Err("write NAME=CONTEXT, where NAME holds only letters, digits, `-`, `_` and `.`");
        }
        if context == Some("") {
            return Err("CONTEXT is empty; name one, or write NAME alone for the current context");
        }
        Ok(Self { name: name.into(), context: context.map(Into::into) })
    }
}

/// Starts a task for each file, and removes the files that are no longer wanted.
pub fn keep_token_files(files: &[TokenFile], volume: &Volume, registry: &Arc<Registry>) -> io::Result<()> {
    for entry in fs::read_dir(volume.tokens()).into_iter().flatten().flatten() {
        if !files.iter().any(|file| entry.file_name() == *file.name) {
            fs::remove_file(entry.path())?;
        }
    }
    for (index, file) in files.iter().enumerate() {
        if files[..index].iter().any(|earlier| earlier.name == file.name) {
            return Err(io::Error::other(format!("--token-file names {:?} twice; keep one", file.name)));
        }
        fs::create_dir_all(volume.tokens())?;
        tokio::spawn(keep(volume.tokens().join(&file.name), file.context.clone(), registry.clone()));
    }
    Ok(())
}

/// The file holds a valid token of the right identity, or does not exist.
async fn keep(path: PathBuf, context: Option<String>, registry: Arc<Registry>) {
    const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
    let (mut complaint, mut pause) = (None, PAUSES.0);
    loop {
        if registry.contexts().is_ok() || registry.error().is_some() {
            let attempt = timeout(PAUSES.0, write(&path, context.as_deref(), &registry)).await;
            if !matches!(attempt, Ok(Ok(_))) {
                _ = fs::remove_file(&path);
            }
            pause = match attempt {
                Ok(Ok(left)) => {
                    complaint = None;
                    (left / 10).clamp(PAUSES.0, PAUSES.1)
                }
                Ok(Err(cause)) => {
                    if complaint.replace(cause.clone()).as_ref() != Some(&cause) {
                        tracing::warn!(?path, "no token file: {cause}");
                    }
                    PAUSES.1
                }
                // The plugin is running, and no credential is in hand.
                Err(_) => Duration::ZERO,
            };
        }
        sleep(pause).await;
    }
}

/// Returns the time left on the token.
async fn write(
    path: &std::path::Path,
    context: Option<&str>,
    registry: &Registry,
) -> Result<Duration, String> {
    let context = registry.context(context).map_err(|error| error.to_string())?;
    let cluster = context.cluster().map_err(|error| error.to_string())?;
    // Asking would cut short the back-off, and try a wrong password every second for ever.
    if let Report { ready: false, renewing: true, error: Some(error), .. } = cluster.source.report() {
        return Err(error.to_string());
    }
    let (token, expires) = cluster.bare_token().await.map_err(|error| error.to_string())?;
    atomic_file::write(path, 0o640, token.expose_secret().as_bytes()).map_err(|error| error.to_string())?;
    Ok(expires.duration_since(Timestamp::now()).try_into().unwrap_or_default())
}
