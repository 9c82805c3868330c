//! Letting go of what the pipeline made on a source, or of one member of a merged table.

use std::sync::Arc;

use alluvia_iceberg::{Lease, Writer};
use alluvia_model::{Error, Result, TableStore, now};
use alluvia_pipeline::forget_exceptions;

use super::{Pipeline, holder_name, on_own_thread};
use crate::config::{PipelineConfig, SourceConfig};
use crate::maintenance::{Offline, commit_now};
use crate::record::{Record, SourceRecord};
use crate::runtime::Runtime;
use crate::sources::{ANSWER_TIMEOUT, Sources, silence};

const STOP_FIRST: &str = "stop it first";

impl Pipeline {
    /// `alluvia drop`: removes what the pipeline made on one source or on all, and says what that was.
    pub async fn drop_sources(&self, only: Option<&str>) -> Result<Vec<String>> {
        self.refuse_if_held(STOP_FIRST)?;
        let (config, mut removed) = (self.config(), Vec::new());
        let (chosen, record) = (config.chosen_sources(only)?, self.record_under(&config).await?);
        let has_claim = |name: &str| record.sources.get(name).is_some_and(|own| own.claim.is_some());
        let lease =
            chosen.iter().any(|source| has_claim(&source.name)).then(|| self.lease_while_stopped()).transpose()?;
        for (source, own) in
            record.sources_of(&config).filter(|(source, _)| only.is_none_or(|name| name == source.name))
        {
            removed.extend(release(&config, source, own).await?);
        }
        // A source that is dropped by name is about to leave the file.
        if let Some((lease, own)) = lease.zip(only.and_then(|name| record.sources.get(name))) {
            self.forget_claim(lease, own).await?;
        }
        Ok(removed)
    }

    /// `alluvia drop --member`: removes a member's rows, changes and history from its merged table.
    pub async fn drop_member(&self, label: String) -> Result<()> {
        let lease = self.lease_while_stopped()?;
        let (config, warehouse) = (self.config(), self.warehouse.clone());
        on_own_thread(move || {
            let mut record = Record::read(&warehouse)?;
            let member = record.take_stopped_member(&label, now())?;
            let Offline { sink, .. } = &Offline::open(lease, &config, &warehouse, &record)?;
            let mut writer = Writer::open(sink, config.shares().maintenance, |table| {
                table == record.exceptions() || member.owns(table.id)
            })?;
            forget_exceptions(&mut writer, record.exceptions(), |table, _, _| table == label)?;
            // A table cannot do without its last member, so that one is emptied.
            let (last, others): (Vec<_>, Vec<_>) =
                member.stored().into_iter().partition(|(name, _)| sink.published(name).len() == 1);
            for (name, table) in last {
                if name == member.target {
                    return Err(Error::fatal(format!("`{label}` is the only member of its table"))
                        .remedy("replicate another first"));
                }
                writer.set_withheld(table, false).and_then(|()| writer.truncate(table))?;
                writer.set_partial(table, false).and_then(|()| writer.end_conversion(table))?;
            }
            sink.accept(writer.cut())?;
            drop(writer);
            others.into_iter().try_for_each(|(_, table)| sink.remove_member(table))?;
            commit_now(sink, &mut [], &record)
        })
        .await?
    }

    /// After an edit, drops the slots of the sources that have left the file, which would otherwise keep their logs
    /// for good. Only the file before it still says how to reach them.
    pub(super) async fn release_removed(&self, lease: &Arc<Lease>, earlier: &PipelineConfig, config: &PipelineConfig) {
        for source in earlier.sources.iter().filter(|source| config.source(&source.name).is_none()) {
            let release = async {
                // The checkpoint has a source's former name until a session has run under its new one.
                let (before, record) = (self.record_under(earlier).await?, self.record_under(config).await?);
                let own = before.sources.get(&source.name).filter(|own| own.claim.is_some() && !own.is_unidentified());
                let is_kept = |own: &&SourceRecord| record.sources_of(config).any(|(_, kept)| kept.has_claim_of(own));
                let Some(own) = own.filter(|own| !is_kept(own)) else {
                    return Ok(());
                };
                if record.sources.values().any(SourceRecord::is_unidentified) {
                    return Err(Error::transient("a new source, which may be the same database, does not answer"));
                }
                let removed = tokio::time::timeout(ANSWER_TIMEOUT, release(earlier, source, own))
                    .await
                    .map_err(|_| silence())??;
                removed
                    .iter()
                    .for_each(|what| tracing::info!("removed {what}, as `{}` has left the file", source.name));
                self.forget_claim(lease.clone(), own).await
            };
            if let Err(error) = release.await {
                tracing::warn!(
                    "cannot remove what the pipeline made on `{}`, which has left the file: {error}",
                    source.name
                );
            }
        }
    }

    fn lease_while_stopped(&self) -> Result<Arc<Lease>> {
        self.refuse_if_held(STOP_FIRST)?;
        let started = || Error::fatal("the pipeline has just started").remedy(STOP_FIRST);
        self.warehouse.try_lease(&holder_name())?.map(Arc::new).ok_or_else(started)
    }

    /// The record with its sources named as in this file.
    async fn record_under(&self, config: &PipelineConfig) -> Result<Record> {
        let mut record = Record::read(&self.warehouse)?;
        Sources { config, runtime: &Runtime::system(), scratch: &config.state_dir() }.adopt(&mut record).await?;
        Ok(record)
    }

    /// The checkpoint may still have the source under another name.
    async fn forget_claim(&self, lease: Arc<Lease>, released: &SourceRecord) -> Result<()> {
        let released = released.clone();
        let forget = move |record: &mut Record| {
            for own in record.sources.values_mut().filter(|own| own.has_claim_of(&released)) {
                (own.claim, own.position, own.position_text) = (None, None, None);
            }
        };
        self.amend_record(lease, forget).await
    }
}

async fn release(config: &PipelineConfig, file: &SourceConfig, record: &SourceRecord) -> Result<Vec<String>> {
    let source = config.open_source(file, record.client(config), &config.state_dir())?;
    let released = match &record.claim {
        Some(claim) => source.release(claim).await,
        // This fails, with the SQL that removes it, if there is a slot that this warehouse does not own.
        None => source.standing(None, None).await.map(|_| Vec::new()),
    };
    released.map_err(|error| file.blame(error))
}
