//! Receiving over UDP, whose senders cannot be slowed.

use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::mpsc;

use super::{Call, EventDrivenSource, Source, SourceContext, put_unanswered};
use crate::config::Validator;
use crate::event::{Batch, BatchBuilder, BoxError, DeliveryError};
use crate::host;
use crate::metrics::DROPPED;
use crate::net::{Address, Datagrams};

/// The most bytes of events that wait in memory while a channel is full. Further ones are dropped.
const BACKLOG_BYTES: usize = 8 << 20;
/// A batch ends after about this many datagrams.
const BURST: usize = 1024;
/// The most clients whose names are remembered.
const MAX_CACHED_NAMES: usize = 10_000;

/// The host name of each sender, if the format uses host names.
pub(super) type HostNames = HashMap<IpAddr, String>;

pub(super) trait DatagramFormat: Send + 'static {
    fn push(
        &self,
        datagrams: &Datagrams,
        names: &HostNames,
        batch: &mut BatchBuilder,
        context: &SourceContext,
    );

    fn wants_names(&self) -> bool {
        false
    }
}

/// Caches the header text for the latest sender, since datagrams mostly come in runs from one.
pub(super) struct SenderText<K> {
    sender: Option<K>,
    text: String,
}

impl<K: Copy + PartialEq> SenderText<K> {
    pub(super) fn new() -> Self {
        Self { sender: None, text: String::new() }
    }

    pub(super) fn of(&mut self, sender: K, text: impl std::fmt::Display) -> &str {
        if self.sender.replace(sender) != Some(sender) {
            self.text.clear();
            let _ = std::fmt::write(&mut self.text, format_args!("{text}"));
        }
        &self.text
    }
}

pub(super) fn receive(
    address: Address,
    port: u16,
    format: impl DatagramFormat,
    validator: &mut Validator<'_>,
) -> Source {
    let address = address.prepare(&[port], Datagrams::open, validator);
    Source::event_driven(Receiver { address, port, format })
}

struct Receiver<F> {
    address: Address,
    port: u16,
    format: F,
}

impl<F: DatagramFormat> Receiver<F> {
    async fn receive(
        &self,
        mut socket: Datagrams,
        context: &SourceContext,
        deliver: impl Fn(Batch),
    ) -> Result<(), BoxError> {
        let mut names = HostNames::new();
        let mut counted_drops = 0;
        // Linux doubles the requested receive buffer, and charges at least 512 bytes for a
        // datagram. Each full batch therefore frees at least `freed` bytes, which bounds the
        // batches that a stop needs to empty the buffer.
        let freed = (BURST * 512).min(BatchBuilder::TARGET_SIZE / 2);
        let mut last_bursts = 0..2 * Datagrams::KERNEL_BYTES / freed;
        loop {
            let ready = context.stopping.run_until_cancelled(socket.readable()).await;
            let is_stopping = ready.transpose()?.is_none();
            if is_stopping {
                // Lets tokio see that the socket is readable, so that the last datagrams are read.
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let mut batch = BatchBuilder::default();
            let mut taken = 0;
            let mut is_drained = false;
            while !is_drained && taken < BURST && !batch.is_full() {
                let count = socket.receive();
                taken += count;
                is_drained = count == 0;
                if !is_drained {
                    if self.format.wants_names() {
                        look_up(&socket, &mut names).await;
                    }
                    self.format.push(&socket, &names, &mut batch, context);
                }
            }
            deliver(batch.finish());
            // Drops need checking only after a burst: a buffer that has overflowed holds several
            // datagrams.
            let drops = (taken > 1 || is_stopping).then(|| socket.kernel_drops()).flatten();
            if let Some(drops) = drops.filter(|drops| *drops != counted_drops) {
                let new = drops.wrapping_sub(std::mem::replace(&mut counted_drops, drops));
                let message =
                    format_args!("the kernel dropped {new} datagram(s); raise `net.core.rmem_max`");
                context.monitor.report(DROPPED, new as usize, message);
            }
            if is_stopping && (is_drained || last_bursts.next().is_none()) {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}

async fn look_up(datagrams: &Datagrams, names: &mut HostNames) {
    if names.len() >= MAX_CACHED_NAMES {
        names.clear();
    }
    for (_, peer) in datagrams.iter() {
        if let Entry::Vacant(unknown) = names.entry(peer.ip()) {
            unknown.insert(host::reverse_lookup(peer.ip()).await);
        }
    }
}

impl<F: DatagramFormat> EventDrivenSource for Receiver<F> {
    fn run(&mut self, context: SourceContext) -> Call<'_, ()> {
        Box::pin(async move {
            let socket =
                self.address.bind(&[self.port], &context.monitor, Datagrams::open).await?.remove(0);
            // Reading goes on while a channel is full, so that what is dropped is counted.
            let (queue, mut queued) = mpsc::unbounded_channel();
            let held = &Cell::new(0);
            let monitor = &context.monitor;
            let deliver = move |batch: Batch| match batch.len() {
                0 => {}
                events if held.get() > BACKLOG_BYTES => {
                    monitor.report(DROPPED, events, DeliveryError::Full);
                }
                _ => {
                    held.set(held.get() + batch.weight());
                    let _ = queue.send(batch);
                }
            };
            let forward = async {
                while let Some(batch) = queued.recv().await {
                    let weight = Batch::weight(&batch);
                    put_unanswered(batch, &context).await;
                    held.set(held.get() - weight);
                }
            };
            futures::future::join(self.receive(socket, &context, deliver), forward).await.0
        })
    }
}
