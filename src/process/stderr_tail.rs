//! The last lines that a command wrote to stderr, which usually say why it failed.

use std::collections::VecDeque;
use std::fmt;

use crate::codec::Printable;

const MAX_LINES: usize = 5;
const MAX_LINE_BYTES: usize = 300;

/// The last five lines that are not blank, each cut to 300 bytes.
///
/// It is shown as one line that is safe in a log or a fault: control characters and invalid UTF-8
/// are escaped, and ` | ` separates the lines.
#[derive(Clone, Debug, Default)]
pub(crate) struct StderrTail {
    lines: VecDeque<String>,
}

impl StderrTail {
    /// Adds a line, without its line end.
    pub(crate) fn push(&mut self, line: &[u8]) {
        let line = line.trim_ascii();
        if line.is_empty() {
            return;
        }
        if self.lines.len() == MAX_LINES {
            self.lines.pop_front();
        }
        let (shown, rest) = line.split_at(line.len().min(MAX_LINE_BYTES));
        let ellipsis = if rest.is_empty() { "" } else { "…" };
        self.lines.push_back(format!("{}{ellipsis}", Printable(shown)));
    }

    /// Adds lines. Only the last few are copied, so a flood costs next to nothing.
    pub(crate) fn extend<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]> + Clone) {
        let lines = lines.filter(|line| !line.trim_ascii().is_empty());
        let forgotten = lines.clone().count().saturating_sub(MAX_LINES);
        for line in lines.skip(forgotten) {
            self.push(line);
        }
    }

    /// `failure`, followed by the lines if there are any.
    pub(crate) fn explain(&self, failure: impl fmt::Display) -> String {
        match self.lines.is_empty() {
            true => failure.to_string(),
            false => format!("{failure}; its stderr ended with: {self}"),
        }
    }
}

impl fmt::Display for StderrTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, line) in self.lines.iter().enumerate() {
            write!(f, "{}{line}", if index == 0 { "" } else { " | " })?;
        }
        Ok(())
    }
}
