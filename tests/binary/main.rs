//! The `flumix` binary, with real commands and files.

#![cfg(all(feature = "cli", feature = "toml"))]
#![allow(clippy::unwrap_used)]

mod check;
mod command_line;
mod docs;
mod examples;
mod exec;
mod habits;
mod line_ends;
mod logging;
mod mistakes;
mod processes;
mod reload;
mod secrets;
mod several_files;
mod sinks;
mod stalls;
mod stdin;
#[path = "../support/mod.rs"]
mod support;

use support::Site;

/// A site whose source runs `script` in a shell, with more `settings`.
fn script(script: &str, settings: &str) -> Site {
    let site = Site::with_source(&format!("type = exec\ncommand = /bin/sh script\n{settings}"));
    site.write("script", script);
    site
}
