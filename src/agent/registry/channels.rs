//! Channels.

use crate::agent::Types;
use crate::channel::{File, Memory, Spillable};

pub(super) fn register(types: &mut Types) {
    (types.channels.add_documented::<Memory>("memory"))
        .class("org.apache.flume.channel.MemoryChannel")
        .class("org.apache.flume.channel.PseudoTxnMemoryChannel");
    types
        .channels
        .add_documented::<File>("file")
        .class("org.apache.flume.channel.file.FileChannel");
    (types.channels.add_documented::<Spillable>("SPILLABLEMEMORY"))
        .class("org.apache.flume.channel.SpillableMemoryChannel");
}
