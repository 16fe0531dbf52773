//! The typed builder's setters that the source, the channel and the sink have in common.

/// Defines the named methods, each of which sets the field of its own name.
macro_rules! setters {
    (flume_event_format) => {
        /// Sets whether a record holds the whole event in Flume's Avro format.
        #[must_use]
        pub fn flume_event_format(self, flume_event_format: bool) -> Self {
            Self { flume_event_format, ..self }
        }
    };
    (header) => {
        /// Pairs the event header `name` with `record_header`, so that its value is copied.
        #[must_use]
        pub fn header(mut self, name: impl Into<String>, record_header: impl Into<String>) -> Self {
            self.header.insert(name.into(), record_header.into());
            self
        }
    };
    ($client:ident) => {
        #[doc = concat!("Gives the ", stringify!($client), " a setting, by the Java client's name.")]
        #[must_use]
        pub fn $client(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
            self.$client.set(key, value);
            self
        }
    };
    ($($name:tt),+) => { $($crate::kafka::setters!($name);)+ };
}

pub(crate) use setters;
