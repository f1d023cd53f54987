//! Loads again whenever the content of any file that the last load read has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, sync_channel},
    thread::sleep,
    time::Duration,
};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

use super::{
    Error, Kubeconfig, Loader,
    files::{Sighting, look},
};

/// The backstop, for file systems that send no events.
const POLL: Duration = Duration::from_secs(10);
/// The same, while some directory cannot be watched, as when it does not exist yet.
const POLL_UNWATCHED: Duration = Duration::from_secs(1);
/// How long the files must hold still, so that half a save is not taken for the whole.
const SETTLE: Duration = Duration::from_millis(25);

/// A loader that blocks between loads; give it a thread.
pub struct Watcher {
    loader: Loader,
    notifier: Option<RecommendedWatcher>,
    events: Receiver<()>,
    watched: BTreeSet<PathBuf>,
    has_loaded: bool,
    /// Why the load that was handed out last is not what is on disk.
    untold: Option<Error>,
}

impl Watcher {
    /// Watches what `loader` loads.
    pub fn new(loader: Loader) -> Self {
        let (ring, events) = sync_channel(1);
        // Our own reads would otherwise be events.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let notifier = RecommendedWatcher::new(move |_| _ = ring.try_send(()), config)
            .inspect_err(|error| tracing::warn!("cannot watch files, so polling every second: {error}"))
            .ok();
        Self { loader, notifier, events, watched: BTreeSet::new(), untold: None, has_loaded: false }
    }

    /// The first load at once, and each later one when there is something new. While the files are broken,
    /// a renewed token brings the last good kubeconfig once more, and then the error again.
    pub fn next_load(&mut self) -> Result<Kubeconfig, Error> {
        if let Some(error) = self.untold.take() {
            return Err(error);
        }
        if std::mem::replace(&mut self.has_loaded, true) {
            self.wait_for_change();
        }
        let loaded = loop {
            match self.loader.load() {
                Err(Error::Changed) => sleep(SETTLE),
                loaded => break loaded,
            }
        };
        loaded.or_else(|error| match self.loader.last_good_if_renewed() {
            Some(kubeconfig) => {
                self.untold = Some(error);
                Ok(kubeconfig)
            }
            None => Err(error),
        })
    }

    fn wait_for_change(&mut self) {
        let mut latest = loop {
            // Watching comes before looking, so that no change falls between the two.
            let all_watched = self.watch_directories();
            let latest = self.look();
            if latest != *self.loader.files.seen() {
                break latest;
            }
            match self.notifier {
                Some(_) => _ = self.events.recv_timeout(if all_watched { POLL } else { POLL_UNWATCHED }),
                None => sleep(POLL_UNWATCHED),
            }
            sleep(SETTLE);
        };
        // Bounded, so that a file which never holds still cannot keep the others from loading.
        for _ in 0..40 {
            sleep(SETTLE);
            if std::mem::replace(&mut latest, self.look()) == latest {
                break;
            }
        }
    }

    fn look(&self) -> BTreeMap<PathBuf, Sighting> {
        self.loader.files.seen().keys().map(|path| (path.clone(), look(path))).collect()
    }

    /// Directories and not files, since a Secret volume swaps a symlink and an editor renames.
    fn watch_directories(&mut self) -> bool {
        let Some(notifier) = &mut self.notifier else { return false };
        let wanted: BTreeSet<PathBuf> = (self.loader.files.seen().keys())
            .filter(|path| *path != "/dev/null")
            .flat_map(|path| [std::path::absolute(path), path.canonicalize()])
            .filter_map(|path| path.ok()?.parent().map(Path::to_path_buf))
            .collect();
        for stale in self.watched.difference(&wanted) {
            _ = notifier.unwatch(stale);
        }
        // Each time, because a directory that was replaced has lost its watch.
        let failures =
            wanted.iter().filter(|dir| notifier.watch(dir, RecursiveMode::NonRecursive).is_err()).count();
        self.watched = wanted;
        failures == 0
    }
}
