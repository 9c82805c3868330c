//! The settings in force, so that no process goes back to older ones.
//!
//! A stale copy of the file can have the very text of an edit that undoes a mask, and clocks and file times do not tell
//! them apart. Where the file lies does. The checkpoint names the files that have run under the settings in force, and
//! one of those that now differs has been edited since. Any other file that differs has an unknown past. It may start
//! the pipeline, as a new container must, only if its settings were never replaced and it hides all that is hidden.
//! `alluvia apply` overrules this.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{Error, Finding};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::config::{FileVersion, Fingerprint, PipelineConfig, SourceConfig, digest_text, matches};

const KEPT_FILES: usize = 8;
const KEPT_REVISIONS: usize = 100;
const WHOLE_TABLE: &str = "every row";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    /// The path and the host's name.
    file: String,
    /// Tells apart machines of one name.
    machine: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// Rises with each change of the settings.
    pub number: u64,
    fingerprint: Fingerprint,
    /// By source.
    hidden: BTreeMap<String, Hidden>,
    /// The files that have run under these settings, the latest first.
    places: Vec<Place>,
    /// Digests of the settings that were replaced, the latest first.
    earlier: Vec<String>,
}

/// What is kept out of the warehouse, by each table name or pattern that the file has for a source.
type Hidden = BTreeMap<String, BTreeSet<String>>;

/// Why a process wants the lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// `alluvia run`, with no daemon before it.
    Start,
    Takeover,
    Command,
}

impl Place {
    fn of(file: &FileVersion) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let machine = digest_text(&std::fs::read_to_string("/etc/machine-id").unwrap_or_default());
        Self { file: format!("{} on {host}", file.path.display()), machine }
    }
}

impl Revision {
    pub fn is_of(&self, config: &PipelineConfig) -> bool {
        self.fingerprint == config.fingerprint
    }

    /// Whether this was read from a file that has run under these settings, and that has not changed again.
    pub fn has_file_of(&self, config: &PipelineConfig) -> bool {
        let current = config.file.as_ref().filter(|file| **file == FileVersion::of(&file.path));
        current.is_some_and(|file| self.places.contains(&Place::of(file)))
    }

    /// Why other settings, which are not known to be an edit of these, may not take the lease.
    pub fn objection(&self, config: &PipelineConfig, purpose: Purpose) -> Option<Error> {
        let why = if self.earlier.contains(&config.fingerprint.digest()) {
            "has older settings than those in force".to_owned()
        } else if let Some(revealed) = self.revealed_by(config) {
            format!("does not hide {revealed}, as the settings in force do")
        } else if purpose == Purpose::Start {
            return None;
        } else {
            "has other settings than those in force".to_owned()
        };
        let sections = self.fingerprint.difference(&config.fingerprint).map(|name| format!("`{name}`")).join(", ");
        let origin = self.places.first().map_or("the file that ran last", |place| &place.file);
        Some(Error::config(format!("this file {why}: it differs in {sections} from {origin}")).remedy(
            "use a copy of that file, with the same variables; or, if this one is to replace it, stop the daemon and \
             run `alluvia apply` on this one",
        ))
    }

    /// It errs toward finding something: another `where` or `columns` counts, though it may be narrower.
    fn revealed_by(&self, config: &PipelineConfig) -> Option<String> {
        // A source of a name that these settings lack may be any of those that the file lacks.
        let may_be = |name: &str, source: &SourceConfig| {
            source.name == name || (config.source(name).is_none() && !self.hidden.contains_key(&source.name))
        };
        let pairs = self.hidden.iter().cartesian_product(&config.sources);
        pairs
            .filter(|((name, _), source)| may_be(name, source))
            .find_map(|((_, hidden), source)| revealed_in(source, hidden))
    }

    /// The settings of a file, in place of `last`. If they are the same, it notes that this file has them too.
    pub fn after(last: Option<Self>, config: &PipelineConfig) -> Self {
        let mut revision = match last {
            Some(same) if same.is_of(config) => same,
            last => {
                let earlier = last.iter().flat_map(|it| [vec![it.fingerprint.digest()], it.earlier.clone()].concat());
                Self {
                    number: last.as_ref().map_or(1, |last| last.number + 1),
                    fingerprint: config.fingerprint.clone(),
                    hidden: config.sources.iter().map(|source| (source.name.clone(), all_hidden(source))).collect(),
                    places: Vec::new(),
                    earlier: earlier.unique().take(KEPT_REVISIONS).collect(),
                }
            }
        };
        if let Some(place) = config.file.as_ref().map(Place::of).filter(|it| !revision.places.contains(it)) {
            revision.places.insert(0, place);
            revision.places.truncate(KEPT_FILES);
        }
        revision
    }

    /// For `alluvia check`. It is only a warning, since a draft is often checked before it takes the file's place.
    pub fn check(&self, config: &PipelineConfig) -> Option<Finding> {
        let cause =
            self.objection(config, Purpose::Start).filter(|_| !self.is_of(config) && !self.has_file_of(config))?.cause;
        let what = format!("`alluvia run` would refuse it here, since {}", cause.what);
        Some(Finding::warning(what, cause.remedy.unwrap_or_default()))
    }
}

fn revealed_in(source: &SourceConfig, was: &Hidden) -> Option<String> {
    let unknown = listed(source).filter(|name| !was.contains_key(*name)).flat_map(|name| {
        let covering = was.iter().filter(move |(pattern, _)| matches(&(*pattern).clone().into(), name));
        covering.map(move |(_, hidden)| (name, hidden))
    });
    was.iter().map(|(name, hidden)| (name.as_str(), hidden)).chain(unknown).find_map(|(name, hidden)| {
        let still = hidden_of(source, name);
        let lost = hidden.difference(&still).next().filter(|_| !still.contains(WHOLE_TABLE));
        lost.map(|lost| format!("{lost} of {}", source.qualify(&format!("`{name}`"))))
    })
}

fn listed(source: &SourceConfig) -> impl Iterator<Item = &str> {
    source.listed().map(|(name, _)| name.as_str())
}

/// A pattern is looked up as if it were a table's name, and so stands for the tables that it matches.
fn all_hidden(source: &SourceConfig) -> Hidden {
    let names = listed(source).chain(source.exclude_tables.iter().map(|name| name.as_str()));
    let names = names.chain(source.tables.is_none().then_some("*"));
    let all: Hidden = names.map(|name| (name.to_owned(), hidden_of(source, name))).collect();
    if all.values().all(BTreeSet::is_empty) { Hidden::new() } else { all }
}

fn hidden_of(source: &SourceConfig, table: &str) -> BTreeSet<String> {
    let Some(entry) = source.entry(table) else { return [WHOLE_TABLE.to_owned()].into() };
    let (own, defaults) = (entry.settings.own, entry.settings.defaults);
    let columns = [own, defaults].into_iter().flat_map(|it| it.exclude.iter().chain(it.mask.iter().map(|it| &it.0)));
    let kept = own.columns.as_ref().or(defaults.columns.as_ref());
    let kept = kept.map(|kept| kept.iter().map(|name| name.as_str()).sorted().join(", "));
    let filter = own.filter.as_ref().or(defaults.filter.as_ref());
    columns
        .map(|column| format!("the column `{}`", column.value))
        .chain(kept.map(|kept| format!("all columns but {kept}")))
        .chain(filter.map(|filter| format!("the rows outside the `where` (digest {})", digest_text(filter))))
        .collect()
}
