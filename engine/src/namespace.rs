//! What the lanes must agree on: table ids, who has which warehouse name, and the columns of merged tables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvia_iceberg::{Published, Sink};
use alluvia_model::{Error, ErrorKind, Result, SourceTable, TableId, TableSchema, conflict};
use alluvia_pipeline::{Origin, Scales};
use parking_lot::Mutex;

use crate::config::{PipelineConfig, SourceConfig};
use crate::lifecycle::Phase;
use crate::record::{Record, SourceRecord};
use crate::selection::{Candidate, Described, Owners, Planned, select, select_all};

pub struct Namespace(Mutex<State>);

#[derive(Default)]
struct State {
    last_table_id: u32,
    owners: Owners,
    /// The members that follow their sources or are being copied.
    members: BTreeMap<TableId, Member>,
    /// By merged table, the types that its numbers with no declared scale have needed so far.
    scales: HashMap<String, Scales>,
    widenings: u64,
    /// By merged table that has no member yet, the columns that most of its source tables have.
    usual: HashMap<String, Member>,
    /// The tables that have been given an origin by an edit, and may still be published without it.
    joining: BTreeMap<TableId, Joining>,
    /// By merged table and origin, the member whose rows readers see there.
    origins: HashMap<(String, Origin), (TableId, String)>,
}

struct Joining {
    source: String,
    /// As messages name its source table.
    name: String,
    /// It will not be copied soon.
    is_stalled: bool,
}

struct Member {
    target: String,
    /// As messages name its source table.
    name: String,
    schema: Arc<TableSchema>,
}

impl Namespace {
    /// `described` has the tables of the sources that have been listed already.
    pub fn new(config: &PipelineConfig, record: &Record, described: &Described, sink: &Sink) -> Self {
        let mut state =
            State { last_table_id: record.last_table_id, owners: Owners::of(config, record), ..State::default() };
        state.owners.add_derived(config);
        let has_origins = config.sources.iter().any(|source| source.has_origins());
        let mut members = if has_origins { select_all(config, described, record) } else { Vec::new() };
        members.retain(|it| !it.entry.settings.origin.is_empty() && sink.spec(&it.target).is_none());
        for (target, name, schema) in Planned::of(&members, record).usual() {
            state.usual.insert(target.clone(), Member { target, name, schema });
        }
        let stored = record.sources.iter().flat_map(|(name, own)| own.stored().map(move |replica| (name, replica)));
        let by_id = |all: Vec<Published>| all.into_iter().map(|it| (it.table.id, it)).collect::<HashMap<_, _>>();
        let mut published = HashMap::new();
        for (source, replica) in stored {
            let (id, target, table) = (replica.lifecycle.id, &replica.target, &replica.source_name);
            let specs = published.entry(target).or_insert_with(|| by_id(sink.published(target)));
            let Some(own) = specs.get(&id).filter(|it| it.spec.layout.is_member()) else { continue };
            let name = config.source(source).map_or_else(|| format!("{table} of `{source}`"), |it| it.qualify(table));
            state.scales.entry(target.clone()).or_default().learn(&own.spec.schema);
            state.origins.insert((target.clone(), own.spec.layout.origin[..].into()), (id, name));
        }
        for (source, replica) in record.replicas_of(config) {
            let Some(entry) = source.entry(&replica.source_name) else { continue };
            let (id, target) = (replica.lifecycle.id, &replica.target);
            let own = published.get(target).and_then(|specs| specs.get(&id));
            let Some(stored) = own.filter(|_| !entry.settings.origin.is_empty()) else { continue };
            let name = source.qualify(&replica.source_name);
            if !stored.spec.layout.is_member() {
                state.joining.insert(
                    id,
                    Joining {
                        source: source.name.clone(),
                        name,
                        is_stalled: matches!(replica.lifecycle.phase, Phase::Stopped { .. }),
                    },
                );
            } else if replica.lifecycle.phase.is_current() && replica.signature == entry.signature() {
                let schema = stored.next_spec.as_ref().unwrap_or(&stored.spec).schema.clone();
                state.members.insert(id, Member { target: target.clone(), name, schema });
            }
        }
        Self(Mutex::new(state))
    }

    pub fn new_table_id(&self) -> TableId {
        let mut state = self.0.lock();
        state.last_table_id += 1;
        TableId(state.last_table_id)
    }

    pub fn last_table_id(&self) -> u32 {
        self.0.lock().last_table_id
    }

    /// The tables of one source that the file asks for. No other source can take their names afterwards.
    pub fn select<'a>(
        &self,
        source: &'a SourceConfig,
        described: &'a [SourceTable],
        record: &SourceRecord,
    ) -> Vec<Candidate<'a>> {
        select(source, described, record, &mut self.0.lock().owners)
    }

    /// Fails if a member with these columns cannot be read as one table with the others.
    pub fn check(&self, id: TableId, target: &str, name: &str, schema: &TableSchema) -> Result<()> {
        self.0.lock().check(id, target, name, schema)
    }

    /// As [`Self::check`], and the others must then fit this one too.
    pub fn join(&self, id: TableId, target: &str, name: &str, schema: &Arc<TableSchema>) -> Result<()> {
        let mut state = self.0.lock();
        state.check(id, target, name, schema)?;
        state.usual.remove(target);
        state.members.insert(id, Member { target: target.to_owned(), name: name.to_owned(), schema: schema.clone() });
        Ok(())
    }

    pub fn leave(&self, id: TableId) {
        self.0.lock().members.remove(&id);
    }

    /// Notes a member's types, and gives those that all members need.
    pub fn widest(&self, target: &str, schema: &TableSchema) -> Scales {
        let state = &mut *self.0.lock();
        let scales = state.scales.entry(target.to_owned()).or_default();
        state.widenings += u64::from(scales.learn(schema));
        scales.clone()
    }

    /// Rises whenever [`Self::widest`] has another answer.
    pub fn widenings(&self) -> u64 {
        self.0.lock().widenings
    }

    /// Whether other members must wait for this table, which would otherwise lose its name and its past to them.
    pub fn is_joining(&self, id: TableId) -> bool {
        self.0.lock().joining.contains_key(&id)
    }

    /// Notes whether the chosen tables, by id and source, will go without a copy for now.
    pub fn set_stalled(&self, is_stalled: bool, is_chosen: impl Fn(TableId, &str) -> bool) {
        let joining = &mut self.0.lock().joining;
        joining
            .iter_mut()
            .filter(|(id, it)| is_chosen(**id, &it.source))
            .for_each(|(_, it)| it.is_stalled = is_stalled);
    }

    /// Fails if other members would wait for this table in vain.
    pub fn check_not_stalled(&self, id: TableId) -> Result<()> {
        let state = self.0.lock();
        let Some(Joining { name, .. }) = state.joining.get(&id).filter(|it| it.is_stalled) else { return Ok(()) };
        Err(Error::config(format!("{name} has its name, and is not running to be copied with its `origin` first"))
            .remedy("resume or mend that table, or take it out of the file"))
    }

    /// Fails if readers see another member's rows under this origin, as every key could then be there twice.
    pub fn check_origin(&self, id: TableId, target: &str, origin: &Origin) -> Result<()> {
        let state = self.0.lock();
        let Some((_, name)) = state.origins.get(&(target.to_owned(), origin.clone())).filter(|it| it.0 != id) else {
            return Ok(());
        };
        Err(Error::config(format!("`{target}` has the rows of {name} under the origin {origin}")).remedy(
            "if this table takes that one's place, put that one in `exclude_tables` unless it is gone, and send the daemon \
             SIGHUP; or else give it another `origin`",
        ))
    }

    /// A member's new generation has this origin, and no longer the one before.
    pub fn take_origin(&self, id: TableId, (target, origin): (&str, &Origin), name: String) {
        let origins = &mut self.0.lock().origins;
        origins.retain(|_, (holder, _)| *holder != id);
        origins.extend((!origin.is_empty()).then(|| ((target.to_owned(), origin.clone()), (id, name))));
    }
}

impl State {
    fn check(&self, id: TableId, target: &str, name: &str, schema: &TableSchema) -> Result<()> {
        let others = self.members.iter().filter(|(other, member)| **other != id && member.target == target);
        let mut others =
            others.map(|(_, other)| other).chain(self.usual.get(target).filter(|usual| usual.name != name));
        let found = others.find_map(|other| Some(conflict(schema, &other.schema)?.describe(name, &other.name)));
        found.map_or(Ok(()), |cause| Err(Error::caused(ErrorKind::Config, cause)))
    }
}
