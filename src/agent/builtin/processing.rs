//! Interceptors and selectors.

use crate::agent::Types;
use crate::processor::selector::Replicating;

pub(super) fn register(types: &mut Types) {
    (types.selectors.add_documented::<Replicating>("replicating"))
        .class("org.apache.flume.channel.ReplicatingChannelSelector");
}
