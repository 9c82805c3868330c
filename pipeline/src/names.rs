//! Finding the column that the pipeline file means.

use alluvia_model::{Column, Error, Result, edit_hint};
use hashbrown::HashMap;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

/// The names by which the file may call one column.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Names {
    pub own: String,
    /// Best first: its name on the other side of a `rename`, then those it had in the source.
    pub others: Vec<String>,
}

/// The column with this name; else the one that also goes by it; else the only one that has it in other letter case.
pub fn find(columns: &[Names], name: &str) -> Option<usize> {
    let rank = |names: &Names| std::iter::once(&names.own).chain(&names.others).position(|known| known == name);
    let best = columns.iter().enumerate().filter_map(|(at, names)| Some((rank(names)?, at))).min();
    best.map(|(_, at)| at).or_else(|| {
        let lower = name.to_lowercase();
        columns.iter().positions(|names| names.own.to_lowercase() == lower).exactly_one().ok()
    })
}

/// The id of a derived table's own column. It comes from the name, so that it is the same in every generation, and is
/// far above the ids of replicated columns.
pub fn column_id(name: &str, taken: &[Column]) -> u32 {
    let first = (1 << 30) + (xxh3_64(name.as_bytes()) >> 35) as u32;
    (first..).find(|id| taken.iter().all(|column| column.id.0 != *id)).unwrap_or(first)
}

pub fn unknown(columns: &[Names], name: &str) -> Error {
    let hint = edit_hint(name, columns.iter().map(|names| names.own.as_str()));
    Error::config(format!("there is no column `{name}`")).remedy(hint)
}

/// Refuses names, each with its line, that some reader could not tell apart: DuckDB and Spark ignore letter case.
pub fn check_distinct<'a>(names: impl IntoIterator<Item = (&'a str, u64)>, remedy: &str) -> Result<()> {
    let mut seen = HashMap::new();
    for (name, line) in names {
        if name.trim().is_empty() {
            return Err(Error::config("a column's name is empty").remedy(remedy).at(line));
        }
        if let Some((earlier, earlier_line)) = seen.insert(name.to_lowercase(), (name, line)) {
            let what = if earlier == name {
                format!("two columns would be named `{name}`")
            } else {
                format!("columns `{earlier}` and `{name}` differ only in letter case, which most readers ignore")
            };
            return Err(Error::config(what).remedy(remedy).at(line).at(earlier_line));
        }
    }
    Ok(())
}
