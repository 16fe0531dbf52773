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
    // Until the last swap is durable, the spare is what a power cut would bring back.
    sync_name(path)?;
    let length = overwrite(&spare, fill).cannot("write", path)?;
    let swapped = renameat_with(CWD, &spare, CWD, path, RenameFlags::EXCHANGE);
    // That fails at the first save, and on a file system such as NFS.
    swapped.or_else(|_| fs::rename(&spare, path)).cannot("write", path)?;
    sync_name(path)?;
    if matches!(swapped, Ok(()) | Err(Errno::NOENT)) {
        let _ =
            File::options().create(true).append(true).open(spare).and_then(|it| pad(&it, length));
    }
    Ok(())
}

/// Gives the file's new length.
fn overwrite(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<u64> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    // One that another user has left can still be replaced.
    let file = open().or_else(|error| fs::remove_file(path).map_or(Err(error), |()| open()))?;
    let mut out = BufWriter::new(file);
    fill(&mut out)?;
    let mut file = out.into_inner()?;
    let headroom = file.stream_position()? / 4 + HEADROOM;
    write_blanks(&file, headroom);
    let length = file.stream_position()?;
    file.set_len(length).and_then(|()| file.sync_all()).map(|()| length)
}

fn pad(file: &File, length: u64) -> io::Result<()> {
    file.metadata().map(|metadata| write_blanks(file, length.saturating_sub(metadata.len())))
}

/// On a full disk they reach only as far as the file's blocks do.
fn write_blanks(mut file: &File, count: u64) {
    let _ = io::copy(&mut io::repeat(b' ').take(count), &mut file);
}

fn sync_name(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_dir)
}
