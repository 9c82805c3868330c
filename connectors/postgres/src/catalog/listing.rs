//! All of the source's tables. A daemon lists them again and again, and most of its cost is in reading the answers.

use std::sync::Arc;

use alluvia_model::{Result, SourceTable};
use parking_lot::Mutex;

use super::{Catalog, Publishing};
use crate::connection::{Connection, Transcript};

#[derive(Default)]
pub struct Listing(Mutex<Option<Arc<Listed>>>);

struct Listed {
    tables: Vec<SourceTable>,
    transcript: Transcript,
    /// It is like the one before. A catalog that keeps changing is not worth asking twice each time.
    is_steady: bool,
}

impl Listing {
    pub async fn read(&self, connection: &mut Connection, publishing: &Publishing) -> Result<Vec<SourceTable>> {
        let last = self.0.lock().clone();
        if let Some(last) = last.as_ref().filter(|last| last.is_steady)
            && connection.answers_as_in(&last.transcript).await?
        {
            return Ok(last.tables.clone());
        }
        connection.begin_transcript();
        let catalog = Catalog::read(connection, publishing, None).await;
        let (transcript, tables) = (connection.take_transcript(), catalog?.into_sources());
        *self.0.lock() = transcript.map(|transcript| {
            let is_steady = last.is_none_or(|last| last.transcript == transcript);
            Arc::new(Listed { tables: tables.clone(), transcript, is_steady })
        });
        Ok(tables)
    }
}
