//! What a table's columns have been, which neither the source nor the file remembers.
//!
//! The file names columns, and the source renames, drops and replaces them. Only this record lets `exclude: [ssn]`
//! go on hiding a column that is now `tax_id`, and lets a history table keep its columns through a reload.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{Column, ColumnId, ColumnType, Expired, SourceTable, SourceType};
use serde::{Deserialize, Serialize};

use super::TablePlan;
use super::interner::Interner;
use super::shared::Shared;
use crate::config::Mask;
use crate::numeric::{Digits, Needs, as_text, held_as, holding, is_text};
use crate::paths::Paths;
use crate::sap::Decoding;

/// Smaller ids are those of the columns that Alluvia adds.
const FIRST_ID: u32 = 16;

/// A form has no name of a source column, so even tables that are not alike have many in common.
static FORMS: Interner<Form> = Interner::new();

/// A table has several clones of it, in its plan, its copy and its records, so they share its columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// How its generation is decoded, if it is SAP's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoding: Option<Decoding>,
    pub(super) known: Shared<Vec<Known>>,
    /// Every form in which a column was ever stored. Its position gives its id.
    forms: Shared<Vec<Shared<Form>>>,
    /// The partitions that its generation has lost.
    pub expired: Option<Expired>,
    /// An infinity in its generation's key is stored as that word. The first release stored the year 9999 or 1 there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub respells_keys: bool,
    /// Its generation's geometries were stored as WKB with an SRID beside it. The first release stored none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_srids: bool,
    /// Of the SQL that makes its generation's rows, if any does. The first release has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sql_revision: Option<u32>,
}

/// A column that the source has, or once had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Known {
    /// Its id in each incarnation of the table that had it.
    ids: Ids,
    /// Latest first.
    pub names: Vec<String>,
    /// The names in the file that exclude or mask it.
    pub hidden_as: BTreeSet<String>,
    /// The positions of those that it is or was generated from, if its log left it out then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_from: Option<Vec<usize>>,
}

/// A map as a sorted list: it nearly always has one entry, and a tree's smallest node has room for eleven.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, ColumnId>", into = "BTreeMap<String, ColumnId>")]
struct Ids(Vec<(String, ColumnId)>);

impl Ids {
    fn get(&self, incarnation: &str) -> Option<&ColumnId> {
        self.place(incarnation).ok().map(|at| &self.0[at].1)
    }

    fn insert(&mut self, incarnation: &str, id: ColumnId) {
        match self.place(incarnation) {
            Ok(at) => self.0[at].1 = id,
            Err(at) => {
                self.0.reserve_exact(1);
                self.0.insert(at, (incarnation.to_owned(), id));
            }
        }
    }

    fn place(&self, incarnation: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(incarnation))
    }
}

impl From<BTreeMap<String, ColumnId>> for Ids {
    fn from(ids: BTreeMap<String, ColumnId>) -> Self {
        let mut list = Vec::with_capacity(ids.len());
        list.extend(ids);
        Self(list)
    }
}

impl From<Ids> for BTreeMap<String, ColumnId> {
    fn from(ids: Ids) -> Self {
        ids.0.into_iter().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ColumnOrigin {
    /// A position in [`Lineage::known`].
    Source(usize),
    Computed(String),
    /// A column of the table's [`crate::Origin`], and its value.
    Constant(String, String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Form {
    pub origin: ColumnOrigin,
    pub mask: Option<Mask>,
    #[serde(default, skip_serializing_if = "Paths::is_empty")]
    pub paths: Paths,
    /// The widest that it has been.
    pub kind: ColumnType,
    /// The first release has none.
    #[serde(default)]
    source_type: Option<SourceType>,
    /// Its numbers have no declared scale, and its type is whichever has room for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_by_value: bool,
    pub in_companions: bool,
    /// Its name in the changes and history tables, while they have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    companion_name: Option<String>,
    /// Those tables had it and have lost it, which only the file brings about.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_companions: bool,
}

/// What a plan has for a stored column.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub mask: Option<Mask>,
    pub paths: &'a Paths,
    /// As they are shaped.
    pub kind: &'a ColumnType,
    pub source_type: &'a SourceType,
    pub is_by_value: bool,
}

impl Known {
    pub fn is_in(&self, source: &SourceTable) -> bool {
        self.ids.get(&source.incarnation).is_some_and(|id| source.schema.index_of(*id).is_some())
    }
}

impl Form {
    pub fn companion_column(&self, id: ColumnId) -> Option<Column> {
        Some(self.column(id, self.companion_name.clone()?))
    }

    pub fn column(&self, id: ColumnId, name: String) -> Column {
        let source_type = self.source_type.clone().unwrap_or_default();
        let column = Column { source_type, ..Column::new(id.0, name, self.kind.clone()) };
        if self.is_by_value { held_as(&column, &self.kind) } else { column }
    }

    fn takes(&self, Values { mask, paths, kind, is_by_value, .. }: Values<'_>) -> bool {
        self.mask == mask
            && self.paths == *paths
            && match (self.is_by_value, is_by_value) {
                (true, true) => as_text(&self.kind) == *kind,
                // The first release stored such numbers as the source's text.
                (false, true) => self.source_type.is_none() && self.kind == *kind,
                (true, false) => false,
                (false, false) => self.kind.widens_to(kind) || kind.widens_to(&self.kind),
            }
    }
}

impl Lineage {
    /// Whether this is a table that took the name of one seen before.
    pub(super) fn is_replaced_by(&self, source: &SourceTable) -> bool {
        !self.known.is_empty() && !self.known.iter().any(|known| known.ids.get(&source.incarnation).is_some())
    }

    /// Has the columns of `next` recognized by the ids that they have in `earlier`, rather than by their names.
    pub fn continue_in(&mut self, earlier: &SourceTable, next: &SourceTable) {
        for known in self.known.iter_mut() {
            if let Some(id) = known.ids.get(&earlier.incarnation).copied() {
                known.ids.insert(&next.incarnation, id);
            }
        }
    }

    /// The position in `known` of each of the source's columns: by id, or by name in a replacement.
    pub(super) fn recognize(&mut self, source: &SourceTable) -> Vec<usize> {
        let columns = &source.schema.columns;
        let by_id = |id| self.known.iter().position(|known| known.ids.get(&source.incarnation) == Some(id));
        let mut found: Vec<_> = columns.iter().map(|column| by_id(&column.id)).collect();
        if self.is_replaced_by(source) {
            for names_back in [1, usize::MAX] {
                for (at, column) in columns.iter().enumerate() {
                    let had_name = |known: &usize| {
                        self.known[*known].names.iter().take(names_back).any(|name| *name == column.name)
                    };
                    let free = (0..self.known.len()).rev().filter(had_name).find(|it| !found.contains(&Some(*it)));
                    found[at] = found[at].or(free);
                }
            }
        }
        let record = |(column, found): (&Column, Option<usize>)| {
            let at = found.unwrap_or_else(|| {
                self.known.push(Known::default());
                self.known.len() - 1
            });
            let known = &mut self.known[at];
            known.ids.insert(&source.incarnation, column.id);
            known.names.retain(|name| *name != column.name);
            known.names.reserve_exact(1);
            known.names.insert(0, column.name.clone());
            at
        };
        let positions: Vec<_> = columns.iter().zip(found).map(record).collect();
        for (inputs, at) in
            columns.iter().zip(&positions).filter_map(|(it, at)| Some((it.generated_from.as_ref()?, at)))
        {
            // The stored rows may be older than its present expression.
            let made_from = self.known[*at].made_from.get_or_insert_default();
            made_from.extend(inputs.iter().filter_map(|id| source.schema.index_of(*id)).map(|input| positions[input]));
            made_from.sort_unstable();
            made_from.dedup();
        }
        positions
    }

    /// The id of a stored column. It is new whenever files written under the old one cannot be read as this one, or
    /// must not be, because the mask is another.
    pub(super) fn store(&mut self, origin: &ColumnOrigin, values: Values<'_>, companions: bool) -> ColumnId {
        let Values { mask, paths, kind, source_type, is_by_value } = values;
        let at = self.forms.iter().position(|form| form.origin == *origin && form.takes(values));
        let at = at.unwrap_or_else(|| {
            self.forms.push(Shared::new(Form {
                origin: origin.clone(),
                mask,
                paths: paths.clone(),
                kind: kind.clone(),
                source_type: None,
                is_by_value: false,
                in_companions: false,
                companion_name: None,
                left_companions: false,
            }));
            self.forms.len() - 1
        });
        let form = &mut *self.forms[at];
        if is_by_value && !form.is_by_value {
            (form.kind, form.is_by_value) = (holding(Digits::default(), kind), true);
        } else if form.kind.widens_to(kind) {
            form.kind = kind.clone();
        }
        form.source_type = Some(source_type.without_labels());
        form.in_companions |= companions;
        self.forms[at].intern(&FORMS);
        ColumnId(FIRST_ID + at as u32)
    }

    /// The ids of all the origin columns that were ever stored.
    pub(super) fn origin_ids(&self) -> Vec<ColumnId> {
        let is_constant = |form: &Form| matches!(form.origin, ColumnOrigin::Constant(..));
        self.all_forms().filter(|(_, form)| is_constant(form)).map(|(id, _)| id).collect()
    }

    /// Whether only the first release has stored columns under it.
    pub fn lacks_source_types(&self) -> bool {
        self.forms.iter().all(|form| form.source_type.is_none())
    }

    /// The forms whose numbers are stored by value, and the type of each.
    pub(super) fn numbers(&self) -> Vec<(ColumnId, ColumnType)> {
        self.all_forms().filter(|(_, form)| form.is_by_value).map(|(id, form)| (id, form.kind.clone())).collect()
    }

    /// Takes the plan's types for its numbers, or others where those have no room for the needs.
    pub fn make_room(&mut self, plan: &TablePlan, needs: &Needs) {
        for (id, form) in (FIRST_ID..).map(ColumnId).zip(self.forms.iter_mut()).filter(|(_, form)| form.is_by_value) {
            let Some(kind) = plan.number_kind(id) else { continue };
            let digits = needs.0.get(&id).filter(|_| !is_text(kind));
            form.kind = digits.map_or_else(|| kind.clone(), |digits| holding(*digits, kind));
        }
    }

    /// For a generation that owes nothing to the one before, as the values that needed text may be gone.
    pub fn try_decimals_again(&mut self) {
        for form in self.forms.iter_mut().filter(|form| form.is_by_value) {
            form.kind = holding(Digits::default(), &form.kind);
        }
    }

    pub(super) fn forms_of(&self, origin: &ColumnOrigin) -> Vec<(ColumnId, Shared<Form>)> {
        let own = (FIRST_ID..).map(ColumnId).zip(self.forms.iter()).filter(|(_, form)| form.origin == *origin);
        let mut forms: Vec<_> = own.map(|(id, form)| (id, form.clone())).collect();
        // A plan keeps them for each column, and most have one.
        forms.shrink_to_fit();
        forms
    }

    pub(super) fn all_forms(&self) -> impl Iterator<Item = (ColumnId, &Form)> {
        (FIRST_ID..).map(ColumnId).zip(self.forms.iter().map(|form| &**form))
    }

    /// All that a source column has been called, in the source and in its past. `None` for a computed one.
    pub(super) fn names_of(&self, origin: &ColumnOrigin) -> Option<Vec<&str>> {
        let ColumnOrigin::Source(at) = origin else { return None };
        let stored = self.forms.iter().filter(|form| form.origin == *origin).flat_map(|form| &form.companion_name);
        Some(self.known[*at].names.iter().chain(stored).map(String::as_str).collect())
    }

    /// Whether the file hid, when it was last compiled, the column that now has this name.
    pub fn hides(&self, column: &str) -> bool {
        self.known.iter().any(|known| known.names.first().is_some_and(|it| it == column) && !known.hidden_as.is_empty())
    }

    /// The unmasked forms of the chosen columns.
    pub(super) fn in_clear(&self, is_chosen: impl Fn(&Form) -> bool) -> Vec<ColumnId> {
        self.all_forms().filter(|(_, form)| form.mask.is_none() && is_chosen(form)).map(|(id, _)| id).collect()
    }

    /// The chosen ones of the columns that the changes and history tables have.
    pub(super) fn last_in_companions(&self, is_chosen: impl Fn(&Form) -> bool) -> Vec<Column> {
        let chosen = self.all_forms().filter(|(_, form)| is_chosen(form));
        chosen.filter_map(|(id, form)| form.companion_column(id)).collect()
    }

    pub(super) fn set_companion_columns(&mut self, columns: &[Column]) {
        self.forms.iter_mut().for_each(|form| form.left_companions |= form.companion_name.take().is_some());
        for column in columns {
            let form = &mut self.forms[(column.id.0 - FIRST_ID) as usize];
            (form.companion_name, form.left_companions) = (Some(column.name.clone()), false);
        }
        self.forms.iter_mut().for_each(|form| form.intern(&FORMS));
    }
}
