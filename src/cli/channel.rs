//! `flumix channel`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::ProgressBar;

use crate::BoxError;
use crate::channel::{Backlog, Finding};
use crate::event::EventRef;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how much waits, and the positions of the sources and sinks
    Inspect(Folders),
    /// Check every waiting event, and exit with 1 if any is lost
    Verify(Folders),
    /// Print the body of every waiting event on a line
    Dump {
        /// Print each event as JSON, with its headers. Bytes that are not UTF-8 become U+FFFD
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        folders: Folders,
    },
}

#[derive(clap::Args)]
struct Folders {
    /// All the channel's dataDirs, or channels/NAME in the agent's state folder
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode, BoxError> {
        let (Action::Inspect(folders) | Action::Verify(folders) | Action::Dump { folders, .. }) =
            &self.action;
        let backlog = Backlog::open(&folders.folders)?;
        let mut out = BufWriter::with_capacity(128 << 10, io::stdout().lock());
        let lost = match self.action {
            Action::Inspect(_) => inspect(&backlog, &mut out).map(|()| 0),
            Action::Verify(_) => read(&backlog, true, |_| Ok(())).and_then(|(intact, lost)| {
                writeln!(out, "{intact} events are intact, and {lost} are lost").map(|()| lost)
            }),
            Action::Dump { json, .. } => {
                let dump = |event: EventRef<'_>| dump(event, json, &mut out);
                read(&backlog, !io::stdout().is_terminal(), dump).map(|(_, lost)| lost)
            }
        };
        match lost.and_then(|lost| out.flush().map(|()| lost)) {
            Ok(1..) => Ok(ExitCode::FAILURE),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

fn inspect(backlog: &Backlog, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{} events wait, in files of {} bytes", backlog.events(), backlog.bytes())?;
    for (source, mark) in backlog.marks() {
        writeln!(out, "source {source:?} is at {} in {:?}", mark.offset, mark.stream)?;
    }
    for (sink, cursor) in backlog.cursors().filter(|(_, cursor)| !cursor.target.is_empty()) {
        // What follows a NUL is for the sink alone.
        let name = cursor.target.split(|&byte| byte == 0).next().unwrap_or_default();
        let target = String::from_utf8_lossy(name);
        writeln!(out, "sink {sink:?} is at {} in {target:?}", cursor.offset)?;
    }
    Ok(())
}

/// Reads every waiting event, reports any damage on stderr, and returns the
/// numbers of intact and of lost events.
fn read(
    backlog: &Backlog,
    show_progress: bool,
    mut visit: impl FnMut(EventRef<'_>) -> io::Result<()>,
) -> io::Result<(u64, u64)> {
    let bar =
        if show_progress { ProgressBar::new(backlog.events()) } else { ProgressBar::hidden() };
    let mut intact = 0;
    let mut lost = backlog.vanished();
    if lost > 0 {
        eprintln!("the files of the {lost} oldest events are missing");
    }
    let outcome = backlog.read(|finding| {
        if let Finding::Events(batch) = finding {
            batch.iter().try_for_each(&mut visit)?;
            intact += batch.len() as u64;
        } else if let Finding::Damage(damage) = finding {
            bar.suspend(|| eprintln!("{damage}"));
            lost += damage.events;
        }
        bar.set_position(intact + lost);
        Ok(())
    });
    bar.finish_and_clear();
    outcome.map(|()| (intact, lost))
}

fn dump(event: EventRef<'_>, json: bool, out: &mut impl Write) -> io::Result<()> {
    if json {
        let headers: BTreeMap<_, _> = event.headers().collect();
        let body = String::from_utf8_lossy(event.body());
        write!(out, "{}", serde_json::json!({ "headers": headers, "body": body }))?;
    } else {
        out.write_all(event.body())?;
    }
    out.write_all(b"\n")
}
