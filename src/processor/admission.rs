//! All that a batch may have to wait for: a resume, the rate limit, and room in its channels.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::gate::Gate;
use super::intake::{INTAKE_BYTES, Intake};
use super::selector::Share;
use crate::channel::{ChannelHandle, Load, Reservation, Room};
use crate::event::DeliveryError;
use crate::metrics::OPTIONAL_DROPPED;

/// How far a stopping source may go over its channels' limits: enough for all that it can hold.
const OVERDRAFT_BYTES: u64 = 2 * INTAKE_BYTES as u64;

pub(super) struct Admission {
    gate: watch::Receiver<Gate>,
    overdraft: u64,
    intake: Arc<Intake>,
}

impl Admission {
    pub(super) fn new(gate: watch::Receiver<Gate>, intake: Arc<Intake>) -> Self {
        Self { gate, overdraft: OVERDRAFT_BYTES, intake }
    }

    pub(super) fn renew_overdraft(&mut self) {
        self.overdraft = OVERDRAFT_BYTES;
    }

    pub(super) async fn resumed(&mut self) {
        if *self.gate.borrow() == Gate::Paused {
            let resumed = self.gate.wait_for(|gate| *gate != Gate::Paused);
            drop(stall(&self.intake, resumed).await);
        }
    }

    /// Waits until `time`, and says whether that came before a stop.
    pub(super) async fn wait_until(&mut self, time: Instant) -> bool {
        let stop = self.gate.wait_for(|gate| matches!(gate, Gate::Flushing | Gate::Closed));
        stall(&self.intake, timeout_at(time, stop)).await.is_err()
    }

    /// Gives each share its room. Nothing is stored yet, so a refusal leaves no trace.
    pub(super) async fn admit<'c>(
        &mut self,
        mut shares: Vec<Share>,
        channels: &'c [ChannelHandle],
    ) -> Result<Vec<(Share, Reservation<'c>)>, DeliveryError> {
        shares.sort_by_key(|share| (!share.required, share.channel));
        let mut admitted = Vec::with_capacity(shares.len());
        for share in shares {
            let (channel, load) = (&channels[share.channel], Load::of(&share.batch));
            let room = match share.required {
                true => Some(self.reserve(channel.room(), load, channels.len()).await?),
                false => channel.room().try_reserve(load),
            };
            match room {
                Some(room) => admitted.push((share, room)),
                None => self.intake.monitor.report(
                    OPTIONAL_DROPPED,
                    share.batch.len(),
                    format_args!("the optional {} is full and misses events", channel.monitor()),
                ),
            }
        }
        Ok(admitted)
    }

    async fn reserve<'c>(
        &mut self,
        room: &'c Room,
        load: Load,
        channels: usize,
    ) -> Result<Reservation<'c>, DeliveryError> {
        let gate = *self.gate.borrow();
        if let Some(reservation) = room.try_reserve(load).filter(|_| gate != Gate::Closed) {
            return Ok(reservation);
        }
        let _waiting = self.intake.monitor.waiting();
        let may_overdraw = self.overdraft > 0;
        let opened = self.gate.wait_for(|gate| match gate {
            Gate::Open | Gate::Paused => false,
            Gate::Flushing => may_overdraw,
            Gate::Closed => true,
        });
        let waited = async {
            tokio::select! {
                biased;
                gate = opened => Err(gate.map_or(Gate::Closed, |gate| *gate)),
                reservation = room.reserve(load) => Ok(reservation),
            }
        };
        match stall(&self.intake, waited).await {
            Ok(reservation) => Ok(reservation),
            Err(Gate::Flushing) => {
                // Channels share one copy of a batch.
                let cost = load.bytes.div_ceil(channels as u64);
                self.overdraft = self.overdraft.saturating_sub(cost);
                Ok(room.overdraw(load))
            }
            Err(_) => Err(DeliveryError::Closed),
        }
    }
}

/// Waits, and meanwhile lets senders that cannot wait know that the way is blocked.
async fn stall<T>(intake: &Intake, wait: impl Future<Output = T>) -> T {
    intake.set_stalled(true);
    let result = wait.await;
    intake.set_stalled(false);
    result
}
