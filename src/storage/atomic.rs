//! Replaces a file so that a crash leaves either the old content or the new.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{PathContext, sync_dir};

/// [`write_over_spare`] pads a file by this much plus a quarter of its length, so that the content
/// can still grow on a full disk.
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
        .and_then(|()| replace(&scratch, path));
    if written.is_err() {
        let _ = fs::remove_file(&scratch);
    }
    written.cannot("write", path)?;
    sync_parent(path)
}

/// Renames `scratch` to `path`. A file that is a mount of its own, as in a container, cannot be
/// replaced, so it is overwritten, which a crash can leave half done.
fn replace(scratch: &Path, path: &Path) -> io::Result<()> {
    match fs::rename(scratch, path) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {
            let mut file = File::options().write(true).open(path)?;
            let length = io::copy(&mut File::open(scratch)?, &mut file)?;
            file.set_len(length)?;
            file.sync_all()?;
            fs::remove_file(scratch)
        }
        renamed => renamed,
    }
}

/// Like [`write_with`], but works on a full disk. The format must allow trailing spaces.
///
/// It overwrites `PATH.spare`, whose blocks are already allocated, and swaps the two files.
pub(crate) fn write_over_spare(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let spare = path.with_added_extension("spare");
    // Until the last swap is durable, the spare is what a power cut would bring back.
    sync_parent(path)?;
    let length = overwrite(&spare, fill).cannot("write", path)?;
    let swapped = renameat_with(CWD, &spare, CWD, path, RenameFlags::EXCHANGE);
    // The swap fails at the first save, when `path` is missing, and on file systems such as NFS.
    swapped.or_else(|_| fs::rename(&spare, path)).cannot("write", path)?;
    sync_parent(path)?;
    if matches!(swapped, Ok(()) | Err(Errno::NOENT)) {
        // Allocates the next save's blocks. This save does not depend on them.
        let _ = pad(&spare, length);
    }
    Ok(())
}

/// Overwrites a file in place, pads it and syncs it. Returns its new length.
fn overwrite(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<u64> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    // A file that another user has left cannot be opened, but can be replaced.
    let file = open().or_else(|error| fs::remove_file(path).map_or(Err(error), |()| open()))?;
    let mut out = BufWriter::new(file);
    fill(&mut out)?;
    let mut file = out.into_inner()?;
    let headroom = file.stream_position()? / 4 + HEADROOM;
    write_spaces(&file, headroom);
    let length = file.stream_position()?;
    file.set_len(length).and_then(|()| file.sync_all()).map(|()| length)
}

fn pad(path: &Path, length: u64) -> io::Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    write_spaces(&file, length.saturating_sub(file.metadata()?.len()));
    Ok(())
}

/// Writes up to `count` spaces. On a full disk it stops at the end of the file's last block.
fn write_spaces(mut file: &File, count: u64) {
    let _ = io::copy(&mut io::repeat(b' ').take(count), &mut file);
}

fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_dir)
}
