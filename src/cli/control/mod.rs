//! `flumix status`, `tap`, `reload` and `drain`, and the socket through which they reach an agent.
//!
//! A client sends one [`Request`] and prints the [`Reply`]s, each a line of JSON. The agent words
//! all the text, so a client of another version still shows it rightly.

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
    Print(String),
    /// Replaces the one before, on a terminal.
    Screen(String),
    /// For stderr.
    Note(String),
    End(Result<(), String>),
}
