//! The list of followers. Every way to change one notes it, so a commit need not look at the others.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, Index, IndexMut};

use alluvia_model::{Result, SharedMap, TableRef};

use super::follower::Follower;
use crate::position::part_key;

#[derive(Default)]
pub struct Roster {
    all: Vec<Follower>,
    places: HashMap<TableRef, usize>,
    /// For each place, whether it is in `touched`. Every row asks that.
    is_touched: Vec<bool>,
    /// Those that may have changed, come or gone since the last commit.
    touched: BTreeSet<TableRef>,
    /// As the last commit has them.
    parts: SharedMap<String, String>,
}

impl Deref for Roster {
    type Target = [Follower];

    fn deref(&self) -> &[Follower] {
        &self.all
    }
}

impl Index<usize> for Roster {
    type Output = Follower;

    #[inline]
    fn index(&self, place: usize) -> &Follower {
        &self.all[place]
    }
}

impl IndexMut<usize> for Roster {
    #[inline]
    fn index_mut(&mut self, place: usize) -> &mut Follower {
        if !std::mem::replace(&mut self.is_touched[place], true) {
            self.touched.insert(self.all[place].table);
        }
        &mut self.all[place]
    }
}

impl Roster {
    pub fn place(&self, table: TableRef) -> Option<usize> {
        self.places.get(&table).copied()
    }

    pub fn push(&mut self, follower: Follower) {
        self.places.insert(follower.table, self.all.len());
        self.touched.insert(follower.table);
        self.is_touched.push(true);
        self.all.push(follower);
    }

    /// The last follower takes its place.
    pub fn remove(&mut self, table: TableRef) -> Option<Follower> {
        let place = self.places.remove(&table)?;
        self.touched.insert(table);
        self.is_touched.swap_remove(place);
        let removed = self.all.swap_remove(place);
        self.places.extend(self.all.get(place).map(|moved| (moved.table, place)));
        Some(removed)
    }

    /// The places of all that may hold a row or have anything to settle.
    pub fn touched(&self) -> Vec<usize> {
        self.touched.iter().filter_map(|table| self.place(*table)).collect()
    }

    /// The parts of a commit's position. The followers must be settled.
    pub fn commit(&mut self) -> Result<SharedMap<String, String>> {
        for table in std::mem::take(&mut self.touched) {
            if let Some(place) = self.place(table) {
                self.is_touched[place] = false;
                self.parts.set(part_key(table), self.all[place].followed().to_part()?);
            } else {
                self.parts.remove(&part_key(table));
            }
        }
        Ok(self.parts.clone())
    }
}
