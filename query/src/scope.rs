//! What the names in one statement stand for: tables, views, external tables, and the tables of other datasets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use alluvia_iceberg::Checkpoint;
use alluvia_model::{Entries, Error, ErrorKind, Identity, Located, Result, TableSchema, TableState, edit_hint};
use alluvia_sql::{Catalog, Code, Failure, Planned, Type, Zeros, plan_query};
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use object_store::ObjectStore;
use url::Url;

use crate::errors::blocking;
use crate::estimate::Estimate;
use crate::external::{self, ExternalTableConfig};
use crate::information::{self, INFORMATION_SCHEMA, Listed};
use crate::materialized::CurrentView;
use crate::object::Meter;
use crate::scan::{Files, Table};
use crate::statement::Statement;
use crate::views::{Views, in_view};

/// One pipeline's tables at one checkpoint.
#[derive(Clone)]
pub struct Dataset {
    pub name: String,
    pub checkpoint: Checkpoint,
    /// A table that is not listed is live.
    pub states: BTreeMap<String, TableState>,
    /// Which checkpoint it is, if that is not simply the newest.
    pub note: Option<String>,
    pub warning: Option<String>,
}

/// What the pipeline file adds to the warehouse's tables.
#[derive(Default)]
pub struct Definitions {
    pub views: Entries<Located<String>>,
    /// Those that may answer for their tables.
    pub materialized_views: Vec<CurrentView>,
    pub external_tables: Entries<ExternalTableConfig>,
    /// Where relative locations start.
    pub folder: PathBuf,
    /// The tables that have `require_partition_filter`.
    pub need_partition_filter: BTreeSet<String>,
    /// The source's schema of each table that has its source's name. It may stand for a dataset that there is not.
    pub source_schemas: BTreeMap<String, String>,
    pub surroundings: Option<Arc<dyn Surroundings>>,
    pub ignores_source_types: bool,
}

impl Definitions {
    /// Opens an external table as a query would.
    pub async fn check_external(&self, name: &Located<String>, table: &ExternalTableConfig) -> Result<()> {
        external::open(name, table, self, &Meter::default(), &mut Estimate::default()).await.map(drop)
    }
}

/// The rest of the warehouse.
pub trait Surroundings: Send + Sync {
    /// Another pipeline's tables, if there is one of that name. It may block.
    fn dataset(&self, name: &str) -> Result<Option<Dataset>>;

    fn object_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>>;
}

pub struct Scope<'a> {
    pub meter: Meter,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// The size of what is opened, and the files that opening it has read.
    pub opened: Estimate,
    own: &'a Dataset,
    definitions: &'a Definitions,
    /// Each with the names of all that it has.
    datasets: BTreeMap<String, (Dataset, BTreeSet<String>)>,
    /// Only what a statement names is opened, so nothing else can make it fail.
    catalog: Catalog,
    in_catalog: BTreeSet<(String, String)>,
    /// In microseconds.
    now: i64,
}

impl<'a> Scope<'a> {
    pub fn new(mut catalog: Catalog, own: &'a Dataset, definitions: &'a Definitions) -> Self {
        catalog.dataset.clone_from(&own.name);
        let ((meter, notes, warnings, opened, datasets, in_catalog), now) =
            (Default::default(), Utc::now().timestamp_micros());
        let mut scope = Self { meter, notes, warnings, opened, own, definitions, datasets, catalog, in_catalog, now };
        let views = definitions.views.iter().map(|(name, _)| name.value.clone());
        let external = definitions.external_tables.iter().map(|(name, _)| name.value.clone());
        scope.register(own.clone(), views.chain(external).collect());
        scope
    }

    /// The plan has the views' own plans in it, and is not optimized yet.
    pub async fn plan(&mut self, statement: &Statement) -> Result<Planned> {
        let (own, definitions, tables) = (self.own, self.definitions, self.own.checkpoint.table_names());
        let views = Views { dataset: &own.name, defined: &definitions.views, tables: &tables };
        for (name, view) in views.needed_by(statement)? {
            self.add_view(name, &view).await.map_err(|error| in_view(name, error))?;
        }
        self.plan_over_opened_views(statement).await
    }

    /// Fills `information_schema` if the statement reads it. What cannot be opened has no columns there.
    pub async fn list_if_asked(&mut self, statement: &Statement) -> Result<()> {
        let read: Vec<_> = statement.tables(&BTreeSet::new()).into_iter().filter(is_information).collect();
        if read.is_empty() {
            return Ok(());
        }
        let (tables, mut listed) = (self.own.checkpoint.table_names(), Vec::new());
        // What it opens and warns of is no part of the statement.
        let mut aside = Self::new(Catalog::default(), self.own, self.definitions);
        for name in self.datasets[&self.own.name].1.clone() {
            let mut columns = Vec::new();
            if read.iter().any(|table| table.table() == "columns") {
                columns = aside.plan(&Statement::everything_in(&name)?).await.map(|it| it.columns).unwrap_or_default();
            }
            let is_view = self.definitions.views.named(&name).is_some() && !tables.contains(&name);
            listed.push(Listed { dataset: self.own.name.clone(), name, is_view, columns });
        }
        self.catalog.add(information::tables(&listed)?);
        self.catalog.add(information::columns(&listed)?);
        Ok(())
    }

    /// A row for each of a query's columns.
    pub fn describe(&self, planned: &Planned) -> Result<Planned> {
        let mut catalog = Catalog::default();
        catalog.add(information::description(&planned.columns)?);
        let all = Statement::parse_select(&format!("SELECT * FROM {INFORMATION_SCHEMA}.description"))?;
        Ok(plan_query(&all.query, &catalog, Some(self.now))?)
    }

    fn register(&mut self, dataset: Dataset, mut names: BTreeSet<String>) {
        names.extend(dataset.checkpoint.table_names());
        self.notes.extend(dataset.note.clone());
        self.warnings.extend(dataset.warning.clone());
        self.datasets.insert(dataset.name.clone(), (dataset, names));
    }

    async fn add_view(&mut self, name: &str, view: &Statement) -> Result<()> {
        let entry = (self.own.name.clone(), name.to_owned());
        if self.in_catalog.contains(&entry) {
            return Ok(());
        }
        if self.definitions.external_tables.named(name).is_some() {
            return Err(Error::config("an external table has the same name").remedy("rename one of them"));
        }
        // A fault of its own would otherwise show only later, as one of the query.
        self.plan_over_opened_views(view).await?;
        self.catalog.add(alluvia_sql::Table::view(name, view.query.clone()));
        self.in_catalog.insert(entry);
        Ok(())
    }

    async fn plan_over_opened_views(&mut self, statement: &Statement) -> Result<Planned> {
        for table in statement.tables(&BTreeSet::new()) {
            if let Some(dataset) = table.schema().filter(|_| !is_information(&table)) {
                self.open_dataset(dataset, &table).await?;
            }
        }
        let names: BTreeSet<_> = self.datasets.values().flat_map(|(_, names)| names.clone()).collect();
        for table in statement.tables(&names).iter().filter(|table| !is_information(table)) {
            self.open(table).await?;
        }
        Ok(plan_query(&statement.query, &self.catalog, Some(self.now))?)
    }

    async fn open_dataset(&mut self, name: &str, table: &TableReference) -> Result<()> {
        if self.datasets.contains_key(name) {
            return Ok(());
        }
        let (surroundings, wanted) = (self.definitions.surroundings.clone(), name.to_owned());
        match blocking(move || surroundings.map_or(Ok(None), |it| it.dataset(&wanted))).await? {
            Some(dataset) => {
                self.register(dataset, BTreeSet::new());
                Ok(())
            }
            None if self.definitions.source_schemas.values().any(|schema| schema == name) => Ok(()),
            None => {
                let names = &self.datasets[&self.own.name].1;
                let hint = edit_hint(table.table(), names.iter().map(String::as_str));
                Err(no_table(format!("there is no table `{table}`, as the warehouse has no dataset `{name}`"))
                    .remedy(format!("a dataset is named after its pipeline; for a table of this one, {hint}")))
            }
        }
    }

    async fn open(&mut self, table: &TableReference) -> Result<()> {
        let (name, dataset_name) = (table.table(), table.schema().unwrap_or(&self.own.name));
        let missing = || no_table(format!("there is no table `{table}`"));
        let is_source = self.definitions.source_schemas.get(name).is_some_and(|schema| schema == dataset_name);
        let found = self.datasets.get(dataset_name).or(self.datasets.get(&self.own.name).filter(|_| is_source));
        let (dataset, names) =
            found.cloned().ok_or_else(|| missing().remedy("use its name in the warehouse, with no schema"))?;
        let entry = (dataset_name.to_owned(), name.to_owned());
        if self.in_catalog.contains(&entry) {
            return Ok(());
        }
        let (is_own, definitions) = (dataset.name == self.own.name, self.definitions);
        let external = definitions.external_tables.iter().find(|(named, _)| is_own && named.value == name);
        let opened = if dataset.checkpoint.table_names().iter().any(|stored| stored == name) {
            if external.is_some() || (is_own && definitions.views.named(name).is_some()) {
                self.warnings
                    .push(format!("`{name}` is the warehouse's table; the file's own `{name}` needs another name"));
            }
            self.warnings.extend(dataset.states.get(name).and_then(|state| staleness(name, state)));
            let view = dataset.checkpoint.table(name)?;
            self.opened.bytes_total += view.stats().bytes;
            self.opened.files_total += view.stats().data_files;
            let is_guarded = is_own && definitions.need_partition_filter.contains(name);
            let schema = view.spec().schema.clone();
            let provider = Arc::new(Table::new(Files::of_table(name, view, &self.meter), is_guarded));
            if definitions.ignores_source_types { plain(name, provider)? } else { typed(name, provider, &schema)? }
        } else if let Some((named, config)) = external {
            if self.own.note.is_some() {
                self.warnings.push(format!("the external table `{name}` has no history, and is read as it is now"));
            }
            plain(name, external::open(named, config, definitions, &self.meter, &mut self.opened).await?)?
        } else {
            let awaited =
                dataset.states.iter().find(|(known, it)| known.eq_ignore_ascii_case(name) && **it != TableState::Live);
            return Err(match awaited {
                Some((name, state)) => without_rows(name, state),
                None => missing().remedy(edit_hint(name, names.iter().map(String::as_str))),
            });
        };
        self.catalog.add(opened.in_dataset(dataset_name));
        self.in_catalog.insert(entry);
        Ok(())
    }
}

/// With the types that its columns have in the source.
pub fn typed(name: &str, provider: Arc<dyn TableProvider>, schema: &TableSchema) -> Result<alluvia_sql::Table> {
    let kinds = schema.columns.iter().map(|column| Type::of_column(&column.kind, &column.sql_type(), Zeros::Lost));
    let is_keyed = matches!(&schema.identity, Identity::Key(key) if schema.unique.contains(key));
    let key = schema.identity_indices().into_iter().filter(|_| is_keyed).map(|at| &schema.columns[at].name);
    Ok(alluvia_sql::Table::new(name, provider, kinds.collect())?.with_key(&key.collect::<Vec<_>>()))
}

fn plain(name: &str, provider: Arc<dyn TableProvider>) -> Result<alluvia_sql::Table> {
    let kinds = provider.schema().fields().iter().map(|field| Type::of(field.data_type())).collect();
    Ok(alluvia_sql::Table::new(name, provider, kinds)?)
}

fn no_table(what: String) -> Error {
    Failure::new(Code::UNDEFINED_TABLE, what).into()
}

fn is_information(table: &TableReference) -> bool {
    table.schema() == Some(INFORMATION_SCHEMA)
}

/// Why a table's rows are older than its checkpoint.
fn staleness(name: &str, state: &TableState) -> Option<String> {
    match state.cause() {
        _ if *state == TableState::Live => None,
        None => Some(format!("`{name}` is not current yet; its rows are those of an earlier commit")),
        Some(cause) => Some(format!("`{name}` is {}, so its rows are old: {cause}", state.name())),
    }
}

fn without_rows(name: &str, state: &TableState) -> Error {
    match state.cause() {
        None => Error::transient(format!("`{name}` is still being copied"))
            .remedy("wait until `alluvia status` shows it as live"),
        Some(cause) => Error::caused(ErrorKind::Table, cause.clone())
            .within(format!("`{name}` is {} and has no rows", state.name())),
    }
}
