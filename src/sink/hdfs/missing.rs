//! In-use files that were not there when they were to be finished.
//!
//! Such a file may have been deleted, or its folder may only be away. So the sink goes on, and
//! keeps looking for it. One that comes back gets its final name but is not truncated, since the
//! events that were delivered again meanwhile may have gone to a folder that is now hidden.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::journal::{Claim, WHOLE};
use super::store::{Expected, Finished, Store};

/// How long a file is looked for, in seconds.
const SEARCH_SECONDS: i64 = 7 * 24 * 3600;
/// The most files that are looked for. The newest are kept.
const MAX_FILES: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct MissingFiles {
    claims: Vec<Claim>,
    pause: Duration,
    next_search: Instant,
}

impl MissingFiles {
    pub(super) fn new(claims: Vec<Claim>) -> Self {
        Self { claims, pause: FIRST_PAUSE, next_search: Instant::now() }
    }

    pub(super) fn claims(&self) -> &[Claim] {
        &self.claims
    }

    pub(super) fn add(&mut self, claim: Claim) {
        if claim.has_final_name() {
            return;
        }
        if self.claims.len() >= MAX_FILES {
            self.claims.remove(0);
        }
        let missing_since = Some(Timestamp::now().as_second());
        self.claims.push(Claim { kept: WHOLE, missing_since, ..claim });
        self.pause = FIRST_PAUSE;
        self.next_search = Instant::now() + FIRST_PAUSE;
    }

    pub(super) fn search_due(&self) -> Option<Instant> {
        (!self.claims.is_empty()).then_some(self.next_search)
    }

    /// If a search is due, finishes the files that are back and gives up the oldest. Returns the
    /// claims that have ended.
    pub(super) async fn search(&mut self, store: &Store) -> Vec<Claim> {
        if self.search_due().is_none_or(|due| Instant::now() < due) {
            return Vec::new();
        }
        let oldest = Timestamp::now().as_second() - SEARCH_SECONDS;
        let mut ended = Vec::new();
        for claim in &self.claims {
            match store.finish(claim, Expected { length: WHOLE, signature: None }, WHOLE).await {
                Err(error) if error.kind() == std::io::ErrorKind::TimedOut => break,
                Ok(Finished::Missing) | Err(_) if claim.missing_since >= Some(oldest) => {}
                _ => ended.push(claim.number),
            }
        }
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.next_search = Instant::now() + self.pause;
        self.claims.extract_if(.., |claim| ended.contains(&claim.number)).collect()
    }
}
