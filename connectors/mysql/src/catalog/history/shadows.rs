//! The shadow tables of online schema changes, for as long as the log has all that is in them.
//!
//! A shadow may be altered in any way while it is empty. From its first row on, any statement that touches it or its
//! original ends its candidacy, and so does whatever may change its rows unlogged. Its swap then brings a copy.

use serde::{Deserialize, Serialize};

use super::{History, Known};
use crate::catalog::{ENGINES, StorageState, Table, TableName, new_incarnation};
use crate::sql::{Clause, Origin, Statement};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shadowing {
    pub shadow: TableName,
    pub original: TableName,
    pub has_rows: bool,
}

impl History {
    /// Keeps the definition of a new table that may later be swapped in for a followed one. gh-ost makes it with `LIKE`,
    /// and pt-online-schema-change spells it out under a name such as `_orders_new`.
    pub(super) fn note_created(&mut self, name: &TableName, origin: &Origin) {
        let is_original = |own: &&TableName| match origin {
            Origin::Like(model) => *own == model,
            Origin::Stated(_) => {
                own.database == name.database && name.table.starts_with('_') && name.table.contains(&own.table)
            }
        };
        let followed = self.followed.iter().map(|(_, own)| own);
        let original = followed.filter(is_original).max_by_key(|own| own.table.len()).and_then(|own| self.exact(own));
        let Some(original) = original else { return };
        let mut table = match origin {
            Origin::Like(_) => Table { foreign_keys: Vec::new(), ..original.clone() },
            Origin::Stated(table) if ENGINES.contains(&table.engine.as_str()) => Table::clone(table),
            Origin::Stated(_) => return,
        };
        table.continue_from(original);
        if is_shadow_name(name) {
            let shadowing = Shadowing { shadow: name.clone(), original: original.name.clone(), has_rows: false };
            self.shadows.retain(|earlier| earlier.original != shadowing.original);
            self.shadows.push(shadowing);
        }
        let table = Table { name: name.clone(), incarnation: new_incarnation(), ..table };
        self.insert(Known { table, is_exact: true, storage: StorageState::default() });
    }

    /// Each with the shadow's definition.
    pub fn shadows(&self) -> impl Iterator<Item = (&Shadowing, &Table)> {
        self.shadows.iter().filter_map(|it| Some((it, self.exact(&it.shadow)?)))
    }

    pub fn note_shadow_rows(&mut self, name: &TableName) {
        self.shadows.iter_mut().filter(|it| it.shadow == *name).for_each(|it| it.has_rows = true);
    }

    /// Gives up the shadows to which the log may lack a change, and says whether there were any.
    pub fn give_up_shadows(&mut self, is_changed: impl Fn(&TableName) -> bool) -> bool {
        let all = std::mem::take(&mut self.shadows);
        let is_kept = |it: &&Shadowing| !self.with_ancestors([&it.shadow]).into_iter().any(&is_changed);
        self.shadows = all.iter().filter(is_kept).cloned().collect();
        self.shadows.len() < all.len()
    }

    /// Gives up the shadows that a statement disturbs. Returns the originals for which it swaps their shadows in.
    pub(super) fn review_shadows(&mut self, statement: &Statement) -> Vec<TableName> {
        let is_disturbed = |it: &mut Shadowing| match statement {
            Statement::Alter { table, clauses } if *table == it.shadow && !it.has_rows => {
                clauses.iter().any(|clause| clause.other_table().is_some() || matches!(clause, Clause::Rewrite(_)))
            }
            _ => statement.touches(&it.shadow) || statement.touches(&it.original),
        };
        let disturbed: Vec<_> = self.shadows.extract_if(.., is_disturbed).collect();
        let Statement::Rename(pairs) = statement else { return Vec::new() };
        let is_swapped = |it: &Shadowing| match &pairs[..] {
            [(original, _), (shadow, name)] => [original, shadow, name] == [&it.original, &it.shadow, &it.original],
            _ => false,
        };
        let swapped = disturbed.into_iter().filter(|it| it.has_rows && is_swapped(it) && self.has_watched_parents(it));
        swapped.map(|it| it.original).collect()
    }

    /// Whether every cascade that reached the shadow was noticed, as only those to its original are.
    fn has_watched_parents(&self, Shadowing { shadow, original, .. }: &Shadowing) -> bool {
        let (Some(shadow), Some(original)) = (self.exact(shadow), self.exact(original)) else { return false };
        shadow.foreign_keys.iter().all(|own| {
            let actions = (&own.parent, &own.parent_columns, own.on_delete, own.on_update);
            let mut theirs = original.foreign_keys.iter();
            own.parent != original.name
                && theirs.any(|it| (&it.parent, &it.parent_columns, it.on_delete, it.on_update) == actions)
        })
    }
}

/// Other tables that are made like a followed one, such as its archive, may be written to for years. And the tools' other
/// working tables must not take the shadow's place.
fn is_shadow_name(name: &TableName) -> bool {
    name.table.starts_with('_') && ["_gho", "_new"].iter().any(|role| name.table.ends_with(role))
}
