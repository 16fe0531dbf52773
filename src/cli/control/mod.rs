//! `flumix status`, `tap`, `reload` and `drain`, and the socket through which they reach an agent.
//!
//! A client sends one [`Request`] and prints the [`Reply`]s, each a line of JSON. The agent formats
//! all the text, so a client of another version still shows it correctly.

mod client;
mod server;
mod socket;
mod text;

use serde::{Deserialize, Serialize};

pub(super) use self::client::Command;
pub(super) use self::server::Server;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Status { watch: bool, json: bool },
    Tap { component: String, rate: u32, count: Option<u64> },
    Reload,
    Drain,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    /// A line for stdout.
    Print(String),
    /// Text for stdout that, on a terminal, replaces the previous screen.
    Screen(String),
    /// A line for stderr.
    Note(String),
    /// The last reply, with the command's outcome.
    End(Result<(), String>),
}
