//! One run of a step's command, which is given batches and answers for their events.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use rustix::io::ioctl_fionread;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::CommandSpec;
use super::answers::{Answers, Break};
use crate::codec::{Encoder, Serializer};
use crate::event::Batch;
use crate::lifecycle::Exit;
use crate::process::{Coprocess, StderrTail};
use crate::processor::step::StepHost;

/// How long a silent command has to print what it has buffered, once its input has ended.
const FLUSH_TIME: Duration = Duration::from_secs(1);
/// How long the input stays open without an answer, for a command that is known to buffer.
const BUFFERING_WAIT: Duration = Duration::from_millis(50);
const UNFLUSHED: &str = "the command answered only when its input was closed; it must flush its \
    output after each line, as with Python's `print(…, flush=True)` or `mawk -W interactive`";

/// When this is dropped the command's input ends, and it has `stopGrace` to end too.
pub(super) struct Run {
    stdin: pipe::Sender,
    encoder: Encoder,
    answers: Answers,
    /// Has the command signalled at once.
    abort: oneshot::Sender<()>,
    ended: JoinHandle<(Exit, StderrTail)>,
}

/// What came of giving a batch to the command.
pub(super) struct Exchange {
    /// What the command made of the first `answered` events.
    pub(super) output: Batch,
    pub(super) answered: usize,
    /// Why the run has ended.
    pub(super) fault: Option<Fault>,
}

pub(super) enum Fault {
    /// The command failed before it had read any of the batch.
    BeforeReading(String),
    AfterReading(String),
    /// It answered for every event, but only when its input ended.
    Unflushed(String),
}

impl Run {
    pub(super) fn start(spec: &CommandSpec, host: &StepHost) -> io::Result<Self> {
        let log = host.monitor.clone().filter(|_| spec.logs_stderr);
        let (mut process, stdin, stdout) = Coprocess::spawn(&spec.command, &host.watcher, log)?;
        let (signal, grace) = (spec.stop_signal, spec.stop_grace);
        let (abort, aborted) = oneshot::channel();
        let ended = host.commands.spawn(async move {
            let time_is_up = async {
                if aborted.await.is_err() {
                    sleep(grace).await;
                }
            };
            tokio::select! {
                () = process.exited() => {}
                () = time_is_up => {}
            }
            process.terminate(signal, grace).await
        });
        let (encoder, answers) = (Serializer::json().encoder(), Answers::new(stdout));
        Ok(Self { stdin, encoder, answers, abort, ended })
    }

    /// Sends `events` and reads their answers. It gives the run back unless that has ended.
    pub(super) async fn exchange(
        mut self,
        events: &Batch,
        limit: Duration,
        is_buffering: bool,
    ) -> (Exchange, Option<Self>) {
        let (silence, flush_time) =
            if is_buffering { (BUFFERING_WAIT, limit) } else { (limit, FLUSH_TIME) };
        let mut written = 0;
        let outcome = self.converse(events, limit, silence, &mut written).await;
        if let Err(cause) = outcome {
            // A command that buffers is not given the time to read before its input ends.
            let has_read = is_buffering
                || ioctl_fionread(&self.stdin).is_ok_and(|left| (left as usize) < written);
            return (self.end(cause, events.len(), has_read, [limit, flush_time]).await, None);
        }
        let (output, answered) = self.answers.finish();
        (Exchange { output, answered, fault: None }, Some(self))
    }

    /// Ends the command, and keeps those of its answers that can be trusted.
    async fn end(
        self,
        cause: Break,
        events: usize,
        has_read: bool,
        [limit, flush_time]: [Duration; 2],
    ) -> Exchange {
        let Self { stdin, mut answers, abort, ended, .. } = self;
        drop(stdin);
        let is_silent = matches!(cause, Break::Silent);
        let has_flushed = is_silent && {
            let flushed =
                async { while answers.count() < events && answers.read(events).await.is_ok() {} };
            timeout(flush_time, flushed).await.is_ok()
        };
        let is_unflushed = is_silent && answers.count() == events;
        // After a silence, the event that got no answer may be any, and not only the last.
        let is_out_of_step =
            is_silent || matches!(cause, Break::Surplus) || answers.count() >= events;
        let (output, answered) =
            if is_out_of_step && !is_unflushed { Default::default() } else { answers.finish() };
        if is_unflushed || matches!(cause, Break::Closed) {
            drop(abort);
        } else {
            let _ = abort.send(());
        }
        let (exit, stderr) = ended.await.unwrap_or((Exit::UNKNOWN, StderrTail::default()));
        let reason = stderr.explain(match cause {
            _ if is_unflushed => UNFLUSHED.to_owned(),
            Break::Silent if has_flushed => {
                format!(
                    "the command ended with {exit} and had left an event unanswered; `[]` drops one"
                )
            }
            Break::Silent => {
                format!("the command gave no answer in {limit:?}, its `timeout`")
            }
            Break::Closed => format!("the command ended with {exit}"),
            Break::Malformed(answer) => format!("the command answered with {answer}"),
            Break::Surplus => "the command printed more than one line for an event".to_owned(),
        });
        let fault = match has_read {
            _ if is_unflushed => Fault::Unflushed(reason),
            true => Fault::AfterReading(reason),
            false => Fault::BeforeReading(reason),
        };
        Exchange { output, answered, fault: Some(fault) }
    }

    /// Writes and reads at the same time. Each answer must come within `limit` of the last, or
    /// within `silence` once all is written.
    async fn converse(
        &mut self,
        events: &Batch,
        limit: Duration,
        silence: Duration,
        written: &mut usize,
    ) -> Result<(), Break> {
        // Whatever the command has printed since its last answer is too much.
        self.answers.read(0).now_or_never().transpose()?;
        let input = self.encoder.encode(events).map_err(|_| Break::Closed)?;
        let (mut is_open, mut last_answer) = (true, Instant::now());
        let mut timer = pin!(sleep(silence));
        while self.answers.count() < events.len() {
            let answered = self.answers.count();
            tokio::select! {
                biased;
                count = self.stdin.write(&input[*written..]), if is_open && *written < input.len() => {
                    // A command that has died may have left answers to read.
                    is_open = count.is_ok();
                    *written += count.unwrap_or(0);
                }
                () = &mut timer => {
                    let limit = if *written < input.len() { limit } else { silence };
                    let left = limit.checked_sub(last_answer.elapsed()).ok_or(Break::Silent)?;
                    timer.set(sleep(left.min(silence)));
                }
                read = self.answers.read(events.len()) => read?,
            }
            if self.answers.count() > answered {
                last_answer = Instant::now();
            }
        }
        if *written < input.len() { Err(Break::Surplus) } else { Ok(()) }
    }
}
