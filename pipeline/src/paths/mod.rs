//! `mask` and `exclude` for a path inside a value: through a struct's fields, a list's elements, and JSON text.
//!
//! Why nothing hidden gets through. A path is followed into every element of every array on its way and into every
//! member that has its key, however often and in whatever spelling. Text that it must go into is either parsed whole as
//! JSON or not kept, so no part is passed on unread.

mod json;
mod nested;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use alluvia_model::{ColumnType, Result};
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub use nested::conform;
pub use syntax::splits;

use crate::config::Mask;
use crate::mask::Hasher;

/// What is hidden inside one column's values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Paths {
    /// There is one rule for each path, in the order of the paths.
    rules: Vec<Rule>,
    /// For a computed column, the rules under which it read others, each with what identifies that column.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    of_inputs: BTreeMap<String, Paths>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rule {
    /// `None` stands for every key.
    keys: Vec<Option<String>>,
    /// An array at its end is masked element by element.
    is_for_each: bool,
    /// `None` leaves the value out.
    mask: Option<Mask>,
}

/// What is left of a rule at some depth.
#[derive(Clone, Copy)]
struct Rest<'a> {
    keys: &'a [Option<String>],
    is_for_each: bool,
    mask: Option<Mask>,
}

impl Paths {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.of_inputs.is_empty()
    }

    /// Whether it changes the values that it is given.
    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn has_hash(&self) -> bool {
        self.rules.iter().any(|rule| rule.mask == Some(Mask::Hash))
    }

    /// Of two rules for one path, the one that hides more stays.
    pub fn add(&mut self, rule: Rule) {
        match self.rules.binary_search_by(|other| other.path().cmp(&rule.path())) {
            Ok(at) if secrecy(rule.mask) > secrecy(self.rules[at].mask) => self.rules[at] = rule,
            Ok(_) => {}
            Err(at) => self.rules.insert(at, rule),
        }
    }

    /// The rules that values still need which were stored under `earlier`.
    #[must_use]
    pub fn beyond(&self, earlier: &Self) -> Self {
        let is_met = |rule: &Rule| {
            earlier.rules.iter().any(|it| it.path() == rule.path() && secrecy(it.mask) >= secrecy(rule.mask))
        };
        let of_input = |(input, paths): (&String, &Self)| {
            let due = earlier.of_inputs.get(input).map_or_else(|| paths.clone(), |earlier| paths.beyond(earlier));
            (!due.is_empty()).then(|| (input.clone(), due))
        };
        let rules = self.rules.iter().filter(|rule| !is_met(rule)).cloned().collect();
        Self { rules, of_inputs: self.of_inputs.iter().filter_map(of_input).collect() }
    }

    pub fn add_input(&mut self, input: String, paths: Self) {
        self.of_inputs.insert(input, paths);
    }

    /// Whether it has rules that only computing the values again can apply.
    pub fn has_inputs(&self) -> bool {
        !self.of_inputs.is_empty()
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.rules.iter().all(|rule| self.rules.contains(rule)) && self.of_inputs == other.of_inputs
    }

    /// Whether it masks whole elements of a list.
    pub fn masks_elements(&self) -> bool {
        self.rules.iter().any(|rule| rule.keys.is_empty())
    }

    /// The type that values have once they are hidden.
    pub fn kind(&self, given: &ColumnType) -> ColumnType {
        nested::hidden_kind(given, &self.rests())
    }

    /// A text that should be JSON and is not becomes NULL.
    pub fn hide(&self, values: &ArrayRef, kind: &ColumnType, hasher: Option<&Hasher>) -> Result<ArrayRef> {
        nested::hide(values, kind, &self.rests(), hasher)
    }

    fn rests(&self) -> Vec<Rest<'_>> {
        self.rules
            .iter()
            .map(|rule| Rest { keys: &rule.keys, is_for_each: rule.is_for_each, mask: rule.mask })
            .collect()
    }
}

impl Rule {
    /// Refuses a path that cannot be in a value of this type. With `may_be_absent`, says instead whether it can.
    pub fn check(&self, kind: &ColumnType, may_be_absent: bool) -> Result<bool> {
        nested::check(kind, &self.keys, self.mask, may_be_absent)
    }

    fn path(&self) -> (&[Option<String>], bool) {
        (&self.keys, self.is_for_each)
    }
}

fn secrecy(mask: Option<Mask>) -> u8 {
    match mask {
        Some(Mask::Hash) => 0,
        Some(Mask::Redact) => 1,
        None => 2,
    }
}

/// What becomes of a value as a whole, if a rule ends at it. The inner `None` leaves it out.
fn verdict(rests: &[Rest<'_>], is_array: bool) -> Option<Option<Mask>> {
    let ending = rests.iter().filter(|rest| rest.keys.is_empty() && !(rest.is_for_each && is_array));
    ending.map(|rest| rest.mask).max_by_key(|mask| secrecy(*mask))
}

/// The rules for a member or a field.
fn within<'a>(rests: &[Rest<'a>], is_named: impl Fn(&str) -> bool) -> Vec<Rest<'a>> {
    let step = |rest: &Rest<'a>| {
        let (key, keys) = rest.keys.split_first()?;
        key.as_deref().is_none_or(&is_named).then_some(Rest { keys, ..*rest })
    };
    rests.iter().filter_map(step).collect()
}
