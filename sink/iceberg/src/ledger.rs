//! Every generation as its writer last cut it, from which each commit is made and each new writer starts.
//!
//! Writers cut at their own times. A cut is immutable, so a commit can take the latest cut of each writer while the
//! others are in the middle of their work, and a writer that fails is replaced without disturbing them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use alluvia_model::{Error, Result, TableRef};
use itertools::Itertools;

use crate::commit::{Recovered, Update};
use crate::footprint::Footprint;
use crate::member::{self, Fields, MemberRecord};
use crate::shape::Shape;
use crate::version::Version;

/// One generation at a cut.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// What readers see, once it is published.
    pub visible: Option<Arc<Version>>,
    /// What is durable and not for readers: the loaded part of a copy, or a withheld version.
    pub progress: Option<Arc<Version>>,
    /// Nothing but its conversion, or its being partial, keeps `progress` from readers.
    pub awaits_conversion: bool,
    pub damage: Option<Error>,
}

impl Entry {
    pub fn unfinished(&self) -> Option<&Arc<Version>> {
        self.progress.as_ref().filter(|_| self.awaits_conversion)
    }
}

/// What one writer has made of the generations that it touched since its last cut.
#[derive(Default)]
pub struct Cut {
    /// `visible` is `None` in those of which readers are to see nothing new.
    pub(crate) entries: BTreeMap<TableRef, Entry>,
    pub(crate) removed: Vec<TableRef>,
    /// The versions that the optimizer's rewrites were applied to, and the bytes of those.
    pub(crate) unoptimized: BTreeMap<TableRef, (Arc<Version>, u64)>,
    pub(crate) took_rewrites: bool,
}

impl Cut {
    pub fn has_removals(&self) -> bool {
        !self.removed.is_empty()
    }
}

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<TableRef, Entry>,
    /// The entries that have progress.
    unpublished: BTreeSet<TableRef>,
    removals: u64,
    /// The generations that have had each name.
    named: HashMap<String, BTreeSet<TableRef>>,
    /// Generations whose name another has taken. Their writers may not know yet.
    replaced: BTreeSet<TableRef>,
    /// What readers see of each merged table, and the members' shapes that it was made from.
    unions: HashMap<String, (Arc<Shape>, Vec<Arc<Shape>>)>,
    fields: HashMap<String, Fields>,
    recluster_bytes: HashMap<String, u64>,
    /// Since the last seal.
    changed: BTreeSet<String>,
    has_progress: bool,
    unoptimized: BTreeMap<TableRef, Arc<Version>>,
    cuts_with_rewrites: usize,
    footprint: Arc<Footprint>,
}

/// Whether promoting one generation takes another of the same name from readers.
pub fn replaces((new, new_shape): (TableRef, &Shape), (old, old_shape): (TableRef, &Shape)) -> bool {
    new != old && (new.id == old.id || !(new_shape.spec.layout.is_member() && old_shape.spec.layout.is_member()))
}

impl Ledger {
    pub fn recover(recovered: Vec<Recovered>, footprint: Arc<Footprint>) -> Self {
        let mut ledger = Self { footprint, ..Self::default() };
        for found in recovered {
            let Recovered {
                table,
                name,
                last_field_id,
                visible,
                progress,
                awaits_conversion,
                union,
                is_rewritten,
                damage,
            } = found;
            ledger.changed.extend(is_rewritten.then(|| name.clone()));
            let fields = ledger.fields(&name);
            fields.last_id = fields.last_id.max(last_field_id);
            let members = visible.iter().chain(&progress).filter(|it| it.shape.spec.layout.is_member());
            members.for_each(|member| fields.learn(&member.shape));
            if let Some((union, member)) = union.zip(visible.as_ref()) {
                ledger.unions.entry(name.clone()).or_insert((union, Vec::new())).1.push(member.shape.clone());
            }
            ledger.insert(table, Entry { name, visible, progress, awaits_conversion, damage });
        }
        ledger
    }

    fn insert(&mut self, table: TableRef, entry: Entry) {
        let named = self.named.entry(entry.name.clone()).or_default();
        if named.insert(table) {
            named.retain(|other| *other == table || self.entries.contains_key(other));
        }
        if entry.progress.is_some() {
            self.unpublished.insert(table);
        } else {
            self.unpublished.remove(&table);
        }
        self.footprint.count(table, entry.visible.iter().chain(&entry.progress).map(Arc::as_ref));
        self.entries.insert(table, entry);
    }

    fn remove(&mut self, table: TableRef) -> Option<Entry> {
        self.unpublished.remove(&table);
        self.footprint.count(table, []);
        self.entries.remove(&table).inspect(|_| self.removals += 1)
    }

    pub fn removals(&self) -> u64 {
        self.removals
    }

    pub fn entries(&self) -> &BTreeMap<TableRef, Entry> {
        &self.entries
    }

    pub fn replaced(&self) -> &BTreeSet<TableRef> {
        &self.replaced
    }

    pub fn fields(&mut self, name: &str) -> &mut Fields {
        self.fields.entry(name.to_owned()).or_default()
    }

    pub fn recluster_bytes(&self, name: &str) -> u64 {
        self.recluster_bytes.get(name).copied().unwrap_or_default()
    }

    pub fn has_changes(&self) -> bool {
        self.has_progress || !self.changed.is_empty() || self.cuts_with_rewrites > 0
    }

    /// The generations that readers see under a name.
    pub fn published(&self, name: &str) -> impl Iterator<Item = (TableRef, &Arc<Version>)> {
        let named = self.named.get(name).into_iter().flatten();
        named.filter_map(|table| Some((*table, self.entries.get(table)?.visible.as_ref()?)))
    }

    /// The table that has a name to itself, if its readers wait for its conversion or for the rest of a transaction.
    pub fn converting(&self, name: &str) -> Option<&Arc<Version>> {
        let (table, _) = self.published(name).next().filter(|(_, it)| !it.shape.spec.layout.is_member())?;
        self.entries.get(&table)?.unfinished()
    }

    pub fn shape(&self, name: &str) -> Option<Arc<Shape>> {
        let union = self.unions.get(name).map(|(union, _)| union);
        union.or_else(|| Some(&self.published(name).next()?.1.shape)).cloned()
    }

    /// What readers see under a name.
    pub fn version(&self, name: &str) -> Option<Arc<Version>> {
        self.whole(name, self.published(name).map(|(_, version)| version))
    }

    fn whole<'a>(&self, name: &str, mut parts: impl Iterator<Item = &'a Arc<Version>>) -> Option<Arc<Version>> {
        let Some((shape, _)) = self.unions.get(name) else { return parts.next().cloned() };
        let files = parts.flat_map(|part| &part.files).map(|(id, live)| (*id, live.clone()));
        Some(Arc::new(Version { shape: shape.clone(), files: files.collect() }))
    }

    pub fn accept(&mut self, Cut { entries, removed, unoptimized, took_rewrites }: Cut) -> Result<()> {
        self.cuts_with_rewrites += usize::from(took_rewrites);
        for table in removed {
            if self.entries.get(&table).is_some_and(|entry| entry.visible.is_none()) {
                self.remove(table);
                self.has_progress = true;
            }
        }
        let mut changed = BTreeSet::new();
        for (table, mut entry) in entries {
            if self.replaced.contains(&table) {
                continue;
            }
            let known = self.entries.remove(&table);
            let progress = |entry: &Entry| Some((Arc::as_ptr(entry.progress.as_ref()?), entry.awaits_conversion));
            self.has_progress |= known.as_ref().and_then(progress) != progress(&entry);
            let was_visible = known.and_then(|known| known.visible);
            if let Some(version) = &entry.visible {
                if was_visible.as_ref().is_none_or(|was| !Arc::ptr_eq(&was.shape, &version.shape)) {
                    self.take_name(&entry.name, (table, &version.shape));
                }
                self.unoptimized.remove(&table);
                changed.insert(entry.name.clone());
            }
            if let Some((version, bytes)) = unoptimized.get(&table) {
                *self.recluster_bytes.entry(entry.name.clone()).or_default() += bytes;
                self.unoptimized.extend(entry.visible.as_ref().map(|_| (table, version.clone())));
            }
            entry.visible = entry.visible.or(was_visible);
            self.insert(table, entry);
        }
        changed.iter().try_for_each(|name| self.unite(name))?;
        self.changed.extend(changed);
        Ok(())
    }

    pub fn remove_member(&mut self, table: TableRef) -> Result<()> {
        let Some(Entry { name, .. }) = self.remove(table) else { return Ok(()) };
        self.unite(&name)?;
        self.changed.insert(name);
        self.has_progress = true;
        Ok(())
    }

    fn take_name(&mut self, name: &str, new: (TableRef, &Shape)) {
        let old = self.published(name).filter(|(old, version)| replaces(new, (*old, &version.shape)));
        for old in old.map(|(old, _)| old).collect_vec() {
            self.remove(old);
            self.replaced.insert(old);
        }
    }

    /// Brings a merged table's shape up to its members'.
    fn unite(&mut self, name: &str) -> Result<()> {
        let mut shapes = self.published(name).map(|(_, version)| version.shape.clone()).collect_vec();
        let earlier = self.unions.remove(name);
        if !shapes.iter().all(|shape| shape.spec.layout.is_member()) {
            return Ok(());
        }
        let (earlier, known) = earlier.unzip();
        let known = known.unwrap_or_default();
        // The latest to have changed comes first.
        let age = |shape: &Arc<Shape>| known.iter().position(|known| Arc::ptr_eq(known, shape));
        shapes.sort_by_cached_key(age);
        let union = match earlier {
            Some(same) if shapes.len() == known.len() && shapes.first().and_then(age).is_some() => same,
            earlier => member::union(&shapes.iter().map(|shape| &**shape).collect_vec(), earlier.as_deref())?,
        };
        self.unions.insert(name.to_owned(), (union, shapes));
        Ok(())
    }

    /// Forgets the unpublished generations that are not wanted.
    pub fn retain_unpublished(&mut self, is_wanted: impl Fn(TableRef) -> bool) {
        let unwanted = self.entries.iter().filter(|(table, entry)| entry.visible.is_none() && !is_wanted(**table));
        for table in unwanted.map(|(table, _)| *table).collect_vec() {
            self.remove(table);
            self.has_progress = true;
        }
    }

    /// The published tables that have changed, all that is not for readers, and how many cuts had rewrites.
    pub fn seal(&mut self) -> (Vec<Update>, Vec<Update>, usize) {
        let (changed, unoptimized) = (std::mem::take(&mut self.changed), std::mem::take(&mut self.unoptimized));
        let update = |name: String| {
            let parts = self.published(&name).collect_vec();
            let last = self.whole(&name, parts.iter().map(|(_, version)| *version))?;
            let before = parts.iter().map(|(table, version)| unoptimized.get(table).unwrap_or(version));
            let is_optimized = parts.iter().any(|(table, _)| unoptimized.contains_key(table));
            let (version, rewritten) =
                if is_optimized { (self.whole(&name, before)?, Some(last)) } else { (last, None) };
            let place = |version: &Version| {
                self.unions.get(&name)?.1.iter().position(|shape| Arc::ptr_eq(shape, &version.shape))
            };
            let members = parts.iter().filter(|_| self.unions.contains_key(&name));
            let members = members
                .sorted_by_cached_key(|(_, it)| place(it))
                .map(|(table, it)| MemberRecord::of(*table, it, self.entries[table].damage.is_some()));
            let (table, members) = (parts.first()?.0, members.collect());
            Some(Update { table, members, name: name.clone(), version, rewritten, awaits_conversion: false })
        };
        let tables = changed.into_iter().filter_map(update).collect();
        let progress = self.unpublished.iter().filter_map(|table| {
            let entry = self.entries.get(table)?;
            let (name, version, awaits_conversion) =
                (entry.name.clone(), entry.progress.clone()?, entry.awaits_conversion);
            Some(Update { table: *table, name, version, rewritten: None, members: Vec::new(), awaits_conversion })
        });
        self.has_progress = false;
        (tables, progress.collect(), std::mem::take(&mut self.cuts_with_rewrites))
    }
}
