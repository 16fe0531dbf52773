//! Reads the command's stdout, which with `acknowledge` says how many lines it has finished.

use std::cell::RefCell;

use super::window::Window;
use crate::codec::Printable;
use crate::process::Output;

/// No acknowledgement is longer, and no more than this is shown of another line.
const MAX_LINE: usize = 100;

pub(super) struct Acks<'a> {
    stdout: Output,
    buffer: Vec<u8>,
    /// Without one, the output is discarded.
    window: Option<&'a RefCell<Window>>,
    /// What was wrong with the output. Nothing after that counts.
    fault: Option<String>,
}

impl<'a> Acks<'a> {
    pub(super) fn new(stdout: Output, window: Option<&'a RefCell<Window>>) -> Self {
        Self { stdout, buffer: Vec::with_capacity(16 << 10), window, fault: None }
    }

    /// Goes on reading, and resolves only when a line is no acknowledgement. Cancel-safe.
    pub(super) async fn until_fault(&mut self) {
        while self.fault.is_none() {
            if !self.read().await {
                return std::future::pending().await;
            }
        }
    }

    /// Goes on reading while `work` lasts, so that the command is not blocked by its output.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let read = async {
            while self.read().await {}
            std::future::pending().await
        };
        tokio::select! {
            output = work => output,
            never = read => never,
        }
    }

    /// Reads what a command that has ended left in the pipe, and gives the fault in its output.
    pub(super) async fn finish(mut self) -> Option<String> {
        self.stdout.close_after_buffered();
        while self.read().await {}
        self.fault
    }

    /// Says whether there may be more.
    async fn read(&mut self) -> bool {
        let has_more = self.stdout.read(&mut self.buffer).await.is_ok_and(|count| count > 0);
        let Some(window) = self.window.filter(|_| self.fault.is_none()) else {
            self.buffer.clear();
            return has_more;
        };
        let mut whole = memchr::memrchr(b'\n', &self.buffer).map_or(0, |end| end + 1);
        if self.buffer.len() - whole > MAX_LINE {
            whole = self.buffer.len();
        }
        let window = &mut *window.borrow_mut();
        for line in self.buffer[..whole].split(|&byte| byte == b'\n') {
            match parse(line, window.lines.acknowledged, window.lines.sent) {
                Ok(count) => window.lines.acknowledged = count,
                Err(fault) => {
                    self.fault = Some(fault);
                    break;
                }
            }
        }
        let handled = window.lines.finished_events();
        window.handle(handled);
        self.buffer.drain(..whole);
        has_more
    }
}

/// The number of lines that are handled after `line`.
fn parse(line: &[u8], handled: u64, sent: u64) -> Result<u64, String> {
    let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii();
    let count = match line {
        [] => Some(handled),
        _ if line.eq_ignore_ascii_case(b"ok") => Some(handled + 1),
        _ => str::from_utf8(line).ok().and_then(|text| text.parse().ok()),
    };
    match count {
        Some(count) if count > sent => {
            Err(format!("the command acknowledged {count} lines, and was given {sent}"))
        }
        Some(count) if count < handled => Err(format!(
            "the command acknowledged {count} lines after {handled}; count from the start of the run"
        )),
        Some(count) => Ok(count),
        None => Err(format!(
            "the command printed `{}`, which is neither `ok` nor a number of lines",
            Printable(&line[..line.len().min(MAX_LINE)])
        )),
    }
}
