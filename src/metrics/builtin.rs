//! The table of built-in metrics.

use super::Metric;

/// Makes a constant of each row, documented by its help text, and lists them all in `ALL`.
macro_rules! metrics {
    ($($constant:ident = $kind:ident($name:literal, $help:literal);)*) => {
        $(
            #[doc = concat!($help, "\n\nThe ", stringify!($kind), " `", $name, "`.")]
            pub const $constant: Metric = Metric::$kind($name, $help);
        )*
        pub(super) const ALL: &[Metric] = &[$($constant),*];
    };
}

metrics! {
    // Sources
    RECEIVED = counter("EventReceivedCount", "Events that reached the source's channel processor.");
    ACCEPTED = counter("EventAcceptedCount",
        "Events that the source's channels committed, or that its interceptors removed.");
    REFUSED = counter("events.refused",
        "Events that were not stored, and whose sender was told so.");
    FILTERED = counter("events.filtered", "Events that interceptors removed.");
    UNMAPPED = counter("events.unmapped", "Events for which the selector chose no channel.");
    DROPPED = counter("events.dropped",
        "Events that are lost, and whose sender could not be told.");
    OPTIONAL_DROPPED = counter("events.optionalDropped",
        "Events that a full optional channel missed.");
    STEP_RETRIES = counter("steps.retries",
        "Calls of asynchronous steps that failed or timed out, and are made again.");
    BATCHES_RECEIVED = counter("AppendBatchReceivedCount",
        "Batches that reached the source's channel processor.");
    BATCHES_ACCEPTED = counter("AppendBatchAcceptedCount",
        "Batches that the source's channels committed.");
    CHANNEL_WRITE_FAILURES = counter("ChannelWriteFail",
        "Batches that the source's channels did not commit.");
    READ_FAILURES = counter("EventReadFail",
        "Failures to read a file, or to start or read a command.");
    LINES_SPLIT = counter("lines.split", "Lines that were cut at the length limit.");
    RECORDS_SPLIT = counter("records.split", "Multiline records that were cut at a limit.");
    MALFORMED = counter("events.malformed",
        "Events with bytes that are not valid in the input's charset.");
    UNMAPPABLE = counter("events.unmappable",
        "Events with a character that the output's charset lacks.");
    UNTIMED = counter("events.untimed", "Events in which `event_time` found no time to read.");

    // Commands
    EXEC_FAILURES = counter("exec.failures", "Runs of the command that failed.");
    EXEC_SILENCES = counter("exec.silences",
        "Runs of the command that were stopped for being silent too long.");
    EXEC_LEFTOVERS = counter("exec.leftovers",
        "Runs of the command that left background jobs behind.");
    EXEC_UNPLACED = counter("exec.unplaced",
        "Lines that had no position and came before the first of their run that had one.");

    // File sources
    LAG_BYTES = gauge("lag.bytes", "Bytes in the followed files that are not read yet.");
    DELETED_BYTES = gauge("deleted.bytes",
        "Bytes that are not read yet in deleted files that are still open.");
    BYTES_LOST = counter("bytes.lost",
        "Bytes of followed files that were gone before they were read.");
    FILES_FOLLOWED = gauge("files.followed", "Files that the source follows.");
    FILES_OPEN = gauge("files.open", "Followed files that are open.");
    FILES_TRUNCATED = counter("files.truncated", "Times that a followed file was truncated.");
    EMPTY_GROUPS = counter("groups.empty", "Times that a file group was found to match no file.");
    WATCH_FAILURES = counter("watches.failed",
        "Failures to watch for file changes, after which the source polls.");
    DAMAGED_POSITIONS = counter("positions.damaged",
        "Position files that were damaged and set aside.");

    // Network sources
    PORT = gauge("port", "The port that the source listens on.");
    OPEN_CONNECTIONS = gauge("OpenConnectionCount", "Connections that are open.");
    CONNECTIONS_REFUSED = counter("connections.refused",
        "Connections that were turned away or cut off.");
    REQUESTS_REFUSED = counter("requests.refused",
        "HTTP requests that were answered with an error.");
    TLS_RENEWAL_FAILURES = counter("tls.renewalsFailed", "Failures to load changed TLS files.");
    MARKED = counter("events.marked", "Syslog events that were marked as invalid or incomplete.");
    APPENDS_RECEIVED = counter("AppendReceivedCount", "RPC calls of `append` that were received.");
    APPENDS_ACCEPTED = counter("AppendAcceptedCount",
        "RPC calls of `append` whose event was stored.");
    BATCH_CALLS_RECEIVED = counter("batchCalls.received",
        "RPC calls of `appendBatch` that were received.");
    BATCH_CALLS_ACCEPTED = counter("batchCalls.accepted",
        "RPC calls of `appendBatch` whose events were stored.");

    // Channels
    PUT_ATTEMPTS = counter("EventPutAttemptCount", "Events that were offered to the channel.");
    PUT = counter("EventPutSuccessCount", "Events that the channel has committed.");
    TAKE_ATTEMPTS = counter("EventTakeAttemptCount",
        "Events that sinks have taken, with takes that were rolled back.");
    TAKEN = counter("EventTakeSuccessCount", "Events whose take was committed.");
    BACKLOG = gauge("ChannelSize", "Events that the channel holds.");
    CAPACITY = gauge("ChannelCapacity", "The most events that the channel may hold.");
    BYTES_USED = gauge("bytes.used", "Bytes that the channel's events take.");
    BYTE_CAPACITY = gauge("bytes.capacity", "The most bytes that the channel's events may take.");
    OLDEST_AGE = gauge("oldestEventAge.ms",
        "How long the channel's oldest event has waited, approximately.");
    KEPT = gauge("events.kept", "Events that a closing channel has on disk.");
    SYNCS = counter("syncs", "Times that the channel synced its log to disk.");
    BYTES_STORED = gauge("bytes.stored", "Bytes that the channel's log takes on disk.");
    FILES_RESTORED = counter("files.restored",
        "Files of a channel that were deleted or replaced while open, and were written again.");
    BYTES_TORN = counter("bytes.torn",
        "Bytes of unfinished writes that were cut off the channel's log.");
    DAMAGED = counter("events.damaged",
        "Events that are lost because their records on disk are damaged.");
    UNREADABLE = gauge("events.unreadable",
        "Events that the channel holds and cannot read at present.");

    // Sinks
    DELIVERY_ATTEMPTS = counter("EventDrainAttemptCount",
        "Events that were given to the sink, with repeats.");
    DELIVERED = counter("EventDrainSuccessCount", "Events that the sink made durable.");
    WRITE_FAILURES = counter("EventWriteFail", "Writes of the sink that failed.");
    EMPTY_BATCHES = counter("BatchEmptyCount", "Takes that found the channel empty.");
    SHORT_BATCHES = counter("BatchUnderflowCount",
        "Takes of fewer events than the sink's batch size.");
    FULL_BATCHES = counter("BatchCompleteCount",
        "Takes of as many events as the sink's batch size.");
    CONNECTIONS_CREATED = counter("ConnectionCreatedCount",
        "Connections or files that the sink opened.");
    CONNECTIONS_CLOSED = counter("ConnectionClosedCount",
        "Connections or files that the sink closed.");
    CONNECTIONS_FAILED = counter("ConnectionFailedCount",
        "Connections or files that the sink failed to open.");
    CALLS_REFUSED = counter("calls.refused",
        "RPC calls that the peer refused, after which smaller ones follow.");
    STAGED = gauge("files.staged",
        "Files that are synced on this machine and wait for their upload.");
    FILES_ABANDONED = counter("FileAbandonedCount",
        "In-use files that were left as they are, since they or `hdfs.path` had moved or changed.");
    FILES_SHORT = counter("files.short",
        "Files that were found shorter than what had been committed to them.");
    FILE_CLOSE_FAILURES = counter("FileCloseFailCount",
        "Failures to close a file, which is tried again.");
    MISSING_TIMESTAMPS = counter("EventMissingTimestampCount",
        "Events without a usable `timestamp` header for the sink's path.");

    // Dead letters
    SET_ASIDE = counter("events.setAside", "Events that became dead letters.");
    RESENT = counter("events.resent", "Dead letters that were sent again.");
    UNREADABLE_DEAD_LETTERS = counter("deadLetters.unreadable",
        "Dead letters that could not be parsed to be sent again.");
    DEAD_LETTER_ERRORS = counter("deadLetters.errors",
        "Failures to read or update the dead letters that are to be sent again.");

    // Runners
    POLLS = counter("runner.polls", "Times that the runner polled the component.");
    BACKOFFS = counter("runner.backoffs", "Polls after which the runner backed off.");
    CONSECUTIVE_BACKOFFS = gauge("runner.backoffs.consecutive", "Backoffs in a row, up to now.");
    INTERRUPTIONS = counter("runner.interruptions", "Backoffs that were cut short.");
    DELIVERY_ERRORS = counter("runner.deliveryErrors",
        "Calls into the component that ended in a delivery error.");
    ERRORS = counter("runner.errors",
        "Calls into the component that ended in another error, or a panic.");
    PANICS = counter("runner.panics", "Panics of the component.");
    RESTARTS = counter("runner.restarts", "Runs of the component after its first.");
    REWINDS = counter("runner.rewinds",
        "Times that the source went back to its last durable position.");

    // Kafka
    KAFKA_EMPTY_POLLS = counter("KafkaEmptyCount", "Polls of Kafka that gave no record.");
    KAFKA_FETCH_TIME = counter("KafkaEventGetTimer", "Milliseconds spent reading from Kafka.");
    KAFKA_SEND_TIME = counter("KafkaEventSendTimer", "Milliseconds spent sending to Kafka.");
    KAFKA_REBALANCES = counter("kafka.rebalances",
        "Times that the consumer was assigned partitions.");
    KAFKA_ERRORS = counter("kafka.errors", "Errors that the Kafka client reported.");
    KAFKA_WARNINGS = counter("kafka.warnings", "Warnings that the Kafka client logged.");

    // Flume's metrics port shows these, and no built-in component counts them
    CHANNEL_READ_FAILURES = counter("ChannelReadFail", "Flume's count of a sink's failed takes.");
    PUT_ERRORS = counter("EventPutErrorCount", "Flume's count of a file channel's failed puts.");
    TAKE_ERRORS = counter("EventTakeErrorCount", "Flume's count of a file channel's failed takes.");
    CHECKPOINT_ERRORS = counter("CheckpointWriteErrorCount",
        "Flume's count of a file channel's failed checkpoints.");
    BACKUP_CHECKPOINT_ERRORS = counter("CheckpointBackupWriteErrorCount",
        "Flume's count of a file channel's failed backup checkpoints.");
}
