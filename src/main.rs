//! The `flumix` binary.

fn main() -> std::process::ExitCode {
    flumix::cli::run(flumix::Types::default())
}
