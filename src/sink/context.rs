//! What a sink gets from its agent.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::channel::{ChannelHandle, Put, Transaction, Usage};
use crate::dead_letter::{self, DeadLetters};
use crate::env::Env;
use crate::event::{Batch, BoxError, Cursor, Token};
use crate::lifecycle::Monitor;
use crate::metrics::SET_ASIDE;
use crate::process::Watcher;
use crate::processor::EventSender;

/// A sink's view of its channel and its agent. Clone it to keep it.
#[derive(Clone)]
pub struct SinkContext {
    pub(crate) monitor: Monitor,
    pub(crate) channel: ChannelHandle,
    pub(crate) env: Env,
    pub(crate) watcher: Watcher,
    pub(crate) dead_letters: DeadLetters,
    /// Takes the place of the dead-letter file.
    pub(crate) dead_letter_channel: Option<ChannelHandle>,
    /// The way into the source that the sink forwards to.
    pub(crate) input: Option<EventSender>,
    /// Events that were set aside from open takes. At the commit they do not count as delivered.
    pub(crate) uncommitted_letters: Arc<AtomicUsize>,
    /// Whether other sinks of a group wait to take over if this one fails.
    pub(crate) is_grouped: bool,
}

impl SinkContext {
    pub(crate) fn new(env: Env, channel: ChannelHandle, watcher: Watcher) -> Self {
        Self {
            monitor: env.monitor.clone(),
            dead_letters: DeadLetters::new(env.monitor.clone(), env.state_dir.clone()),
            channel,
            env,
            watcher,
            dead_letter_channel: None,
            input: None,
            uncommitted_letters: Arc::default(),
            is_grouped: false,
        }
    }

    /// The sink's name, counters and health.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// A folder of its own, if the agent has a state folder. It may not exist yet.
    pub fn state_dir(&self) -> Option<&Path> {
        self.env.state_dir.as_deref()
    }

    /// The cursor that a durable channel committed last. Whatever the sink wrote beyond it will be
    /// delivered again. A volatile channel has none, and does not deliver again what was written.
    pub fn cursor(&self) -> Option<Cursor> {
        self.channel.checkpoints()?.cursor(self.monitor.stored_name())
    }

    /// Commits a cursor by itself, such as the name of a file that is about to be created. No
    /// earlier write may be waiting for its commit.
    pub async fn save_cursor(&self, cursor: Cursor) -> Result<(), BoxError> {
        if self.channel.checkpoints().is_some() {
            self.begin().commit(Some(cursor)).await?;
        }
        Ok(())
    }

    /// Keeps events that this sink can never deliver as dead letters, and resolves when they are
    /// durable. The write or sync can then succeed without them. Pass an error on, so that the
    /// channel keeps the events.
    pub async fn set_aside(&self, batch: Batch, reason: &str) -> Result<(), BoxError> {
        self.set_all_aside(vec![(batch, reason.to_owned())]).await
    }

    /// Like [`set_aside`](Self::set_aside), for batches with different reasons.
    pub(crate) async fn set_all_aside(
        &self,
        letters: Vec<(Batch, String)>,
    ) -> Result<(), BoxError> {
        let Some((events, reason)) = dead_letter::summarize(&letters) else { return Ok(()) };
        match &self.dead_letter_channel {
            Some(channel) => self.divert(channel, letters, &reason).await?,
            None => self.dead_letters.set_all_aside(letters).await?,
        }
        self.uncommitted_letters.fetch_add(events, Ordering::Relaxed);
        Ok(())
    }

    async fn divert(
        &self,
        to: &ChannelHandle,
        letters: Vec<(Batch, String)>,
        reason: &str,
    ) -> Result<(), BoxError> {
        let with_reason = |(mut batch, reason): (Batch, String)| {
            batch.set_header("flumix.deadLetter.reason", &self.monitor.redact(reason));
            batch
        };
        let mut batch = Batch::concat(&Vec::from_iter(letters.into_iter().map(with_reason)));
        let (source, events) = (self.monitor.name().clone(), batch.len());
        batch.set_header("flumix.deadLetter.sink", &source);
        batch.annotate(|event, headers| {
            if let Some(id) = event.id() {
                headers.set("flumix.deadLetter.id", &id.to_string());
            }
        });
        let (token, safe) = Token::new(true);
        let permit = to.capacity().reserve(Usage::of(&batch)).await;
        to.put(Put { batch, token, source, mark: None, permit }).await?;
        safe.await?;
        let message = format_args!("set {events} event(s) aside in {}: {reason:?}", to.monitor());
        self.monitor.report(SET_ASIDE, events, message);
        Ok(())
    }

    /// Puts events that are committed, but may not have been delivered, at the end of the channel.
    pub(crate) async fn requeue(&self, batch: Batch) -> Result<(), BoxError> {
        let permit = self.channel.capacity().overdraw(Usage::of(&batch));
        let source = self.monitor.name().clone();
        let put = Put { batch, token: Token::default(), source, mark: None, permit };
        Ok(self.channel.put(put).await?)
    }

    pub(crate) fn begin(&self) -> Transaction {
        Transaction::begin(self.channel.clone(), self.monitor.stored_name().clone())
    }
}
