//! The `hdfs` sink's settings, and their validation.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::location::{Location, StoreKind};
use super::{HdfsSink, names};
use crate::codec::{Codec, Serializer, ValueClass};
use crate::config::{self, Build, ByteSize, Millis, Seconds, Validator};
use crate::pattern::{Calendar, RoundUnit, Template, Zone};
use crate::sink::BoxSink;
use crate::storage::{self, PathContext};

const DEFAULT_ROLL_COUNT: u64 = 10;
const DEFAULT_ROLL_SIZE: ByteSize = ByteSize::new(1024);

/// Writes events to files whose paths follow from their time and headers: on the local disk, in
/// HDFS or in S3.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Hdfs {
    /// The folder, with `%` escapes. It starts with `file://`, `hdfs://`, `s3://` or `s3a://`. With
    /// no scheme, it is in the `fs.defaultFS` of the Hadoop configuration.
    #[serde(rename = "hdfs.path")]
    #[schemars(with = "String")]
    path: Location,
    /// The start of each name, with `%` escapes.
    #[serde(rename = "hdfs.filePrefix")]
    #[serde_inline_default("FlumeData".into())]
    file_prefix: String,
    /// The end of each name. If unset, the codec's extension.
    #[serde(rename = "hdfs.fileSuffix")]
    file_suffix: Option<String>,
    /// Text before the name of a file that is being written.
    #[serde(rename = "hdfs.inUsePrefix", default)]
    pub(super) in_use_prefix: String,
    /// Text after the name of a file that is being written.
    #[serde(rename = "hdfs.inUseSuffix")]
    #[serde_inline_default(".tmp".into())]
    in_use_suffix: String,
    /// Whether `inUseSuffix` is left out.
    #[serde(rename = "hdfs.emptyInUseSuffix", default)]
    empty_in_use_suffix: bool,
    /// How long a file stays open after its first event. If 0, no limit.
    #[serde(rename = "hdfs.rollInterval")]
    #[serde_inline_default(Seconds::new(30))]
    pub(super) roll_interval: Seconds,
    /// The bytes of bodies, before compression, that fill a file. If 0, no limit.
    #[serde(rename = "hdfs.rollSize")]
    #[serde_inline_default(DEFAULT_ROLL_SIZE)]
    pub(super) roll_size: ByteSize,
    /// The events that fill a file. If 0, no limit.
    #[serde(rename = "hdfs.rollCount")]
    #[serde_inline_default(DEFAULT_ROLL_COUNT)]
    pub(super) roll_count: u64,
    /// How long a file stays open after its last event. If 0, no limit.
    #[serde(rename = "hdfs.idleTimeout", default)]
    pub(super) idle_timeout: Seconds,
    /// No effect: a write is whatever has arrived, and its sync follows within a second.
    #[serde(rename = "hdfs.batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// The most files open at once. Past it, the one that has waited longest for an event is closed.
    #[serde(rename = "hdfs.maxOpenFiles")]
    #[serde_inline_default(NonZeroUsize::MIN.saturating_add(4999))]
    pub(super) max_open_files: NonZeroUsize,
    /// The kind of file.
    #[serde(rename = "hdfs.fileType", default)]
    pub(super) file_type: FileType,
    /// The compression of a `CompressedStream`, or of a `SequenceFile`'s blocks.
    #[serde(rename = "hdfs.codeC")]
    pub(super) codec: Option<Codec>,
    /// The class of a `SequenceFile`'s values.
    #[serde(rename = "hdfs.writeFormat", default)]
    pub(super) write_format: ValueClass,
    /// The form of the events in a `DataStream` or a `CompressedStream`.
    #[serde(default)]
    pub(super) serializer: Serializer,
    /// Whether times in paths are rounded down.
    #[serde(rename = "hdfs.round", default)]
    round: bool,
    /// The field of the time that is rounded.
    #[serde(rename = "hdfs.roundUnit", default)]
    round_unit: RoundUnit,
    /// The `hdfs.roundUnit` is lowered to a multiple of this.
    #[serde(rename = "hdfs.roundValue")]
    #[serde_inline_default(1)]
    round_value: i64,
    /// The zone of times in paths, such as `Europe/Berlin` or `GMT+8`. If unset, the system's.
    #[serde(rename = "hdfs.timeZone")]
    time_zone: Option<Zone>,
    /// Whether paths take the time of writing, even from an event with a `timestamp` header.
    #[serde(rename = "hdfs.useLocalTimeStamp", default)]
    use_local_time: bool,
    /// How long one call to HDFS or S3 may take, and once more for each 512 KiB sent to S3. If 0, no limit.
    #[serde(rename = "hdfs.callTimeout")]
    #[serde_inline_default(Millis::new(30_000))]
    call_timeout: Millis,
    /// The longest pause between attempts to finish a file.
    #[serde(rename = "hdfs.retryInterval")]
    #[serde_inline_default(Seconds::new(180))]
    pub(super) retry_interval: Seconds,
    /// The folder with `core-site.xml` and `hdfs-site.xml`. If unset, `$HADOOP_CONF_DIR`, or else
    /// `$HADOOP_HOME/etc/hadoop`.
    #[serde(rename = "hdfs.confDir")]
    #[cfg_attr(not(any(feature = "hdfs", feature = "s3")), expect(dead_code))]
    pub(super) conf_dir: Option<PathBuf>,
    /// For S3: when the staged files reach this size together, all are closed and uploaded.
    #[serde(rename = "hdfs.stagingLimit")]
    #[serde_inline_default(ByteSize::new(1 << 30))]
    pub(super) staging_limit: ByteSize,
    /// For HDFS: the Kerberos principal to log in as. `_HOST` in it stands for this host's full name.
    #[serde(rename = "hdfs.kerberosPrincipal")]
    kerberos_principal: Option<String>,
    /// The file with the keys of `hdfs.kerberosPrincipal`.
    #[serde(rename = "hdfs.kerberosKeytab")]
    kerberos_keytab: Option<PathBuf>,
    /// For HDFS: the user to act as, who then owns the files.
    #[serde(rename = "hdfs.proxyUser")]
    proxy_user: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(super) enum FileType {
    /// Hadoop's file of records, with each event's time as the key and its body as the value.
    #[default]
    SequenceFile,
    /// What the serializer writes.
    DataStream,
    /// What the serializer writes, compressed with `hdfs.codeC`.
    CompressedStream,
}

impl Hdfs {
    /// Writes SequenceFiles below `path`, a URL with `%` escapes. As in Flume, a file is full after
    /// 10 events, 1,024 bytes or 30 seconds.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: Location::new(&path.into()), ..config::defaults(&[("hdfs.path", "/")]) }
    }

    /// Sets the start of each name, with `%` escapes.
    #[must_use]
    pub fn file_prefix(self, prefix: impl Into<String>) -> Self {
        Self { file_prefix: prefix.into(), ..self }
    }

    /// Sets the end of each name.
    #[must_use]
    pub fn file_suffix(self, suffix: impl Into<String>) -> Self {
        Self { file_suffix: Some(suffix.into()), ..self }
    }

    /// Sets how long a file stays open after its first event. If zero, no limit.
    #[must_use]
    pub fn roll_interval(self, interval: Duration) -> Self {
        Self { roll_interval: Seconds(interval), ..self }
    }

    /// Sets the bytes of bodies that fill a file. If zero, no limit.
    #[must_use]
    pub fn roll_size(self, bytes: u64) -> Self {
        Self { roll_size: ByteSize(bytes), ..self }
    }

    /// Sets the events that fill a file. If zero, no limit.
    #[must_use]
    pub fn roll_count(self, roll_count: u64) -> Self {
        Self { roll_count, ..self }
    }

    /// Writes what `serializer` gives in place of SequenceFiles, compressed if there is a `codec`.
    #[must_use]
    pub fn stream(self, serializer: Serializer, codec: Option<Codec>) -> Self {
        let file_type = codec.map_or(FileType::DataStream, |_| FileType::CompressedStream);
        Self { file_type, serializer, codec, ..self }
    }

    pub(super) fn location(&self) -> &Location {
        &self.path
    }

    pub(super) fn kerberos_principal(&self) -> Option<&str> {
        self.kerberos_principal.as_deref().filter(|name| !name.is_empty())
    }

    pub(super) fn keytab(&self) -> Option<&Path> {
        self.kerberos_keytab.as_deref().filter(|path| !path.as_os_str().is_empty())
    }

    #[cfg_attr(not(feature = "hdfs"), expect(dead_code))]
    pub(super) fn proxy_user(&self) -> Option<&str> {
        self.proxy_user.as_deref().filter(|name| !name.is_empty())
    }

    pub(super) fn suffix(&self) -> &str {
        self.file_suffix.as_deref().or(self.codec.map(Codec::extension)).unwrap_or_default()
    }

    pub(super) fn is_bzip2_stream(&self) -> bool {
        (self.file_type, self.codec) == (FileType::CompressedStream, Some(Codec::Bzip2))
    }

    pub(super) fn in_use_suffix(&self) -> &str {
        if self.empty_in_use_suffix { "" } else { &self.in_use_suffix }
    }

    #[cfg_attr(not(any(feature = "hdfs", feature = "s3")), expect(dead_code))]
    pub(super) fn call_timeout(&self) -> Duration {
        const NEVER: Duration = Duration::from_secs(365 * 86_400);
        if self.call_timeout.0.is_zero() { NEVER } else { self.call_timeout.0 }
    }

    /// The folder and the start of the name, as one template.
    fn template(&self, validator: &mut Validator<'_>) -> Option<Template> {
        let most = if self.round_unit == RoundUnit::Hour { 24 } else { 60 };
        if self.round && !(1..=most).contains(&self.round_value) {
            validator.error("hdfs.roundValue", format!("this is from 1 to {most} for that unit"));
        }
        let calendar = Calendar {
            zone: self.time_zone.clone(),
            rounding: self.round.then_some((self.round_unit, self.round_value as i8)),
            ignore_header: self.use_local_time,
        };
        let folder = &self.path.path;
        let prefix = &self.file_prefix;
        for (key, text) in [("hdfs.path", folder), ("hdfs.filePrefix", prefix)] {
            if let Err(error) = Template::new(text) {
                validator.error(key, error.to_string());
            }
        }
        let separator = if folder.is_empty() { "" } else { "/" };
        Some(Template::new(&format!("{folder}{separator}{prefix}")).ok()?.with_calendar(calendar))
    }

    fn validate_login(&self, validator: &mut Validator<'_>) {
        match (self.kerberos_principal(), self.keytab()) {
            (Some(_), None) => {
                validator
                    .error("hdfs.kerberosPrincipal", "Kerberos also needs `hdfs.kerberosKeytab`");
            }
            (None, Some(_)) => {
                validator
                    .error("hdfs.kerberosKeytab", "Kerberos also needs `hdfs.kerberosPrincipal`");
            }
            (Some(_), Some(keytab)) => {
                let keytab = keytab.to_owned();
                validator.probe("hdfs.kerberosKeytab", move || {
                    File::open(&keytab).cannot("read", &keytab)?;
                    Ok(format!("{keytab:?} can be read"))
                });
            }
            (None, None) => {}
        }
    }

    fn advise_on_rolling(&self, validator: &mut Validator<'_>) {
        if self.roll_count == DEFAULT_ROLL_COUNT && !validator.is_set("hdfs.rollCount")
            || self.roll_size == DEFAULT_ROLL_SIZE && !validator.is_set("hdfs.rollSize")
        {
            validator.advise(
                "",
                "by default a file is full after ten events or 1,024 bytes",
                "set both `hdfs.rollCount` and `hdfs.rollSize`, such as to 0 and `128MiB`",
            );
        }
    }

    fn validate_format(&self, validator: &mut Validator<'_>) {
        match (self.file_type, self.codec) {
            (FileType::DataStream, Some(_)) => {
                (validator.error("hdfs.codeC", "a `DataStream` is not compressed"))
                    .help("set `hdfs.fileType = CompressedStream`");
            }
            (FileType::CompressedStream, None) => {
                (validator.error("hdfs.fileType", "a `CompressedStream` needs a codec"))
                    .help("set one, such as `hdfs.codeC = gzip`");
            }
            (_, Some(_)) if !cfg!(feature = "compression") => {
                let message = "this needs flumix to be built with the `compression` feature";
                validator.error("hdfs.codeC", message);
            }
            _ => {}
        }
        let is_chosen = validator.is_set("hdfs.fileType");
        if self.file_type == FileType::SequenceFile {
            let help = "set `hdfs.fileType` to `DataStream`, or `CompressedStream` with a codec";
            if !self.serializer.is_text() || validator.is_set("serializer") && !is_chosen {
                let message = "the files would be SequenceFiles, which take no serializer";
                validator.error("serializer", message).help(help);
            } else if self.codec.is_some() && !is_chosen {
                let message = "the files are SequenceFiles, though named like compressed text";
                let help = "set `hdfs.fileType` to `CompressedStream`, or to `SequenceFile`";
                validator.advise("hdfs.codeC", message, help);
            }
        }
        for (key, text) in [
            ("hdfs.fileSuffix", self.suffix()),
            ("hdfs.inUsePrefix", &self.in_use_prefix),
            ("hdfs.inUseSuffix", &self.in_use_suffix),
        ] {
            if text.contains(|c: char| c == '/' || c.is_control()) {
                validator.error(key, "this is part of a file's name, so it cannot hold a slash");
            }
        }
    }
}

impl Build<BoxSink> for Hdfs {
    fn build(self, validator: &mut Validator<'_>) -> BoxSink {
        self.validate_login(validator);
        if let Err(problem) = self.path.store() {
            validator.error("hdfs.path", problem);
        }
        self.validate_format(validator);
        self.advise_on_rolling(validator);
        // Without a template the config is refused, so the sink never runs.
        let template = self.template(validator).unwrap_or_default();
        if self.path.store() == Ok(StoreKind::Local) {
            let root = Path::new(".").join(names::root(&template));
            validator.probe("hdfs.path", move || storage::probe_folder(&root));
        }
        BoxSink::new(HdfsSink::new(self, template))
    }
}
