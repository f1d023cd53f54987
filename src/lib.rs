//! kubeporter

pub mod plugin;
