//! How a command ended.

use std::fmt;

use rustix::process::WaitIdStatus;
use serde::Serialize;

/// How a command ended.
///
/// It has neither a code nor a signal if the application [ignores `SIGCHLD`](crate::process::keep_exit_statuses) or
/// collected the status
/// itself, or if the command could not be killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Exit {
    code: Option<i32>,
    signal: Option<i32>,
}

impl Exit {
    pub(crate) const UNKNOWN: Self = Self { code: None, signal: None };

    /// The exit of a command that ended with this code.
    pub fn from_code(code: i32) -> Self {
        Self { code: Some(code), signal: None }
    }

    /// The exit of a command that was ended by the signal of this number.
    pub fn from_signal(signal: i32) -> Self {
        Self { code: None, signal: Some(signal) }
    }

    pub(crate) fn from_wait(status: WaitIdStatus) -> Self {
        Self { code: status.exit_status(), signal: status.terminating_signal() }
    }

    /// The code that the command exited with, unless a signal ended it.
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    /// The number of the signal that ended the command, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.signal
    }

    /// Whether the command exited with code 0.
    pub fn success(&self) -> bool {
        self.code == Some(0)
    }

    /// The status as a shell reports it: the code, or 128 plus the signal. It is 255 if unknown.
    pub fn status(&self) -> u8 {
        self.code.or(self.signal.map(|signal| 128 + signal)).map_or(u8::MAX, |status| status as u8)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "status {code}"),
            (_, Some(signal)) => {
                write!(f, "signal {signal}")?;
                signal_name(signal).map_or(Ok(()), |name| write!(f, " ({name})"))
            }
            _ => f.write_str("an unknown status"),
        }
    }
}

fn signal_name(signal: i32) -> Option<&'static str> {
    Some(match signal {
        libc::SIGABRT => "ABRT",
        libc::SIGALRM => "ALRM",
        libc::SIGBUS => "BUS",
        libc::SIGFPE => "FPE",
        libc::SIGHUP => "HUP",
        libc::SIGILL => "ILL",
        libc::SIGINT => "INT",
        libc::SIGKILL => "KILL",
        libc::SIGPIPE => "PIPE",
        libc::SIGQUIT => "QUIT",
        libc::SIGSEGV => "SEGV",
        libc::SIGTERM => "TERM",
        libc::SIGUSR1 => "USR1",
        libc::SIGUSR2 => "USR2",
        _ => return None,
    })
}
