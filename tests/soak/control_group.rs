//! A control group of either version, removed once it is empty.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{eventually, unique};

pub struct ControlGroup {
    path: PathBuf,
    pub version_1: bool,
}

impl ControlGroup {
    pub fn new(controller: &str) -> Self {
        let root = Path::new("/sys/fs/cgroup");
        let version_1 = root.join(controller).exists();
        let path = root.join(if version_1 { controller } else { "" }).join(unique("kubeporter-soak"));
        fs::create_dir(&path).unwrap();
        Self { path, version_1 }
    }

    pub fn set(&self, file: &str, value: &impl ToString) {
        fs::write(self.path.join(file), value.to_string()).unwrap();
    }

    pub fn get(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap()
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        // It is busy until the last plugin process has gone too.
        eventually("an empty control group", || fs::remove_dir(&self.path).is_ok());
    }
}
