//! Channels.

use crate::agent::Types;
use crate::channel::Memory;

pub(super) fn register(types: &mut Types) {
    (types.channels.add_documented::<Memory>("memory"))
        .class("org.apache.flume.channel.MemoryChannel")
        .class("org.apache.flume.channel.PseudoTxnMemoryChannel");
}
