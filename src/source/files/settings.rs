//! The settings that both file sources have.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::padding;
use crate::codec::{
    Charset, DecodeErrorPolicy, Framing, LineEnd, LineSettings, MAX_MARK_BYTES, Multiline,
};
use crate::config::{ByteSize, Validator};
use crate::event::{Batch, MAX_EVENT_BYTES};

#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReadSettings {
    /// The longest line that is one event. A longer one is split into pieces, numbered in the header
    /// `flumix.piece`; all but the last also have `flumix.continues=true`.
    #[serde(alias = "deserializer.maxLineLength")]
    #[serde_inline_default(ByteSize::new(4 << 20))]
    pub(crate) max_line_length: ByteSize,
    /// The character set of the files that have no byte order mark.
    #[serde(default, alias = "charset")]
    #[schemars(with = "String")]
    pub(crate) input_charset: Charset,
    /// The character set of the events. If it is that of the files, the bytes pass unchanged.
    #[serde(default, alias = "deserializer.outputCharset")]
    #[schemars(with = "String")]
    output_charset: Charset,
    /// What is done with bytes that are not valid in `inputCharset`.
    #[serde(default)]
    decode_error_policy: DecodeErrorPolicy,
    /// What ends a line.
    #[serde(default)]
    pub(crate) line_end: LineEnd,
    /// Joins lines into records, such as a stack trace.
    pub(crate) multiline: Option<Multiline>,
    /// No effect: a put is whatever one read brought.
    #[serde(rename = "batchSize")]
    _batch_size: Option<NonZeroUsize>,
    /// Puts the file's absolute path into a header.
    #[serde(default)]
    file_header: bool,
    /// The name of that header.
    #[serde_inline_default("file".to_owned())]
    file_header_key: String,
}

impl ReadSettings {
    pub(crate) fn set_file_header(&mut self, name: String) {
        self.file_header = true;
        self.file_header_key = name;
    }

    pub(crate) fn add_file_header(&self, batch: &mut Batch, path: &Path) {
        if self.file_header {
            batch.set_header(&self.file_header_key, &path.to_string_lossy());
        }
    }

    /// The bytes in a code unit of `file`.
    pub(crate) fn unit_bytes(&self, file: &File) -> io::Result<usize> {
        let mut head = [0; MAX_MARK_BYTES];
        file.read_at(&mut head, 0)?;
        Ok(self.input_charset.of_stream(&head).0.unit_bytes())
    }

    /// Whether a file of `size` bytes ends in NULs that are not its text.
    pub(crate) fn is_padded(&self, file: &File, size: u64) -> io::Result<bool> {
        Ok(self.line_end != LineEnd::Nul && padding::is_padded(file, size)?)
    }

    /// The length of the text in a file of `size` bytes, without any padding.
    pub(crate) fn text_length(&self, file: &File, size: u64) -> io::Result<u64> {
        if !self.is_padded(file, size)? {
            return Ok(size);
        }
        padding::last_content_end(file, size, self.unit_bytes(file)?)
    }

    pub(crate) fn framing(&self, validator: &mut Validator<'_>) -> Framing {
        // Flume's users write a huge number for "no limit".
        let max_line_length = self.max_line_length.min(ByteSize(MAX_EVENT_BYTES as u64 / 2));
        let framing = Framing {
            lines: LineSettings {
                max_line_length,
                charset: self.input_charset.clone(),
                line_end: self.line_end,
            },
            output: Some((self.output_charset.clone(), self.decode_error_policy)),
            multiline: self.multiline.clone(),
        };
        framing.validate(validator);
        framing
    }
}
