//! The builder methods that several component types have in common.
//!
//! They are not derived with `bon`, for two reasons. Version 3.11 adds seven crates, which takes the
//! build without default features from 78 to 85, past its limit of 80. And it puts setters on a
//! separate builder type, whereas these return the component itself, as in `Exec::shell(..).env(..)`.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use crate::config::{self, Millis};
use crate::net::{Bound, Limits, Tls};
use crate::process::Signal;
use crate::processor::interceptor;
use crate::{sink, source};

/// Gives each of the types the same methods. A trait would have to be imported by every caller.
macro_rules! impl_for_each {
    ([$($(#[$cfg:meta])* $type:ty),+ $(,)?] $methods:tt) => {
        $($(#[$cfg])* impl $type $methods)+
    };
}

impl_for_each!([source::Exec, interceptor::Exec, sink::Exec] {
    /// Runs a command line with `/bin/sh -c`.
    pub fn shell(command: impl Into<String>) -> Self {
        Self::new(["/bin/sh".to_owned(), "-c".to_owned(), command.into()])
    }

    /// Adds an environment variable.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.command.env.insert(name.into(), value.into());
        self
    }

    /// Sets the command's working folder.
    #[must_use]
    pub fn working_directory(mut self, folder: impl Into<PathBuf>) -> Self {
        self.command.working_directory = Some(folder.into());
        self
    }

    /// Sets the signal that stops the command, and how long it then has before it is killed. The
    /// command of a sink or an interceptor first has as long to end by itself, once its input is closed.
    #[must_use]
    pub fn stop_with(mut self, signal: Signal, grace: Duration) -> Self {
        self.command.stop_signal = signal;
        self.command.stop_grace = Millis(grace);
        self
    }

    /// Sets whether stderr is copied into the log.
    #[must_use]
    pub fn log_stderr(mut self, log_std_err: bool) -> Self {
        self.log_std_err = log_std_err;
        self
    }
});

#[cfg(feature = "tail")]
impl_for_each!([source::SpoolDir, source::TailDir] {
    /// Puts the file's absolute path into a header of each event.
    #[must_use]
    pub fn file_header(mut self, name: impl Into<String>) -> Self {
        self.read.set_file_header(name.into());
        self
    }

    /// Joins lines into records, such as a stack trace.
    #[must_use]
    pub fn multiline(mut self, multiline: source::Multiline) -> Self {
        self.read.multiline = Some(multiline);
        self
    }

    /// Sets what ends a line.
    #[must_use]
    pub fn line_end(mut self, line_end: source::LineEnd) -> Self {
        self.read.line_end = line_end;
        self
    }
});

impl_for_each!([
    #[cfg(feature = "avro")] source::Avro,
    #[cfg(feature = "http")] source::Http,
    source::MultiportSyslogTcp,
    source::Netcat,
    source::SyslogTcp,
    source::Thrift,
] {
    /// Tells where the source listens, once it does.
    pub fn bound(&self) -> Bound {
        self.listen.address.bound.clone()
    }

    /// Accepts only TLS.
    #[must_use]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.listen.tls = tls;
        self
    }

    /// Sets what its clients may use.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.listen.limits = limits;
        self
    }
});

impl_for_each!([#[cfg(feature = "avro")] sink::Avro, sink::Thrift] {
    /// Sends to `host` at `port`.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        let mut sink: Self = config::defaults(&[("hostname", "-"), ("port", "0")]);
        sink.peer.hostname = host.into();
        sink.peer.port = port;
        sink
    }

    /// Connects with TLS.
    #[must_use]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.peer.tls = tls;
        self
    }

    /// Sets the most events in one call. By default it is 100.
    #[must_use]
    pub fn batch_size(mut self, events: NonZeroUsize) -> Self {
        self.peer.batch_size = events;
        self
    }

    /// Sets the most calls that are sent and not yet answered. By default it is 64 for a
    /// flumix `avro` source, and 1 for any other peer, since Flume can reorder calls.
    #[must_use]
    pub fn max_in_flight(mut self, calls: NonZeroU16) -> Self {
        self.peer.max_in_flight = Some(calls);
        self
    }
});

#[cfg(feature = "kafka")]
impl_for_each!([source::Kafka, crate::channel::Kafka, sink::Kafka] {
    /// Sets whether a record holds the whole event in Flume's Avro format.
    #[must_use]
    pub fn flume_event_format(mut self, flume_event_format: bool) -> Self {
        self.flume_event_format = flume_event_format;
        self
    }
});

#[cfg(feature = "kafka")]
impl_for_each!([source::Kafka, sink::Kafka] {
    /// Pairs the event header `name` with `record_header`, so that its value is copied.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, record_header: impl Into<String>) -> Self {
        self.header.insert(name.into(), record_header.into());
        self
    }
});

#[cfg(feature = "kafka")]
impl_for_each!([source::Kafka, crate::channel::Kafka] {
    /// Gives the consumer a setting, by the Java client's name.
    #[must_use]
    pub fn consumer(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.consumer.set(key, value);
        self
    }
});

#[cfg(feature = "kafka")]
impl_for_each!([crate::channel::Kafka, sink::Kafka] {
    /// Gives the producer a setting, by the Java client's name.
    #[must_use]
    pub fn producer(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.producer.set(key, value);
        self
    }
});
