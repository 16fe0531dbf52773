//! One connection with calls in flight.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::codec::rpc::{Reply, Requester, RpcError};
use crate::event::BoxError;
use crate::net::Stream;

const SILENT: &str = "no answer within `request-timeout`";

/// How far the replies have come.
#[derive(Default)]
struct Progress {
    stored: u32,
    /// Why no more calls will be stored.
    end: Option<String>,
    /// The size above which the peer said that it takes no call.
    peer_limit: Option<usize>,
}

/// Waits for replies.
#[derive(Clone)]
pub(super) struct Replies {
    progress: watch::Receiver<Progress>,
    patience: Duration,
}

impl Replies {
    /// Resolves when the peer has stored the first `calls` calls. Each reply has its own deadline.
    pub(super) async fn stored(&mut self, calls: u32) -> Result<(), BoxError> {
        loop {
            match &*self.progress.borrow_and_update() {
                Progress { stored, .. } if *stored >= calls => return Ok(()),
                Progress { end: Some(reason), .. } => return Err(reason.as_str().into()),
                Progress { .. } => {}
            }
            timeout(self.patience, self.progress.changed()).await.or(Err(SILENT))??;
        }
    }
}

pub(super) struct Link {
    writer: WriteHalf<Stream>,
    pub(super) replies: Replies,
    /// The number of calls that were written whole.
    pub(super) sent: u32,
    pub(super) opened: Instant,
    _reader: AbortOnDropHandle<()>,
}

impl Link {
    pub(super) fn new(
        stream: Stream,
        requester: impl Requester + 'static,
        patience: Duration,
    ) -> Self {
        let ((reader, writer), (report, progress)) =
            (tokio::io::split(stream), watch::channel(Progress::default()));
        let reader = AbortOnDropHandle::new(actix_rt::spawn(async move {
            let Err(end) = read_replies(reader, requester, &report).await;
            report.send_modify(|progress| {
                progress.end = Some(end.to_string());
                progress.peer_limit = end.downcast_ref().and_then(RpcError::peer_limit);
            });
        }));
        let replies = Replies { progress, patience };
        Self { writer, replies, sent: 0, opened: Instant::now(), _reader: reader }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.replies.progress.borrow().end.is_some()
    }

    pub(super) fn peer_limit(&self) -> Option<usize> {
        self.replies.progress.borrow().peer_limit
    }

    /// Writes the bytes of some `calls`. A slow peer is waited for while it takes any.
    pub(super) async fn send(&mut self, mut bytes: &[u8], calls: u32) -> Result<(), BoxError> {
        let patience = self.replies.patience;
        while !bytes.is_empty() {
            if timeout(patience, self.writer.write_buf(&mut bytes)).await.or(Err(SILENT))?? == 0 {
                return Err("the peer closed the connection".into());
            }
        }
        timeout(patience, self.writer.flush()).await.or(Err(SILENT))??;
        self.sent += calls;
        Ok(())
    }
}

async fn read_replies(
    mut reader: ReadHalf<Stream>,
    mut requester: impl Requester,
    report: &watch::Sender<Progress>,
) -> Result<std::convert::Infallible, BoxError> {
    let (mut buffer, mut expected) = (Vec::with_capacity(4096), 1);
    while reader.read_buf(&mut buffer).await? > 0 {
        let mut input = &buffer[..];
        while let Some(Reply { serial, stored }) = requester.reply(&mut input)? {
            if serial != expected {
                return Err("the peer answered out of turn".into());
            } else if !stored {
                return Err("the peer refused a batch; its channel may be full, or its \
                            `transactionCapacity` below `batch-size`"
                    .into());
            }
            report.send_modify(|progress| progress.stored = serial);
            expected += 1;
        }
        buffer.drain(..buffer.len() - input.len());
    }
    Err("the peer closed the connection; do both ends have the same TLS and compression?".into())
}
