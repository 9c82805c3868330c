//! What a data file's name says of its past. It never changes, so it needs no record and outlives every snapshot.

use std::fmt::{self, Display};

/// Enough for milliseconds until the year 2527.
const TIME_DIGITS: usize = 11;

/// How much care went into a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    /// Ingestion wrote the file.
    Fast,
    /// The optimizer wrote the file, to be fast to read.
    Shaped,
    /// The same, and compressed harder.
    LongTerm,
    /// A load wrote the file with no partition and no order, to be rewritten before it is published.
    Staged,
}

const LETTERS: [(Grade, char); 4] =
    [(Grade::Fast, 'f'), (Grade::Shaped, 's'), (Grade::LongTerm, 'l'), (Grade::Staged, 'u')];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub grade: Grade,
    /// All its rows were in the table at this time, and all its columns.
    pub written_ms: u64,
    /// When ingestion last added or deleted rows in the files that it was made from.
    pub touched_ms: u64,
}

pub fn now_ms() -> u64 {
    (alluvia_model::now() / 1000).cast_unsigned()
}

impl Stamp {
    pub fn fast() -> Self {
        let now = now_ms();
        Self { grade: Grade::Fast, written_ms: now, touched_ms: now }
    }

    /// The stamp that a text begins with, and what follows its dash.
    pub fn split_off(text: &str) -> Option<(Self, &str)> {
        let (stamp, rest) = text.split_once('-')?;
        let (grade, times) = LETTERS.iter().find_map(|(grade, letter)| Some((*grade, stamp.strip_prefix(*letter)?)))?;
        let (written, touched) = times.split_at_checked(TIME_DIGITS)?;
        let time = |digits: &str| u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == TIME_DIGITS);
        Some((Self { grade, written_ms: time(written)?, touched_ms: time(touched)? }, rest))
    }
}

impl Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = LETTERS[self.grade as usize].1;
        write!(f, "{letter}{:0TIME_DIGITS$x}{:0TIME_DIGITS$x}", self.written_ms, self.touched_ms)
    }
}
