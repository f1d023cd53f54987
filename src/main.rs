//! The `kubeporter` binary.

fn main() -> std::process::ExitCode {
    kubeporter::cli::main()
}
