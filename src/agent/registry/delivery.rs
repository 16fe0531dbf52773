//! Sink groups, and the `exec` sink.

use crate::agent::Types;
use crate::sink::{Alone, Exec, Failover, LoadBalance};

pub(super) fn register(types: &mut Types) {
    types.sinks.add_documented::<Exec>("exec");

    let processors = &mut types.sink_processors;
    processors
        .add_documented::<Alone>("default")
        .class("org.apache.flume.sink.DefaultSinkProcessor");
    (processors.add_documented::<Failover>("failover"))
        .class("org.apache.flume.sink.FailoverSinkProcessor");
    (processors.add_documented::<LoadBalance>("load_balance"))
        .class("org.apache.flume.sink.LoadBalancingSinkProcessor");
}
