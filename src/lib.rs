//! kubeporter
