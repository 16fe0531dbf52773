//! Replaces a file so that a crash leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{PathContext, sync_dir};

/// Writes `content` durably, by way of `PATH.tmp`, which a failure does not leave behind.
pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    write_with(path, |out| out.write_all(content))
}

/// Like [`write()`], for content that is too large to build in memory first.
pub(crate) fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let scratch = path.with_added_extension("tmp");
    let written = File::create(&scratch)
        .map(BufWriter::new)
        .and_then(|mut out| fill(&mut out).and_then(|()| out.into_inner()?.sync_all()))
        .and_then(|()| fs::rename(&scratch, path));
    if written.is_err() {
        let _ = fs::remove_file(&scratch);
    }
    written.cannot("write", path)?;
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_dir)
}
