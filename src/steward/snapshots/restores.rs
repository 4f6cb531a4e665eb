//! Looks after what restores leave: it reports those that were abandoned, and tags the volumes that a recovery
//! replaced while their zone was down. It never begins or resumes one.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::Snapshots;
use crate::{
    model::{
        Kind, Result,
        restore::{Record, Stage},
    },
    orchestrator::kubernetes::events::Notice,
    replace::restore::set_aside_later,
    telemetry::{LoopHealth, Table, steward_metrics},
};

/// A command that is running writes its record every few seconds.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// After a refusal, such as IAM's, the tags are not tried again for this long.
const AFTER_A_REFUSAL: Duration = Duration::from_mins(5);
const TAGGED_AT_ONCE: usize = 32;

pub(super) struct Restores<'a> {
    pub steward: &'a Snapshots,
}

/// By the id of each restore.
#[derive(Default)]
struct Seen {
    /// Its count of writes, and since when it has had that.
    unfinished: BTreeMap<String, (u64, Instant)>,
    refused: BTreeMap<String, Instant>,
}

impl Restores<'_> {
    pub async fn run(&self) -> Infallible {
        let (mut health, mut table) =
            (LoopHealth::start("restores"), steward_metrics().unfinished_restores());
        let mut seen = Seen::default();
        loop {
            let outcome = self.scan(&mut seen, &mut table, &health).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot tell which restores are unfinished");
            }
            health.end_pass(outcome.is_ok());
            sleep(self.steward.scan_interval).await;
        }
    }

    async fn scan(&self, seen: &mut Seen, table: &mut Table, health: &LoopHealth) -> Result<()> {
        let records = Vec::from_iter(
            self.steward.catalog.restores(None).await?.into_iter().map(|stored| stored.record),
        );
        let (mut rows, earlier) = (Vec::new(), std::mem::take(&mut seen.unfinished));
        for record in records.iter().filter(|record| record.is_unfinished()) {
            let unchanged = earlier.get(&record.id).filter(|(writes, _)| *writes == record.writes);
            let since = unchanged.map_or_else(Instant::now, |(_, since)| *since);
            seen.unfinished.insert(record.id.clone(), (record.writes, since));
            if since.elapsed() > ABANDONED_AFTER {
                let labels = |claim: &str| {
                    vec![("claim_namespace", record.namespace.clone()), ("claim", claim.to_owned())]
                };
                rows.extend(record.names().map(|claim| (labels(claim), 1)));
                self.warn(record, "RestoreUnfinished", self.how_to_resume(record)).await;
                health.advance();
            }
        }
        table.replace(rows);

        seen.refused.retain(|_, when| when.elapsed() < AFTER_A_REFUSAL);
        let is_due =
            |it: &&Record| it.stage == Stage::Done && !it.is_set_aside && !seen.refused.contains_key(&it.id);
        let attempts = Vec::from_iter(records.iter().filter(is_due).map(|record| self.tag(record, health)));
        let refused: Vec<_> = stream::iter(attempts).buffer_unordered(TAGGED_AT_ONCE).collect().await;
        seen.refused.extend(refused.into_iter().flatten().map(|id| (id, Instant::now())));
        Ok(())
    }

    /// Returns the restore's id if it was refused. A zone that is still down is no news.
    async fn tag(&self, record: &Record, health: &LoopHealth) -> Option<String> {
        let outcome = set_aside_later(&self.steward.ec2, &*self.steward.catalog, record).await;
        health.advance();
        let error = outcome.err().filter(|error| !matches!(error.kind, Kind::Unavailable | Kind::Aborted))?;
        let message =
            format!("the volume that a restore replaced lacks the tag that keeps workloads from it: {error}");
        self.warn(record, "ReplacedVolumeNotTagged", message).await;
        Some(record.id.clone())
    }

    fn how_to_resume(&self, record: &Record) -> String {
        let catalog = &self.steward.catalog;
        let command = record.command(catalog.platform(), catalog.driver());
        format!("its restore from {} was interrupted; finish that: {command} --resume", record.set)
    }

    async fn warn(&self, record: &Record, reason: &'static str, message: String) {
        for claim in record.names() {
            self.steward.catalog.report(&record.namespace, claim, Notice::warning(reason, &message)).await;
        }
    }
}
