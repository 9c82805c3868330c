//! Which rows refer to which parent keys, by the source's rules for text.
//!
//! A collation that ignores case also ignores accents and more, by its weights. Where those are not known, two texts are
//! surely equal if they differ only in the case of ASCII letters, and surely not if they differ while both are still
//! *plain*. Between those, the table is copied again rather than guessed at.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use alluvia_model::{Collation, Column, Comparison, Error, Key, Link, Result, keys_of};
use arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion_common::ScalarValue;
use hashbrown::HashSet;
use itertools::Itertools;

use crate::compare::plain_start;

/// Each of these is compared with every row.
const MOST_ODD_KEYS: usize = 64;

/// The parent keys of one link that some trigger has.
pub struct ParentKeys {
    pub link: Arc<Link>,
    /// The positions of the link's columns in a narrow row.
    pub columns: Vec<usize>,
    comparisons: Vec<(Comparison, Option<Arc<Collation>>)>,
    pub keys: HashSet<Vec<ScalarValue>>,
    /// For each column that ignores case by unknown weights, its texts among the keys.
    texts: Vec<Texts>,
}

#[derive(Clone, Default)]
struct Texts {
    all: BTreeSet<String>,
    odd: Vec<String>,
}

impl Texts {
    fn may_equal_another(&self, text: &str) -> bool {
        let start = plain_start(text);
        let from_start = || self.all.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        self.odd.iter().any(|key| key != text && start.starts_with(plain_start(key)))
            || (start != text && from_start().take_while(|key| key.starts_with(start)).any(|key| key != text))
    }
}

fn unsure(link: &Link) -> Error {
    Error::recopy(format!(
        "only the source's collation can tell which of its rows refer to a changed row of {}",
        link.parent
    ))
}

impl ParentKeys {
    pub fn new(link: Arc<Link>, columns: Vec<usize>, stored: &[&Column]) -> Result<Self> {
        let rule = |it: &&Column| (it.comparison.clone(), it.collation.as_deref().and_then(Collation::known));
        let comparisons: Vec<_> = stored.iter().map(rule).collect();
        if comparisons.iter().any(|(comparison, _)| matches!(comparison, Comparison::Other(_))) {
            return Err(unsure(&link));
        }
        Ok(Self { link, texts: vec![Texts::default(); columns.len()], columns, comparisons, keys: HashSet::new() })
    }

    fn respell(&self, column: usize, text: &str) -> String {
        match &self.comparisons[column] {
            (_, Some(collation)) => collation.respell(text),
            (Comparison::Collated, _) => text.to_ascii_lowercase(),
            (Comparison::IgnorePadding, _) => text.trim_end_matches(' ').to_owned(),
            _ => text.to_owned(),
        }
    }

    /// One spelling for the values of the link's columns and all that surely equal them.
    pub fn key<'a>(&self, values: impl IntoIterator<Item = &'a ScalarValue>) -> Vec<ScalarValue> {
        let respell = |(column, value): (usize, &ScalarValue)| match value {
            ScalarValue::Utf8(Some(text)) => ScalarValue::Utf8(Some(self.respell(column, text))),
            other => other.clone(),
        };
        values.into_iter().enumerate().map(respell).collect()
    }

    /// Returns whether it is new.
    pub fn add(&mut self, values: &[ScalarValue]) -> Result<bool> {
        let key = self.key(values);
        for ((value, texts), comparison) in key.iter().zip(&mut self.texts).zip(&self.comparisons) {
            if let (ScalarValue::Utf8(Some(text)), (Comparison::Collated, None)) = (value, comparison)
                && texts.all.insert(text.clone())
                && plain_start(text) != text
            {
                texts.odd.push(text.clone());
                if texts.odd.len() > MOST_ODD_KEYS {
                    return Err(unsure(&self.link));
                }
            }
        }
        Ok(self.keys.insert(key))
    }

    /// The key that a narrow row refers to, if it is wanted.
    pub fn find(&self, row: &[ScalarValue]) -> Result<Option<Vec<ScalarValue>>> {
        let key = self.key(self.columns.iter().map(|at| &row[*at]));
        let is_unsure = |(value, texts): (&ScalarValue, &Texts)| matches!(value, ScalarValue::Utf8(Some(text)) if texts.may_equal_another(text));
        if key.iter().zip(&self.texts).any(is_unsure) {
            return Err(unsure(&self.link));
        }
        Ok(self.keys.contains(&key).then_some(key))
    }

    /// The key of each of a batch's narrow rows, as [`hashes`] gives those of the wanted ones.
    pub fn hashes_in(&self, narrow: &[ArrayRef]) -> Result<Vec<Key>> {
        let respell = |(column, at): (usize, &usize)| {
            let Some(texts) = narrow[*at].as_string_opt::<i32>() else { return Ok(narrow[*at].clone()) };
            let texts: StringArray = texts.iter().map(|text| text.map(|text| self.respell(column, text))).collect();
            if texts.iter().flatten().any(|text| self.texts[column].may_equal_another(text)) {
                return Err(unsure(&self.link));
            }
            Ok(Arc::new(texts) as ArrayRef)
        };
        keys_of(&self.columns.iter().enumerate().map(respell).collect::<Result<Vec<_>>>()?)
    }
}

pub fn hashes(keys: &HashSet<Vec<ScalarValue>>) -> Result<HashSet<Key>> {
    let width = keys.iter().next().map_or(0, Vec::len);
    let column = |at: usize| ScalarValue::iter_to_array(keys.iter().map(|key| key[at].clone())).map_err(Error::bug);
    let columns: Vec<_> = (0..width).map(column).try_collect()?;
    Ok(keys_of(&columns)?.into_iter().collect())
}
