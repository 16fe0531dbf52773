//! Selectors decide which of a source's channels get each event.

mod replicating;

pub(crate) use self::replicating::Replicating;
use crate::config::Review;
use crate::event::Batch;

/// The events for one channel.
pub(crate) struct Share {
    /// The channel's place among those of the source.
    pub(crate) channel: usize,
    pub(crate) batch: Batch,
    /// An optional share is dropped rather than wait for room.
    pub(crate) required: bool,
}

pub(crate) trait Selector: Send + 'static {
    /// Learns the names of the source's channels, and reports settings that name others.
    fn bind(&mut self, channels: &[String], review: &mut Review<'_>);

    /// At most one share for each channel, in the order of the channels.
    fn select(&mut self, batch: Batch) -> Vec<Share>;

    /// Whether no event can require this channel.
    fn is_optional(&self, channel: usize) -> bool;
}

/// Reports each of `named` that is not one of the source's `channels`.
fn check_names(named: &[String], channels: &[String], key: &str, review: &mut Review<'_>) {
    for name in named.iter().filter(|name| !channels.contains(name)) {
        (review.error(key, format!("`{name}` is not one of this source's channels")))
            .help(format!("its channels are: {}", channels.join(" ")));
    }
}
