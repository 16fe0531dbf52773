//! Events that a sink took and then lost are read again.

use std::sync::Arc;

use flumix::sink::Syncing;
use flumix::{Agent, Batch, BoxError, Event, Sink, channel};
use parking_lot::Mutex;

use crate::support::{Site, until};
use crate::{SPOOLDIR, TAILDIR, source_config};

/// Its first sync fails, and loses what was written.
#[derive(Default)]
struct Forgetful {
    written: Vec<Event>,
    synced: Arc<Mutex<Vec<Event>>>,
    has_failed: bool,
}

impl Sink for Forgetful {
    async fn write(&mut self, batch: &Batch) -> Result<(), BoxError> {
        self.written.extend(batch.to_events());
        Ok(())
    }

    fn sync(&mut self) -> Syncing {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() && !std::mem::replace(&mut self.has_failed, true) {
            return Box::pin(async { Err("the disk failed".into()) });
        }
        self.synced.lock().extend(written);
        Box::pin(async { Ok(None) })
    }
}

#[actix::test]
async fn a_failed_sync_takes_the_source_back() {
    for source in [TAILDIR, SPOOLDIR] {
        let (site, sink) = (Site::new(""), Forgetful::default());
        let synced = sink.synced.clone();
        site.write("in/a", "1\n2\n");
        let agent = Agent::builder()
            .config(source_config(&site, &format!("{source}\nchannels = c")))
            .channel("c", channel::Memory::new())
            .sink("k", sink, "c");
        let agent = agent.start().await.unwrap();
        until("both lines are synced", || synced.lock().len() >= 2).await;
        let report = agent.shutdown().await;
        assert_eq!(*synced.lock(), ["1", "2"].map(Event::new));
        assert!(report.status.components.iter().any(|part| part.counter("runner.rewinds") == 1));
    }
}
