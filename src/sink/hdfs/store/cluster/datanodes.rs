//! Keeps new blocks off dead DataNodes.
//!
//! A NameNode offers a dead DataNode for over ten minutes, unless the client excludes it, which
//! hdfs-native never does. So after a failure, the sink allocates each block itself, just before
//! hdfs-native asks for it. The NameNode takes that second request for a retry, and answers with the
//! same block.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::rpc::{BlockCalls, DataNode, LocatedBlock};

/// How long a transfer may take before its DataNodes are probed: as a rule, and after a failure.
const PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(300);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a probe's result holds.
const ALIVE_FOR: Duration = Duration::from_secs(5);
const DEAD_FOR: Duration = Duration::from_secs(60);
/// How long blocks are checked after the last failure of a transfer or a probe.
const SUSPICIOUS_FOR: Duration = Duration::from_mins(5);

pub(super) struct DataNodes {
    calls: BlockCalls,
    last_failure: Mutex<Option<Instant>>,
    probes: Mutex<HashMap<DataNode, Probe>>,
}

#[derive(Clone, Copy)]
struct Probe {
    is_alive: bool,
    expires: Instant,
}

impl DataNodes {
    pub(super) fn new(calls: BlockCalls) -> Self {
        Self { calls, last_failure: Mutex::default(), probes: Mutex::default() }
    }

    pub(super) fn suspect(&self) {
        *self.last_failure.lock() = Some(Instant::now());
    }

    fn is_suspicious(&self) -> bool {
        self.last_failure.lock().is_some_and(|time| time.elapsed() < SUSPICIOUS_FOR)
    }

    /// After a failure, gives the file a new last block on DataNodes that answer. If that cannot be
    /// done, hdfs-native asks for a block as usual, and reports what stands in the way.
    ///
    /// `previous_length` is that of the block that is the last so far, if there is one.
    pub(super) async fn place_block(
        &self,
        path: &str,
        previous_length: Option<u64>,
    ) -> hdfs_native::Result<()> {
        if !self.is_suspicious() {
            return Ok(());
        }
        let previous = match previous_length {
            None => None,
            Some(length) => match self.calls.last_block(path).await {
                Ok(Some(last)) => Some(last.block.with_length(length)),
                _ => return Ok(()),
            },
        };
        let mut excluded = self.known_dead();
        while let Ok(block) = self.calls.add_block(path, previous.clone(), &excluded).await {
            let dead = self.dead_nodes_of(&block).await;
            if dead.is_empty() {
                break;
            }
            // This must not fail unnoticed: carried out late, it would drop a block with events.
            self.calls.abandon_block(path, block.block).await?;
            excluded.extend(dead);
        }
        Ok(())
    }

    /// Ends with the address of a DataNode of the file's last block, once that node is dead.
    pub(super) async fn until_one_is_dead(&self, path: &str) -> String {
        sleep(if self.is_suspicious() { PATIENCE_AFTER_FAILURE } else { PATIENCE }).await;
        loop {
            if let Ok(Some(block)) = self.calls.last_block(path).await
                && let Some(node) = self.dead_nodes_of(&block).await.pop()
            {
                return node.address;
            }
            sleep(PATIENCE).await;
        }
    }

    fn known_dead(&self) -> Vec<DataNode> {
        let mut probes = self.probes.lock();
        probes.retain(|_, probe| probe.expires > Instant::now());
        probes.iter().filter(|(_, probe)| !probe.is_alive).map(|(node, _)| node.clone()).collect()
    }

    async fn dead_nodes_of(&self, block: &LocatedBlock) -> Vec<DataNode> {
        let if_dead = async |node| (!self.is_alive(&node).await).then_some(node);
        join_all(self.calls.nodes_of(block).map(if_dead)).await.into_iter().flatten().collect()
    }

    async fn is_alive(&self, node: &DataNode) -> bool {
        let known = self.probes.lock().get(node).copied();
        if let Some(probe) = known.filter(|probe| probe.expires > Instant::now()) {
            return probe.is_alive;
        }
        let is_alive =
            matches!(timeout(PROBE_TIMEOUT, hang_up_on(&node.address)).await, Ok(Ok(())));
        let expires = Instant::now() + if is_alive { ALIVE_FOR } else { DEAD_FOR };
        self.probes.lock().insert(node.clone(), Probe { is_alive, expires });
        if !is_alive {
            self.suspect();
        }
        is_alive
    }
}

/// Connects, and waits for the DataNode to see the end of the stream. A frozen process still
/// accepts connections, but does not close them.
async fn hang_up_on(address: &str) -> std::io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.shutdown().await?;
    stream.read(&mut [0]).await.map(drop)
}
