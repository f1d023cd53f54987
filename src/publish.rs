//! The files on the shared volume.

mod kubeconfig;
mod token_file;

use std::{
    fs::{self, File},
    io,
};

pub use kubeconfig::Published;
pub use token_file::{TokenFile, keep_token_files};

use crate::{atomic_file, volume::Volume};

/// Puts this binary on the volume, under its own name and as `kubectl`.
pub fn binary(volume: &Volume) -> io::Result<()> {
    fs::create_dir_all(volume.dir().join("bin"))?;
    // By this name it is still there if the file that we were started from has been replaced.
    atomic_file::copy(&volume.binary(), 0o755, || File::open("/proc/self/exe"))?;
    if volume.front().read_link().is_ok_and(|target| target == *"kubeporter") {
        return Ok(());
    }
    atomic_file::replace_with(&volume.front(), |draft| std::os::unix::fs::symlink("kubeporter", draft))
}
