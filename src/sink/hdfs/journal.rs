//! What the sink remembers across a crash: which in-use files are its own, and how much of each
//! is committed.
//!
//! Claims and lengths are separate records, so that files can be claimed in the middle of a write
//! while a sync is committing lengths. A durable channel keeps both as cursors. Behind any other
//! channel they are files in the sink's state folder or, if there is none, last only as long as the
//! process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::names;
use super::store::bzip2::is_joined;
use crate::channel::Transaction;
use crate::event::{BoxError, Cursor};
use crate::metrics::FILES_ABANDONED;
use crate::sink::SinkContext;
use crate::storage::{self, LastWrite, Mount, PathContext, Signature, Write, if_exists};

/// The first byte of each record. JSON follows.
const VERSION: u8 = b'1';
/// The first byte of a record with further lines. In a claims file each is a JSON list of claims,
/// and the lengths are followed by the signatures.
const EXTENDED: u8 = b'2';
const CLAIMS: &str = "in-use";
const LENGTHS: &str = "lengths";

/// The length of each file, by its number.
pub(super) type Lengths = BTreeMap<u64, u64>;
/// The signature of each local file, by its number.
pub(super) type Signatures = BTreeMap<u64, Signature>;

/// In place of a length: all that the file holds.
pub(super) const WHOLE: u64 = u64::MAX;

/// A file that the sink has created, or is about to.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Claim {
    pub(super) number: u64,
    /// The file's path while it is in use.
    pub(super) path: String,
    /// The file's path once it is finished.
    pub(super) target: String,
    /// The file is never truncated below this length, whatever the committed lengths say.
    pub(super) kept: u64,
    /// Whether the file holds bzip2 streams, which are joined when it is finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) join: bool,
    /// When the file was found missing, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) missing_since: Option<i64>,
}

impl Claim {
    /// Whether the file has its final name from the start, which another agent may want too.
    pub(super) fn has_final_name(&self) -> bool {
        self.path == self.target
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Claims {
    store: String,
    /// Whether a volatile channel kept the events of these files until their sync.
    acknowledged: bool,
    files: Vec<Claim>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mount: Option<Mount>,
}

#[derive(Clone)]
pub(super) struct Journal {
    context: SinkContext,
    /// Names the file system that the paths are in.
    store: String,
    /// The folder that all files are below, if it is on a local disk.
    local_root: Option<PathBuf>,
    /// The disk that this folder was last seen on.
    mount: Option<Mount>,
    /// Whether a volatile channel keeps events until their sync.
    acknowledged: bool,
    synced: Arc<Mutex<Lengths>>,
    last_write: Option<Arc<LastWrite>>,
    /// The length of the file of claims, if this run has written it whole.
    claims_end: Option<u64>,
}

impl Journal {
    pub(super) fn new(
        context: SinkContext,
        store: String,
        local_root: Option<PathBuf>,
        acknowledged: bool,
    ) -> Self {
        let last_write = context.state_dir().map(LastWrite::in_folder).map(Arc::new);
        Self {
            context,
            store,
            local_root,
            mount: None,
            acknowledged,
            synced: Arc::default(),
            last_write,
            claims_end: None,
        }
    }

    /// Fails if the disk that the files were on is not mounted.
    pub(super) fn check_mount(&self) -> io::Result<()> {
        self.check(self.mount.as_ref())
    }

    fn check(&self, mount: Option<&Mount>) -> io::Result<()> {
        mount.zip(self.local_root.as_ref()).map_or(Ok(()), |(mount, root)| mount.check(root))
    }

    /// Notes which disk the root folder is on, once it exists.
    pub(super) fn note_mount(&mut self) {
        self.mount = self.local_root.as_deref().and_then(Mount::of);
    }

    /// The files that an earlier run left, each with the length that it is to keep. Fails while
    /// their disk is not mounted.
    pub(super) fn recover(&self) -> Result<(Vec<Claim>, Signatures), BoxError> {
        let claims = decode_claims(self.read(CLAIMS)?)?;
        let acknowledged = claims.acknowledged;
        let mut files = self.in_this_store(claims)?;
        let synced: Lengths = decode(self.read(LENGTHS)?)?;
        let last_write = self.last_write.as_deref().map_or(Ok(None), LastWrite::read)?;
        for file in files.iter_mut().filter(|file| file.missing_since.is_none()) {
            file.kept = match acknowledged {
                true => file.kept.max(synced.get(&file.number).copied().unwrap_or(0)),
                false => whole_length(file, last_write.as_ref())?,
            };
        }
        let stored_in_channel =
            self.context.channel.checkpoints().and_then(|it| it.cursor(&self.claims_key()));
        let (committed, signatures) = self.stored_in_channel()?;
        for mut file in self.in_this_store(decode(stored_in_channel.map(|it| it.target))?)? {
            file.kept = file.kept.max(committed.get(&file.number).copied().unwrap_or(0));
            files.push(file);
        }
        // New files get higher numbers than any recorded one, so that an old length is never
        // applied to a new file.
        let numbers =
            files.iter().map(|it| &it.number).chain(committed.keys()).chain(synced.keys());
        for &number in numbers {
            names::skip_numbers_to(number);
        }
        Ok((files, signatures))
    }

    /// Durably replaces the list of the sink's own files.
    pub(super) async fn save_claims(&mut self, files: Vec<Claim>) -> Result<(), BoxError> {
        let store = self.store.clone();
        let acknowledged = self.acknowledged;
        let record = encode(&Claims { store, acknowledged, files, mount: self.mount.clone() })?;
        if let Some(last_write) = &self.last_write {
            last_write.renew();
        }
        if !self.is_durable() {
            self.claims_end = None;
            self.write(CLAIMS, &record)?;
            self.claims_end = Some(record.len() as u64);
            return Ok(());
        }
        let transaction =
            Transaction::begin(self.context.channel.clone(), self.claims_key().into());
        transaction.commit(Some(Cursor::new(record, 0))).await?;
        // A claims file from before the channel was durable is obsolete now.
        match self.path(CLAIMS).filter(|path| path.exists()) {
            Some(path) => Ok(fs::remove_file(&path).cannot("remove", &path)?),
            None => Ok(()),
        }
    }

    /// Durably appends to the list of claims, at a cost that does not grow with the list. Gives
    /// `false` if [`save_claims`](Self::save_claims) must rewrite it instead.
    pub(super) fn add_claims(&mut self, files: &[Claim]) -> Result<bool, BoxError> {
        let Some((end, path)) = self.claims_end.take().zip(self.path(CLAIMS)) else {
            return Ok(false);
        };
        let line = format!("\n{}", serde_json::to_string(files)?);
        let added = File::options().write(true).open(&path).and_then(|file| {
            file.write_all_at(&[EXTENDED], 0)?;
            file.write_all_at(line.as_bytes(), end)?;
            file.sync_data()
        });
        if if_exists(added).cannot("write", &path)?.is_none() {
            return Ok(false);
        }
        self.claims_end = Some(end + line.len() as u64);
        Ok(true)
    }

    /// Records the lengths that a sync has made durable, and gives the cursor to commit with them.
    pub(super) fn synced(
        &self,
        lengths: Lengths,
        signatures: &Signatures,
    ) -> Result<Option<Cursor>, BoxError> {
        if self.is_durable() {
            let mut record = encode(&lengths)?;
            if !signatures.is_empty() {
                record[0] = EXTENDED;
                record.push(b'\n');
                serde_json::to_writer(&mut record, signatures)?;
            }
            return Ok(Some(Cursor::new(record, 0)));
        } else if self.acknowledged {
            self.write(LENGTHS, &encode(&lengths)?)?;
            *self.synced.lock() = lengths;
        }
        Ok(None)
    }

    /// The committed length of each file: the channel delivers again what lies past it. `None` if
    /// the channel frees events as soon as they are written.
    pub(super) fn committed(&self) -> Result<Option<Lengths>, BoxError> {
        match self.is_durable() {
            true => Ok(Some(self.stored_in_channel()?.0)),
            false => Ok(self.acknowledged.then(|| self.synced.lock().clone())),
        }
    }

    /// Records where a write begins and ends, so that one which a kill cuts short can be truncated.
    pub(super) fn writing(
        &self,
        file: u64,
        signature: Option<Signature>,
        bytes: Range<u64>,
    ) -> io::Result<()> {
        let note = self.last_write.as_ref().filter(|_| !self.is_durable() && !self.acknowledged);
        let identity = signature.map(|signature| signature.identity);
        note.map_or(Ok(()), |note| {
            note.record(&Write { file, path: PathBuf::new(), identity, bytes })
        })
    }

    fn is_durable(&self) -> bool {
        self.context.channel.checkpoints().is_some()
    }

    /// The cursor name under which the channel keeps the claims. It holds a blank, which no sink's
    /// name can.
    fn claims_key(&self) -> String {
        format!("{} {CLAIMS}", self.context.monitor.stored_name())
    }

    fn stored_in_channel(&self) -> Result<(Lengths, Signatures), BoxError> {
        // A cursor that does not begin with a version digit was left by a sink of another type with
        // this name.
        let is_ours = |target: &bytes::Bytes| target.first().is_some_and(u8::is_ascii_digit);
        let record = self.context.cursor().map(|cursor| cursor.target).filter(is_ours);
        let mut lines = record.iter().flat_map(|record| record.split(|&byte| byte == b'\n'));
        let lengths = decode(lines.next())?;
        Ok((lengths, lines.next().map(serde_json::from_slice).transpose()?.unwrap_or_default()))
    }

    fn in_this_store(&self, Claims { store, files, mount, .. }: Claims) -> io::Result<Vec<Claim>> {
        let Some(first) = files.first() else { return Ok(files) };
        if store == self.store {
            // Files that are found have been moved to another disk, with the rest of their folder.
            if !files.iter().any(|file| Path::new(&file.path).exists()) {
                self.check(mount.as_ref())?;
            }
            return Ok(files);
        }
        let message = format_args!(
            "`hdfs.path` has moved from {store}, where in-use files such as {:?} stay as they are",
            first.path
        );
        self.context.monitor.report(FILES_ABANDONED, files.len(), message);
        Ok(Vec::new())
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.context.state_dir()?.join(name))
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(name).filter(|path| path.exists());
        path.map(|path| fs::read(&path).cannot("read", &path)).transpose()
    }

    fn write(&self, name: &str, record: &[u8]) -> io::Result<()> {
        let Some(path) = self.path(name) else { return Ok(()) };
        storage::create_dir(path.parent().unwrap_or(&path))?;
        storage::atomic::write(&path, record)
    }
}

/// The length of a local file, without its last write if only a part of that was written.
fn whole_length(file: &Claim, last_write: Option<&Write>) -> io::Result<u64> {
    let found = if_exists(fs::metadata(&file.path)).cannot("inspect", file.path.as_ref())?;
    let Some(found) = found else { return Ok(WHOLE) };
    let length = found.len();
    // Joining comes after the last write, and shortens the file.
    if file.join && length > 0 && is_joined(&file.path).cannot("read", file.path.as_ref())? {
        return Ok(length);
    }
    let last_write = last_write.filter(|write| write.file == file.number);
    Ok(last_write.map_or(length, |write| write.whole_length(&found)))
}

fn encode(record: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, record).map(|()| bytes)
}

fn decode_claims(bytes: Option<Vec<u8>>) -> Result<Claims, BoxError> {
    let mut lines = bytes.iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n'));
    let mut claims: Claims = decode(lines.next())?;
    // A crash may have torn the last line, before any of its files was created.
    claims.files.extend(lines.flat_map(serde_json::from_slice::<Vec<Claim>>).flatten());
    Ok(claims)
}

fn decode<T: DeserializeOwned + Default>(bytes: Option<impl AsRef<[u8]>>) -> Result<T, BoxError> {
    match bytes.as_ref().map(AsRef::as_ref) {
        None | Some([]) => Ok(T::default()),
        Some([VERSION | EXTENDED, json @ ..]) => serde_json::from_slice(json)
            .map_err(|error| format!("the record of in-use files is damaged: {error}").into()),
        Some(_) => Err("the record of in-use files is from a newer release of flumix".into()),
    }
}
