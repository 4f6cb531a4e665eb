//! The records of all volumes, and their copy in the orchestrator, from which the next leader goes on.
//!
//! The copy is split into pages by a hash of the volume's id. Each scan writes the pages with news, and a share of the
//! others. A page that is too large doubles their number, which never falls again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sha2::{Digest, Sha256};

use crate::{
    model::{
        Error, Modification, ModificationState, Result, VolumeId,
        growth::{Record, Records, Sample, Warning, read_pages, write_page},
    },
    orchestrator::growth::Growing,
    telemetry::LoopHealth,
};

/// How much a scan writes to pages that have only more samples.
const BYTES_PER_SCAN: usize = 1 << 20;
const MOST_PAGES: usize = 4096;

#[derive(Default)]
pub(super) struct Ledger {
    records: Records,
    /// Nothing is stored before this, as it would replace the history that could not be read.
    is_loaded: bool,
    /// A power of two, or 0 until there is something to store.
    pages: usize,
    /// The hashes of the volumes with news.
    news: BTreeSet<usize>,
    /// The pages that have yet to be written in this round.
    round: VecDeque<usize>,
}

fn hash(id: &VolumeId) -> usize {
    let digest = Sha256::digest(id.as_str());
    usize::from(u16::from_be_bytes([digest[0], digest[1]]))
}

impl Ledger {
    pub async fn load(&mut self, cluster: &impl Growing) -> Result<()> {
        if !self.is_loaded {
            let pages = cluster.load_pages().await?;
            let last = pages.keys().rfind(|number| **number < MOST_PAGES);
            self.pages = last.map_or(0, |last| (last + 1).next_power_of_two());
            for (id, mut stored) in read_pages(pages.into_values()) {
                // While the pages could not be read, modifications were counted all the same.
                stored.modifications.merge(self.records.remove(&id).unwrap_or_default().modifications);
                self.records.insert(id, stored);
            }
            self.is_loaded = true;
        }
        Ok(())
    }

    pub fn get(&self, id: &VolumeId) -> Option<&Record> {
        self.records.get(id)
    }

    pub fn keep_only(&mut self, is_kept: impl Fn(&VolumeId) -> bool) {
        self.records.retain(|id, _| is_kept(id));
    }

    pub fn add_sample(&mut self, id: &VolumeId, time: i64, sample: Sample, is_read_only: bool) -> &Record {
        let record = self.records.entry(id.clone()).or_default();
        let essence = |sample: Sample| {
            (sample.is_full(), sample.is_all_but_full(), sample.device_bytes, sample.total_bytes)
        };
        if record.sample.map(essence) != Some(essence(sample)) {
            self.news.insert(hash(id));
        }
        record.add(time, sample);
        record.is_read_only = is_read_only;
        record
    }

    pub fn note_modification(&mut self, modification: &Modification) {
        let (id, started) = (&modification.volume, modification.started.as_second());
        let past = &mut self.records.entry(id.clone()).or_default().modifications;
        let before = past.clone();
        // Nothing says whether EBS counts one that failed. If it does, it will refuse.
        if modification.state == ModificationState::Failed {
            past.remove(started)
        } else {
            past.add(started)
        }
        if *past != before {
            self.news.insert(hash(id));
        }
    }

    pub fn set_standing(&mut self, id: &VolumeId, ceiling_gib: Option<u32>, warning: Option<(i64, Warning)>) {
        let cause = |warning: &Option<(i64, Warning)>| warning.as_ref().map(|(_, it)| it.cause);
        let before = self.get(id).map_or((None, None), |it| (it.ceiling_gib, cause(&it.warning)));
        let has_changed = before != (ceiling_gib, cause(&warning));
        if has_changed {
            self.news.insert(hash(id));
        }
        if has_changed || warning.is_some() {
            let record = self.records.entry(id.clone()).or_default();
            (record.ceiling_gib, record.warning) = (ceiling_gib, warning);
        }
    }

    pub async fn store<C: Growing>(&mut self, cluster: &C, health: &LoopHealth) -> Result<()> {
        if !self.is_loaded || (self.pages == 0 && self.records.is_empty()) {
            return Ok(());
        }
        self.pages = self.pages.max(1);
        let hashed: Vec<_> = self.records.iter().map(|(id, record)| (hash(id), id, record)).collect();
        if self.round.is_empty() {
            self.round = (0..self.pages).rev().collect();
        }
        let mut written = 0;
        loop {
            let urgent = self.news.iter().map(|hash| hash % self.pages).max();
            let Some(number) = urgent.or(self.round.front().copied().filter(|_| written < BYTES_PER_SCAN))
            else {
                return Ok(());
            };
            let own = hashed.iter().filter(|(hash, ..)| hash % self.pages == number);
            let page: BTreeMap<_, _> = own.map(|(_, id, record)| (*id, *record)).collect();
            let text = write_page(&page)
                .map_err(|error| Error::internal(format!("cannot encode the records: {error}")))?;
            if text.len() > C::PAGE_BYTES && self.pages < MOST_PAGES {
                // The highest page is written first, so a record is on its new page before it leaves its old one.
                self.pages *= 2;
                self.news = (0..self.pages).collect();
                continue;
            }
            written += text.len();
            cluster.store_page(number, text).await?;
            self.news.retain(|hash| hash % self.pages != number);
            self.round.retain(|other| *other != number);
            health.advance();
        }
    }
}
