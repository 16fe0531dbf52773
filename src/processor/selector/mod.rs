//! Selectors decide which of a source's channels get each event.

mod load_balancing;
mod multiplexing;
mod replicating;

pub(crate) use self::load_balancing::{LoadBalancing, Policy};
pub use self::multiplexing::Multiplexing;
pub(crate) use self::replicating::Replicating;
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
}

pub(crate) trait Selector: Send + 'static {
    /// Learns the names of the source's channels, and reports settings that name others.
    fn bind(&mut self, channels: &[String], validator: &mut Validator<'_>);

    /// Shares out a batch. After a crash a `replayable` one is offered again to just the channels
    /// that missed it, so each event must then go where it went before.
    fn select(&mut self, batch: &Batch, replayable: bool) -> Selection;

    /// The reason with which unmapped events are set aside, unless they are to be filtered out.
    fn unmapped_reason(&self) -> Option<String> {
        None
    }

    /// The settings that decide which events a channel gets, unless each gets them all.
    fn partitioning(&self) -> Option<String>;

    /// Whether no event can require this channel.
    fn is_optional(&self, channel: usize) -> bool;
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
