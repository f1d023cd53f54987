//! Puts each load of the kubeconfig in service, and publishes it.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    thread,
    time::Duration,
};

use tokio::{runtime::Handle, sync::watch, time::timeout};

use crate::{
    cluster::Contexts,
    kubeconfig::{Kubeconfig, Loader, Server, Watcher, never_updates},
    metrics::METRICS,
    publish::Published,
    server::Api,
    volume::Volume,
};

/// Loading has a thread of its own, so that a large file delays no caller.
pub fn start(loader: Loader, api: Arc<Api>, volume: Volume, proxy: Option<Server>) -> io::Result<()> {
    for warning in loader.paths().iter().filter_map(|path| never_updates(path)) {
        tracing::warn!("{warning}");
    }
    let (rendered, to_write) = watch::channel(None);
    tokio::spawn(publish(to_write, api.clone(), volume.clone()));
    let runtime = Handle::current();
    let mut watcher = Watcher::new(loader);
    let mut reload = move || {
        let _spawn_there = runtime.enter();
        let loaded = watcher.next_load().map_err(|error| error.to_string()).and_then(|kubeconfig| {
            let files =
                Published::render(&kubeconfig, &volume, proxy.as_ref()).map_err(|error| error.to_string())?;
            put_in_service(&kubeconfig, &api);
            _ = rendered.send(Some(Arc::new(files)));
            Ok(())
        });
        report(loaded, &api);
    };
    let reload_forever = move || {
        loop {
            // glibc keeps hundreds of a thread's freed blocks, and so their pages, until the thread ends.
            if thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, &mut reload).is_err()) {
                // At the pod's limit of processes.
                reload();
            }
        }
    };
    thread::Builder::new().name("kubeconfig".into()).spawn(reload_forever).map(drop)
}

fn report(loaded: Result<(), String>, api: &Api) {
    METRICS.reloads.get_or_create(&[("result", if loaded.is_ok() { "ok" } else { "error" })]).inc();
    METRICS.kubeconfig_ok.set(loaded.is_ok().into());
    if let Err(cause) = &loaded {
        let meanwhile = if api.registry.contexts().is_ok() { "the last good one stays" } else { "waiting" };
        tracing::warn!("{cause} ({meanwhile})");
    }
    api.registry.set_load_error(loaded.err());
}

fn put_in_service(kubeconfig: &Kubeconfig, api: &Api) {
    let before = api.registry.contexts().unwrap_or_default();
    let contexts = api.registry.apply(kubeconfig);
    tracing::info!(contexts = contexts.iter().count(), current = contexts.current, "kubeconfig loaded");
    let complaint =
        |contexts: &Contexts, name: &str| Some(contexts.named(Some(name)).ok()?.cluster().err()?.to_string());
    for context in contexts.iter() {
        if let Some(new) = complaint(&contexts, &context.name)
            && complaint(&before, &context.name).as_ref() != Some(&new)
        {
            tracing::warn!("{new}");
        }
    }
    // The current context is the one that will be asked for, so its first caller need not wait either.
    if let Ok(cluster) = contexts.named(None).and_then(|current| current.cluster()) {
        let source = cluster.source.clone();
        tokio::spawn(async move { source.get().await.is_ok() });
    }
}

/// A volume that is full now may not be in a second.
async fn publish(mut rendered: watch::Receiver<Option<Arc<Published>>>, api: Arc<Api>, volume: Volume) {
    let mut failing = false;
    loop {
        let patience = if failing { Duration::from_secs(1) } else { Duration::MAX };
        if matches!(timeout(patience, rendered.changed()).await, Ok(Err(_))) {
            return;
        }
        let Some(files) = rendered.borrow_and_update().clone() else { continue };
        let error =
            files.write(&volume).err().map(|error| format!("{error}; make room on the shared volume"));
        match &error {
            None => api.published.store(true, Ordering::Relaxed),
            Some(error) if !failing => tracing::warn!("{error}"),
            Some(_) => {}
        }
        failing = error.is_some();
        api.registry.set_publish_error(error);
    }
}
