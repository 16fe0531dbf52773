//! What a sender attaches to a batch in order to follow it into the channels.

use tokio::sync::oneshot;

use super::{DeliveryError, Mark, Token};

/// Where a sender hears how its events fared.
pub(crate) type Reply = oneshot::Sender<Result<(), DeliveryError>>;

/// The terms on which a processor stores one batch. With the default, nobody waits for it.
#[derive(Default)]
pub(crate) struct Ticket {
    /// Answered when the sender may go on with its next batch.
    pub(crate) admitted: Option<Reply>,
    /// Answered when every required channel has committed the events.
    pub(crate) committed: Option<Reply>,
    pub(crate) token: Token,
    /// Set if the source can read the batch again.
    pub(crate) replay: Option<Replay>,
    /// The events are stored all together or not at all, and not at all if the sender has left.
    pub(crate) is_atomic: bool,
    /// The sender may give up until it is admitted, so that must wait until the channels have room.
    pub(crate) may_give_up: bool,
    /// For dead letters that are sent again, the ids of the interceptors that have acted on them.
    pub(crate) passed: Vec<String>,
}

/// The position of a batch that can be read again.
pub(crate) struct Replay {
    /// For the durable channels to store. A batch that does not move its stream forward has none.
    pub(crate) mark: Option<Mark>,
    /// How often the source has rewound. Once a batch fails, the rest of its epoch is refused,
    /// because their marks would claim the failed events too.
    pub(crate) epoch: u64,
}

/// The place of a [`Ticket`] in a batch. A clone of the batch carries none.
#[derive(Default)]
pub(crate) struct TicketSlot(pub(crate) Option<Box<Ticket>>);

impl Clone for TicketSlot {
    fn clone(&self) -> Self {
        Self(None)
    }
}
