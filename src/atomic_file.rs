//! Replaces a file so that readers, and running copies of a binary, see all of the old or all of the new.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// Has `make` create the new thing beside `path`, then renames it into place.
/// The name beside is fixed, so what a killed sidecar left there goes at the next attempt.
pub fn replace_with<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let draft = draft_of(path);
    _ = fs::remove_file(&draft);
    let made = make(&draft).and_then(|made| fs::rename(&draft, path).map(|()| made));
    made.map_err(|error| {
        _ = fs::remove_file(&draft);
        io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
    })
}

/// Makes `path` hold what `open` reads, and leaves it alone if it does already.
pub fn copy<R: io::Read>(path: &Path, mode: u32, open: impl Fn() -> io::Result<R>) -> io::Result<()> {
    let current =
        path.symlink_metadata().is_ok_and(|old| old.is_file() && old.permissions().mode() & 0o777 == mode);
    if current && same_content(File::open(path)?, open()?)? {
        _ = fs::remove_file(draft_of(path));
        return Ok(());
    }
    replace_with(path, |draft| {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        io::copy(&mut open()?, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))
    })
}

/// [`copy`], from memory.
pub fn write(path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    copy(path, mode, || Ok(bytes))
}

fn draft_of(path: &Path) -> std::path::PathBuf {
    path.with_file_name(OsString::from_iter([
        ".".as_ref(),
        path.file_name().unwrap_or_default(),
        "~".as_ref(),
    ]))
}

fn same_content(mut old: impl io::Read, mut new: impl io::Read) -> io::Result<bool> {
    let (mut ours, mut theirs) = (vec![0; 64 * 1024], vec![0; 64 * 1024]);
    loop {
        let count = new.read(&mut ours)?;
        if count == 0 {
            return Ok(old.read(&mut theirs)? == 0);
        }
        if old.read_exact(&mut theirs[..count]).is_err() || ours[..count] != theirs[..count] {
            return Ok(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        write(&path, 0o644, b"old").unwrap();
        let failed = replace_with(&path, |draft| {
            fs::write(draft, "ne").and(Err::<(), _>(io::ErrorKind::StorageFull.into()))
        });
        assert_eq!(failed.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn only_other_content_replaces_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let inode =
            |bytes: &[u8]| write(&path, 0o644, bytes).map(|()| path.metadata().unwrap().ino()).unwrap();
        assert_eq!(inode(b"same"), inode(b"same"));
        assert_ne!(inode(b"same"), inode(b"sam"));
        assert_ne!(inode(b"sam"), inode(b"same"));
    }
}
