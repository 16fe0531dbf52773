//! The settings of the `file` and `SPILLABLEMEMORY` channels.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::flume::{self, FlumeImport};
use super::log::Layout;
use super::{FileChannel, SEGMENT_BYTES};
use crate::channel::capacity::{DEFAULT_EVENTS, explicit_capacity};
use crate::channel::{Capacity, Channel, ChannelHandle, Memory, Usage};
use crate::config::{Build, ByteSize, Millis, Seconds, TextOrList, Validator};
use crate::env::Env;
use crate::event::BoxError;
use crate::storage::probe_folder;

const DEFAULT_FREE_BYTES: u64 = 500 << 20;
const DEFAULT_OVERFLOW_EVENTS: i64 = 100_000_000;
/// The memory of the puts that wait for their sync.
const UNSYNCED_BYTES: u64 = 10 << 20;

/// Holds events on disk, where they survive a crash or a power cut.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// The folders for the events, separated by commas. If unset, the channel's part of the state
    /// folder. A backlog that Flume left in them, or in its default folder if unset, is taken over.
    data_dirs: Option<TextOrList>,
    /// The most events that wait to be taken; 1,000,000 if unset or not above 0. While a sink is
    /// waiting for events it does not limit the next sync, so up to 10 MiB more can come in.
    capacity: Option<i64>,
    /// The size of its files at which the channel is full. If unset or 0, there is no such limit.
    byte_capacity: Option<ByteSize>,
    /// Sources are held back while the disk has less than this free; 500 MiB if unset.
    minimum_required_space: Option<ByteSize>,
    /// The size at which the next file is begun. It is never more than 64 MiB.
    max_file_size: Option<ByteSize>,
    /// For `SPILLABLEMEMORY`, in place of `capacity`; 100,000,000 if unset. If 0, the channel is a
    /// `memory` channel.
    overflow_capacity: Option<i64>,
    /// For `SPILLABLEMEMORY` with an `overflowCapacity` of 0, the `memory` channel's `capacity`.
    memory_capacity: Option<u32>,
    /// An error if set: events are not encrypted.
    #[serde(rename = "encryption.activeKey")]
    active_key: Option<String>,
    /// An error if set: events are not encrypted.
    #[serde(rename = "encryption.cipherProvider")]
    cipher_provider: Option<String>,
    /// An error if set: events are not encrypted.
    #[serde(rename = "encryption.keyProvider")]
    key_provider: Option<String>,
    /// From the typed API, where a path need not be text.
    #[serde(skip)]
    folder: Option<PathBuf>,
    /// No effect: positions are stored beside the events.
    #[serde(rename = "checkpointDir")]
    _checkpoint_dir: Option<PathBuf>,
    /// No effect: a transaction may be of any size.
    #[serde(rename = "transactionCapacity")]
    _transaction_capacity: Option<i64>,
    /// No effect: a put waits for as long as the channel is full.
    #[serde(rename = "keep-alive")]
    _keep_alive: Option<Seconds>,
    /// No effect: positions are stored with each commit.
    #[serde(rename = "checkpointInterval")]
    _checkpoint_interval: Option<Millis>,
    /// No effect: positions are stored with each commit.
    #[serde(rename = "checkpointOnClose")]
    _checkpoint_on_close: Option<bool>,
    /// No effect: positions are always stored twice.
    #[serde(rename = "useDualCheckpoints")]
    _use_dual_checkpoints: Option<bool>,
    /// No effect: positions are always stored twice.
    #[serde(rename = "backupCheckpointDir")]
    _backup_checkpoint_dir: Option<PathBuf>,
    /// No effect: there is no backup to compress.
    #[serde(rename = "compressBackupCheckpoint")]
    _compress_backup_checkpoint: Option<bool>,
    /// No effect: every put is synced, and puts share their syncs.
    #[serde(rename = "fsyncPerTransaction")]
    _fsync_per_transaction: Option<bool>,
    /// No effect: every put is synced.
    #[serde(rename = "fsyncInterval")]
    _fsync_interval: Option<Seconds>,
    /// No effect: a start does not replay the backlog.
    #[serde(rename = "use-fast-replay")]
    _use_fast_replay: Option<bool>,
    /// No effect: a start does not replay the backlog.
    #[serde(rename = "use-log-replay-v1")]
    _use_log_replay_v1: Option<bool>,
    /// No effect: `SPILLABLEMEMORY` writes every event to disk.
    #[serde(rename = "overflowTimeout")]
    _overflow_timeout: Option<Seconds>,
    /// No effect: `SPILLABLEMEMORY` writes every event to disk.
    #[serde(rename = "overflowDeactivationThreshold")]
    _overflow_deactivation_threshold: Option<f64>,
    /// No effect: sizes are measured.
    #[serde(rename = "avgEventSize")]
    _avg_event_size: Option<i64>,
    /// No effect: headers are counted.
    #[serde(rename = "byteCapacityBufferPercentage")]
    _byte_capacity_buffer_percentage: Option<i64>,
}

impl File {
    /// A channel of up to a million events in `folder`, which is created if it is missing.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..Self::default() }
    }

    /// Sets the most events that wait to be taken.
    #[must_use]
    pub fn capacity(self, events: u32) -> Self {
        Self { capacity: Some(events.into()), ..self }
    }

    /// Sets the size of its files at which the channel is full.
    #[must_use]
    pub fn byte_capacity(self, bytes: u64) -> Self {
        Self { byte_capacity: Some(ByteSize(bytes)), ..self }
    }

    /// Sets the free space on the disk below which sources are held back.
    #[must_use]
    pub fn minimum_required_space(self, bytes: u64) -> Self {
        Self { minimum_required_space: Some(ByteSize(bytes)), ..self }
    }

    /// Opens the channel, for [runners](crate::runner) that you wire by hand. This blocks while it
    /// recovers from a crash. To give it a name, use [`ChannelHandle::open`].
    pub fn open(self) -> Result<ChannelHandle, BoxError> {
        ChannelHandle::open(self, Env::channel("file"))
    }

    fn layout(&self) -> Layout {
        let names = match &self.data_dirs {
            Some(TextOrList::Text(text)) => text.split(',').map(str::trim).collect(),
            Some(TextOrList::List(names)) => names.iter().map(String::as_str).collect(),
            None => Vec::new(),
        };
        let named = names.into_iter().filter(|name| !name.is_empty()).map(PathBuf::from);
        let above_zero = |size: Option<ByteSize>| size.map(|size| size.0).filter(|&size| size > 0);
        let max_bytes = above_zero(self.byte_capacity).unwrap_or(u64::MAX);
        let file_bytes = above_zero(self.max_file_size).unwrap_or(u64::MAX);
        Layout {
            folders: named.chain(self.folder.clone()).collect(),
            segment_bytes: SEGMENT_BYTES.min(file_bytes).min(max_bytes / 4),
            max_bytes,
            min_free_bytes: self.minimum_required_space.map_or(DEFAULT_FREE_BYTES, |size| size.0),
        }
    }
}

impl Build<Box<dyn Channel>> for File {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Channel> {
        let encryption = [
            ("encryption.activeKey", &self.active_key),
            ("encryption.cipherProvider", &self.cipher_provider),
            ("encryption.keyProvider", &self.key_provider),
        ];
        if let Some((key, _)) = encryption.iter().find(|(_, value)| value.is_some()) {
            (validator.error(key, "the file channel cannot encrypt its events"))
                .help("put `dataDirs` on an encrypted volume, and remove the `encryption.` keys");
        }
        let mut folders = self.layout().folders;
        for folder in folders.clone() {
            validator.probe("dataDirs", move || probe_folder(&folder));
        }
        if folders.is_empty() {
            folders.extend(flume::default_folder());
        }
        validator.probe("dataDirs", move || FlumeImport::preview(&folders));
        let events = explicit_capacity(self.capacity);
        let limit = Usage { events: events.unwrap_or(DEFAULT_EVENTS), bytes: UNSYNCED_BYTES };
        Box::new(FileChannel { layout: self.layout(), capacity: Capacity::new(limit), queue: None })
    }
}

/// A `file` channel under another name, or a `memory` channel if `overflowCapacity` is 0.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Spillable(File);

impl Build<Box<dyn Channel>> for Spillable {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn Channel> {
        let Self(file) = self;
        match file.overflow_capacity.unwrap_or(DEFAULT_OVERFLOW_EVENTS) {
            ..=0 => Memory::new()
                .capacity(file.memory_capacity.unwrap_or(0))
                .byte_capacity(file.byte_capacity.map_or(0, |size| size.0))
                .build(validator),
            // Here `byteCapacity` is about memory, and must not limit the disk.
            events => File { capacity: Some(events), byte_capacity: None, ..file }.build(validator),
        }
    }
}
