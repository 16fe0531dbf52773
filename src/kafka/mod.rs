//! Kafka's clients, as the source, the channel and the sink share them.

mod binary;
mod bulk;
mod client;
mod consumer;
mod jaas;
mod kerberos;
mod keys;
mod log;
mod producer;
mod record;
mod reports;
mod sasl;
mod security;
mod session;
#[cfg(test)]
mod tests;
mod topics;
mod trust;

pub(crate) use self::consumer::{Consumer, PartitionBatch, Subscription};
pub(crate) use self::keys::{ClientKeys, ClientSettings, Role, brokers};
pub(crate) use self::producer::{InFlightBatch, Producer};
pub(crate) use self::record::{Decoding, Encoding, HeaderMapping, Topic};
pub(crate) use self::topics::{check_topic, subscription_pattern};
