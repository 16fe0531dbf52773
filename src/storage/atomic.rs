//! Replaces a file so that a crash leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{PathContext, sync_dir};

/// How much a text can grow on a full disk, beside a quarter of its length.
const HEADROOM: u64 = 8 << 10;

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
    sync_name(path)
}

/// Like [`write_with`], for a text that may end in blanks and must be saved on a full disk too.
///
/// It overwrites `PATH.spare`, which has its blocks already, and swaps the two files.
#[cfg_attr(not(feature = "tail"), expect(dead_code))]
pub(crate) fn write_over_spare(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let spare = path.with_added_extension("spare");
    overwrite(&spare, fill).and_then(|()| swap(&spare, path)).cannot("write", path)?;
    sync_name(path)
}

fn overwrite(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    // One that another user has left can still be replaced.
    let file = open().or_else(|error| fs::remove_file(path).map_or(Err(error), |()| open()))?;
    let mut out = BufWriter::new(file);
    fill(&mut out)?;
    let mut file = out.into_inner()?;
    let blanks = file.stream_position()? / 4 + HEADROOM;
    // On a full disk they reach as far as the file's blocks do.
    let _ = io::copy(&mut io::repeat(b' ').take(blanks), &mut file);
    let end = file.stream_position()?;
    file.set_len(end).and_then(|()| file.sync_all())
}

fn swap(spare: &Path, path: &Path) -> io::Result<()> {
    let Err(cause) = renameat_with(CWD, spare, CWD, path, RenameFlags::EXCHANGE) else {
        return Ok(());
    };
    // This is the first save, or the file system cannot swap, as NFS cannot.
    fs::rename(spare, path)?;
    if cause == Errno::NOENT {
        let _ = fs::copy(path, spare);
    }
    Ok(())
}

fn sync_name(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_dir)
}
