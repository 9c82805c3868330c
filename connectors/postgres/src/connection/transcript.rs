//! What a server answered to some queries, in brief. While it answers the same, what was made of the answers stands.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Connection, Fault, Row};

#[derive(Debug, PartialEq)]
pub struct Transcript {
    /// The server's version and the scale of `money`, which the answers are read by.
    settings: (u32, u8),
    /// Each query, with a digest of its rows.
    answers: Vec<(String, u64)>,
}

/// Of the rows of one answer.
#[derive(Default)]
pub(super) struct Digest(DefaultHasher);

impl Digest {
    pub fn add(&mut self, row: &Row) {
        row.hash(&mut self.0);
    }
}

impl Transcript {
    pub(super) fn note(&mut self, sql: &str, digest: &Digest) {
        self.answers.push((sql.to_owned(), digest.0.finish()));
    }
}

impl Connection {
    /// Notes each query from now until [`Self::take_transcript`].
    pub fn begin_transcript(&mut self) {
        self.transcript = Some(Transcript { settings: (self.version, self.money_scale), answers: Vec::new() });
    }

    pub fn take_transcript(&mut self) -> Option<Transcript> {
        self.transcript.take()
    }

    /// Asks the queries again, which must be one transaction that only reads.
    pub async fn answers_as_in(&mut self, transcript: &Transcript) -> Result<bool, Fault> {
        if transcript.settings != (self.version, self.money_scale) {
            return Ok(false);
        }
        for (sql, known) in &transcript.answers {
            let mut digest = Digest::default();
            self.scan(sql, |row| digest.add(&row)).await?;
            if digest.0.finish() != *known {
                return self.query("ROLLBACK").await.map(|_| false);
            }
        }
        Ok(true)
    }
}
