//! Writes events to the command, and sees how far it has read.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use rustix::io::ioctl_fionread;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::window::Window;
use crate::codec::{Encoder, Serializer};
use crate::event::Batch;

/// No event says that a pipe is empty. These looks are finer than the runtime's timer allows.
const QUICK_LOOKS: [Duration; 20] = [Duration::from_micros(20); 20];
const SLOWEST_LOOK: Duration = Duration::from_millis(50);
/// How long the feeder waits for a sign that the command has finished its only event.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// Writes one *part* at a time, each when the pipe is empty.
///
/// A command that reads from a part has asked for more, so it is taken to have handled the parts
/// before. Nothing shows that of the last event before a pause. That event is therefore a part of its
/// own, and is delivered after [`QUIET_TIME`], though it does not count as handled.
pub(super) struct Feeder<'a> {
    stdin: pipe::Sender,
    encoder: Encoder,
    passes_line_ends: bool,
    window: &'a RefCell<Window>,
    /// Whether only acknowledgements make events handled.
    is_acknowledged: bool,
    /// For this many events, each is acknowledged before the next is written.
    singles: u64,
    /// The bytes of the latest part, and how many of them are written.
    length: usize,
    written: usize,
}

impl<'a> Feeder<'a> {
    pub(super) fn new(
        stdin: pipe::Sender,
        serializer: &Serializer,
        window: &'a RefCell<Window>,
        is_acknowledged: bool,
        singles: u64,
    ) -> Self {
        let (encoder, passes_line_ends) = (serializer.encoder(), serializer.passes_line_ends());
        Self {
            stdin,
            encoder,
            passes_line_ends,
            window,
            is_acknowledged,
            singles,
            length: 0,
            written: 0,
        }
    }

    /// Feeds the batches of `queue` until it is closed or `stop` resolves. When this succeeds, the
    /// pipe is empty.
    pub(super) async fn feed(
        &mut self,
        mut queue: mpsc::Receiver<Batch>,
        stop: impl Future,
    ) -> io::Result<()> {
        let mut stop = std::pin::pin!(stop);
        loop {
            let next = tokio::select! {
                biased;
                _ = &mut stop => None,
                next = self.next_batch(&mut queue) => next,
            };
            let Some(mut batch) = next else { return Ok(()) };
            self.window.borrow_mut().push(batch.clone());
            if !self.is_acknowledged && batch.len() > 1 && queue.is_empty() {
                self.write_part(&batch.split_to(batch.len() - 1)).await?;
            }
            self.write_part(&batch).await?;
        }
    }

    /// Whether the pipe ends in the middle of a part.
    pub(super) fn is_torn(&self) -> bool {
        self.written < self.length
    }

    /// Records how far the command has read, and gives the bytes that are still in the pipe.
    pub(super) fn look(&self) -> io::Result<usize> {
        let (unread, mut window) =
            (ioctl_fionread(&self.stdin)? as usize, self.window.borrow_mut());
        if unread < self.written && window.touched < window.sent {
            if !self.is_acknowledged {
                let earlier_parts = window.touched;
                window.handle(earlier_parts);
            }
            window.touched = window.sent;
        }
        if unread == 0 && !self.is_torn() {
            window.read = window.sent;
        }
        Ok(unread)
    }

    async fn next_batch(&mut self, queue: &mut mpsc::Receiver<Batch>) -> Option<Batch> {
        if self.is_acknowledged {
            self.until(|window| !window.is_full()).await;
            let all_handled = self.until(|window| window.handled() == window.sent);
            // A command that acknowledges only many events at a time cannot be given them singly.
            if self.window.borrow().sent <= self.singles
                && timeout(QUIET_TIME, all_handled).await.is_err()
            {
                self.singles = 0;
            }
        } else if let Ok(next) = timeout(QUIET_TIME, queue.recv()).await {
            return next;
        } else {
            let mut window = self.window.borrow_mut();
            let read = window.read;
            window.deliver(read);
        }
        queue.recv().await
    }

    /// Resolves when `condition` holds. It is checked whenever events are handled.
    fn until(&self, condition: fn(&Window) -> bool) -> impl Future<Output = ()> + use<'a> {
        let window = self.window;
        let mut changes = window.borrow().subscribe();
        async move { _ = changes.wait_for(|_| condition(&window.borrow())).await }
    }

    fn count_lines(&mut self, part: &Batch) -> io::Result<()> {
        let lines = &mut self.window.borrow_mut().lines;
        let line_ends = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
        // Text is encoded with no state, so it can be encoded twice.
        if !self.passes_line_ends || line_ends(self.encoder.encode(part)?) <= part.len() {
            lines.add_short(part.len());
            return Ok(());
        }
        for index in 0..part.len() {
            lines.add(line_ends(self.encoder.encode(&part.select(&[index]))?));
        }
        Ok(())
    }

    /// Resolves when the command has read all of `part`.
    async fn write_part(&mut self, part: &Batch) -> io::Result<()> {
        if self.is_acknowledged {
            self.count_lines(part)?;
        }
        let bytes = self.encoder.encode(part)?;
        self.window.borrow_mut().sent += part.len() as u64;
        self.length = bytes.len();
        self.written = 0;
        while self.written < self.length {
            self.written += self.stdin.write(&bytes[self.written..]).await?;
        }
        // The runner shares this thread, and takes the next batch while the command reads.
        tokio::task::yield_now().await;
        let (began, mut quick_looks) = (Instant::now(), QUICK_LOOKS.into_iter());
        while self.look()? > 0 {
            // A command may close its input and live on.
            if self.stdin.ready(Interest::WRITABLE).await?.is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            match quick_looks.next() {
                Some(pause) => std::thread::sleep(pause),
                None => sleep((began.elapsed() / 4).min(SLOWEST_LOOK)).await,
            }
        }
        Ok(())
    }
}
