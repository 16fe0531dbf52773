//! Collects logs and events with Apache Flume's model, as actix actors.
