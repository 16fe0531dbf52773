//! Selectors decide which of a source's channels get each event.

mod custom;
mod load_balancing;
mod multiplexing;
mod replicating;

pub use self::custom::{Choice, Selector};
pub(crate) use self::custom::{Configured, PerEvent};
pub(crate) use self::load_balancing::{LoadBalancing, Policy};
pub use self::multiplexing::Multiplexing;
pub(crate) use self::replicating::Replicating;
use super::chain::Faults;
use crate::config::Validator;
use crate::event::Batch;

/// The events for one channel.
pub(crate) struct Share {
    /// The channel's place among those of the source.
    pub(crate) channel: usize,
    pub(crate) batch: Batch,
    /// An optional share is dropped rather than wait for room.
    pub(crate) required: bool,
}

/// Where the events of one batch go.
#[derive(Default)]
pub(crate) struct Selection {
    /// At most one required and one optional share for each channel.
    pub(crate) shares: Vec<Share>,
    /// The indexes of the events that are in no share.
    pub(crate) unmapped: Vec<usize>,
    /// Those of the unmapped events that are set aside. The rest are filtered out.
    pub(crate) faults: Faults,
}

/// How a selector divides events among the channels.
pub(crate) enum Partitioning {
    /// Each channel gets them all.
    Replicated,
    /// By the event alone, under these settings.
    By(String),
    /// An event that is read again may go to another channel.
    Unknown,
}

/// Shares out a whole batch, as the built-in selectors do.
pub(crate) trait BatchSelector: Send + 'static {
    /// Learns the names of the source's channels, and reports settings that name others.
    fn bind(&mut self, channels: &[String], validator: &mut Validator<'_>);

    /// Shares out a batch. After a crash a `replayable` one is offered again to just the channels
    /// that missed it, so each event must then go where it went before.
    fn select(&mut self, batch: &Batch, replayable: bool) -> Selection;

    fn partitioning(&self) -> Partitioning;

    /// Whether no event can require this channel.
    fn is_optional(&self, channel: usize) -> bool;
}

/// A share for each output, which is a channel and whether it is required, of the events at the
/// indexes that are `chosen` for it.
fn share_out(batch: &Batch, outputs: &[(usize, bool)], chosen: &[Vec<usize>]) -> Vec<Share> {
    let mut shares = Vec::<Share>::new();
    for (output, &(channel, required)) in outputs.iter().enumerate() {
        // Channels that get the same events share one copy of them.
        let batch = match chosen[..output].iter().position(|earlier| *earlier == chosen[output]) {
            Some(earlier) => shares[earlier].batch.clone(),
            None => batch.select(&chosen[output]),
        };
        shares.push(Share { channel, batch, required });
    }
    shares
}

/// Reports each of `named` that is not one of the source's `channels`.
fn check_names(named: &[String], channels: &[String], key: &str, validator: &mut Validator<'_>) {
    for name in named.iter().filter(|name| !channels.contains(name)) {
        let help = match name.contains(',') {
            true => "separate names with blanks, not commas".to_owned(),
            false => format!("its channels are: {}", channels.join(" ")),
        };
        validator.error(key, format!("`{name}` is not one of this source's channels")).help(help);
    }
}
