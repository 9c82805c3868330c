//! Finding all that would stop the pipeline, while nothing is created on a source or on disk.

use alluvia_iceberg::Warehouse;
use alluvia_model::{Error, ErrorKind, Result};
use futures::future::join_all;
use itertools::Itertools;
use tokio::task::block_in_place;

use crate::command::Command;
use crate::config::{PipelineConfig, SourceConfig};
use crate::fit::{check_file, layouts, members, review_edits};
use crate::record::{Record, SourceRecord};
use crate::runtime::Runtime;
use crate::selection::Described;
use crate::sources::{ANSWER_TIMEOUT, Sources, silence};

pub struct Preflight<'a> {
    pub config: &'a PipelineConfig,
    pub warehouse: &'a Warehouse,
    pub command: Option<&'a Command>,
    /// The file is an edit under a running daemon, which loses nothing if it is refused.
    pub is_edit: bool,
}

impl Preflight<'_> {
    /// Gives the tables of the sources that answered.
    pub async fn run(&self) -> Result<Described> {
        let Self { config, warehouse, command, .. } = *self;
        let (runtime, scratch, stored) = (Runtime::system(), config.state_dir(), Record::read(warehouse)?);
        let (sources, mut record) = (Sources { config, runtime: &runtime, scratch: &scratch }, stored.clone());
        sources.adopt(&mut record).await?;
        let has_other_names = !stored.sources.keys().eq(config.sources.iter().map(|source| &source.name).sorted());
        let looks = record.sources_of(config).map(async |(file, own)| {
            let source = config.open_source(file, own.client(config), &scratch)?;
            let is_in_doubt = (self.is_edit || has_other_names) && !command.is_some_and(|it| it.adopts(&file.name));
            if is_in_doubt && file.is_named && own.claim.is_some() && !own.is_unidentified() {
                match self.ask(file, own, own.is_of(&*source)).await? {
                    Some(true) => {}
                    Some(false) => return Err(name_is_taken(file)),
                    None => return Ok(None),
                }
            }
            let Some(mut tables) = self.ask(file, own, source.describe()).await? else { return Ok(None) };
            let edits = review_edits(file, &*source, (own, warehouse), &mut tables, command);
            let Some(refusals) = self.ask(file, own, edits).await? else { return Ok(None) };
            refusals.into_iter().try_for_each(|refusal| Err(file.blame(refusal)))?;
            Ok(Some(((file.name.clone(), tables), (file.name.clone(), source))))
        });
        let looks: Vec<_> = join_all(looks).await.into_iter().collect::<Result<_>>()?;
        let (mut described, opened): (Described, Vec<_>) = looks.into_iter().flatten().unzip();
        sources.pass_on(&mut record, &mut described).await;
        check_file(config, &described, &record)?;
        block_in_place(|| members::check(config, &described, &record, warehouse))?;
        block_in_place(|| layouts::check(config, &described, &record, warehouse))?;

        let standings = record.sources_of(config).filter_map(|(file, own)| {
            let (_, source) = opened.iter().find(|(name, _)| *name == file.name)?;
            Some(self.ask(file, own, own.standing(&**source, file, command.is_some_and(|it| it.adopts(&file.name)))))
        });
        let claims = |record: &Record| record.sources.values().map(|source| source.claim.clone()).collect::<Vec<_>>();
        match join_all(standings).await.into_iter().try_for_each(|standing| standing.map(drop)) {
            // Another daemon started meanwhile, and the slot that this one took for a stranger's is that one's.
            Err(_) if claims(&Record::read(warehouse)?) != claims(&stored) => Ok(described),
            standing => standing.map(|()| described),
        }
    }

    /// `None` if one of several sources fails, and the others are to run without it. Its lane then shows why.
    async fn ask<T>(
        &self,
        file: &SourceConfig,
        record: &SourceRecord,
        question: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        if self.config.sources.len() == 1 {
            return question.await.map(Some).map_err(|error| file.blame(error));
        }
        let is_known = record.claim.is_some() && !record.is_unidentified();
        match tokio::time::timeout(ANSWER_TIMEOUT, question).await.unwrap_or_else(|_| Err(silence())) {
            Err(error) if is_known || (error.kind == ErrorKind::Transient && !self.is_edit) => {
                tracing::warn!("going on without {}", file.blame(error));
                Ok(None)
            }
            answer => answer.map(Some).map_err(|error| file.blame(error)),
        }
    }
}

/// Going on without this source could copy its former database under a new name, beside the rows that it has here.
fn name_is_taken(file: &SourceConfig) -> Error {
    let name = &file.name;
    file.blame(Error::config("it is a different database from the one that has had this name").remedy(format!(
        "check `sources.{name}`. To pass a name on, first rename or remove its source and let the pipeline run. If this \
         database is to replace its tables, stop the daemon and run `alluvia reload FILE --all --source {name}`"
    )))
}
