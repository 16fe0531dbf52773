//! Hands many records to librdkafka in one call, which the `rdkafka` crate does not offer.
//!
//! The crate's `send` copies the topic's name, looks the topic up under a lock and reads the clock
//! for each record. It also copies each value into an allocation of its own.

use std::borrow::Cow;
use std::ffi::{CString, c_void};
use std::ptr;

use rdkafka::bindings::{
    rd_kafka_message_t, rd_kafka_produce_batch, rd_kafka_topic_destroy, rd_kafka_topic_new,
};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::ProducerContext;
use rdkafka::types::RDKafkaRespErr;

/// The partition number that lets the partitioner choose.
const ANY_PARTITION: i32 = -1;

/// A record with no headers, whose time is now.
pub(super) struct PlainRecord<'a> {
    /// The event's sequence number, which its delivery report carries.
    pub(super) number: usize,
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) value: &'a [u8],
}

/// Queues `records` in order, and gives the index of each that was refused, with the reason. Once
/// the queue is full, all the rest are refused.
///
/// # Safety
///
/// The values are not copied. Each must stay where it is until its delivery report has come, or the
/// client has been dropped.
pub(super) unsafe fn queue<C: ProducerContext<DeliveryOpaque = usize>>(
    client: &Client<C>,
    topic: &str,
    partition: Option<i32>,
    records: &[PlainRecord<'_>],
) -> Vec<(usize, Code)> {
    let address = |bytes: &[u8]| bytes.as_ptr().cast::<c_void>().cast_mut();
    let mut messages = Vec::from_iter(records.iter().map(|record| rd_kafka_message_t {
        // This error remains if no handle for the topic can be created.
        err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION,
        rkt: ptr::null_mut(),
        partition: ANY_PARTITION,
        payload: address(record.value),
        len: record.value.len(),
        key: record.key.as_deref().map_or(ptr::null_mut(), address),
        key_len: record.key.as_deref().map_or(0, <[u8]>::len),
        offset: 0,
        _private: ptr::without_provenance_mut(record.number),
    }));
    if let (Ok(name), Ok(count)) = (CString::new(topic), messages.len().try_into()) {
        let partition = partition.unwrap_or(ANY_PARTITION);
        // SAFETY: the client outlives the topic's handle, which is given back once. The messages
        // point into `records`, which librdkafka only reads. It copies the keys, and the caller keeps the
        // values.
        // The context takes `_private` for a number, and never follows it.
        unsafe {
            let topic = rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut());
            if !topic.is_null() {
                let messages = messages.as_mut_ptr();
                rd_kafka_produce_batch(topic, partition, 0, messages, count);
                rd_kafka_topic_destroy(topic);
            }
        }
    }
    let refused = messages.iter().enumerate();
    let refused = refused.filter(|(_, it)| it.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    refused.map(|(index, message)| (index, message.err.into())).collect()
}
