//! What to run, and the pipes to it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::{env, fmt, io};

use rustix::fs::{Access, access};
use tokio::net::unix::pipe;

use super::exec::{Program, locate};
use super::{Child, Output, Watcher, platform};
use crate::event::{BatchBuilder, BoxError};

/// The variable in which a command that resumes gets its position.
pub(crate) const CURSOR_VARIABLE: &str = "FLUMIX_CURSOR";

/// A program to run, with its environment and the kinds of its standard streams.
#[derive(Clone)]
pub(crate) struct Command {
    /// The program and its arguments. A bare name is looked up in the command's own `PATH`, or else
    /// in the agent's.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether `env` adds to the agent's environment, rather than replacing it.
    pub inherit_env: bool,
    pub dir: Option<PathBuf>,
    /// Whether stdout is a pseudo-terminal, on which most programs flush each line.
    pub pty: bool,
    /// Whether stdin is a pipe, rather than null.
    pub pipe_stdin: bool,
}

/// A running command and our ends of its streams.
pub(crate) struct Spawned {
    pub child: Child,
    pub stdin: Option<pipe::Sender>,
    pub stdout: Output,
    pub stderr: Output,
}

impl Command {
    /// Starts the command. The error's kind is `NotFound` where a shell would report status 127.
    pub(crate) fn spawn(&self, watcher: &Watcher) -> io::Result<Spawned> {
        self.start(watcher).map_err(|error| {
            let cause = match error.raw_os_error() {
                Some(libc::EMFILE | libc::ENFILE) => format!("out of file descriptors: {error}"),
                _ => error.to_string(),
            };
            io::Error::new(error.kind(), format!("cannot run `{}`: {cause}", self.program()))
        })
    }

    /// Checks whether the program could be started, without starting it.
    pub(super) fn probe(&self) -> Result<String, BoxError> {
        let environment = self.environment();
        let folder = self.dir.as_deref();
        let search = environment.get(OsStr::new("PATH"));
        let found = locate(self.program().as_ref(), search, folder).and_then(|program| {
            let program = folder.map_or(program.clone(), |folder| folder.join(program));
            if let Some(folder) = folder {
                std::fs::read_dir(folder)?;
            }
            Ok(access(&program, Access::EXEC_OK).map(|()| program)?)
        });
        let program = found.map_err(|error| format!("cannot run `{}`: {error}", self.program()))?;
        Ok(format!("{program:?} can be run"))
    }

    fn start(&self, watcher: &Watcher) -> io::Result<Spawned> {
        let program = Program::new(&self.argv, &self.environment(), self.dir.as_deref())?;
        let (stdin, their_stdin): (_, OwnedFd) = if self.pipe_stdin {
            let (reader, writer) = io::pipe()?;
            // A pipe that holds a whole batch wakes the command only once for it.
            platform::grow_pipe(writer.as_fd(), BatchBuilder::TARGET_SIZE);
            (Some(pipe::Sender::from_owned_fd(writer.into())?), reader.into())
        } else {
            (None, File::open("/dev/null")?.into())
        };
        let (stdout, their_stdout) = if self.pty { Output::pty() } else { Output::pipe() }?;
        let (stderr, their_stderr) = Output::pipe()?;
        let stdio = [their_stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
        let child = Child::new(watcher.spawn(&program, stdio)?, watcher.clone());
        Ok(Spawned { child, stdin, stdout, stderr })
    }

    fn environment(&self) -> BTreeMap<OsString, OsString> {
        let inherited = self.inherit_env.then(env::vars_os).into_iter().flatten();
        let inherited = inherited.filter(|(name, _)| !name.to_str().is_some_and(is_for_the_agent));
        inherited.chain(self.env.iter().map(|(name, value)| (name.into(), value.into()))).collect()
    }

    fn program(&self) -> &str {
        self.argv.first().map_or("", String::as_str)
    }
}

/// Whether a variable was meant for this process alone. With those of systemd, a command could
/// report the agent ready or alive, or look for sockets that it does not have.
fn is_for_the_agent(name: &str) -> bool {
    ["NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", CURSOR_VARIABLE].contains(&name)
        || name.starts_with("WATCHDOG_")
}

/// Leaves out the arguments and the variables' values, which may be secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program())
            .field("env", &self.env.keys())
            .field("dir", &self.dir)
            .finish_non_exhaustive()
    }
}
