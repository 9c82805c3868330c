//! Has the server work out the generated values that its log leaves out.
//!
//! Why they are the values that were stored. A generated column is an immutable function of its row, so the server's own
//! expression gives it again from the text of the logged values, however the row has changed since. But the server takes
//! a user's word that a function is immutable, and lets it be replaced. So a value that calls one is taken from the
//! table, if the row there still has the same inputs, and is computed only otherwise. What neither way gives is unsure.

use std::sync::Arc;

use alluvia_model::{BadValue, Column, Deferred, Error, Generated, Generator, Identity, Operand, Result, Rows};
use alluvia_model::{ColumnType, TableSchema};
use arrow::array::{Array, AsArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::Int32Type;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::catalog::{Code, Fingerprint, Generation, Lookup};
use crate::connection::{Connection, Fault, literal, malformed};
use crate::copy::{spellings, take_line};
use crate::decode::{Codec, CopyDecoder, Scalar, rows_builder};
use crate::visibility::Unseen;

/// The server holds a statement's values several times over.
const STATEMENT_BYTES: usize = 1 << 20;

/// The content of a [`Generator`].
#[derive(Serialize, Deserialize)]
struct Detail {
    name: String,
    codec: Codec,
    input_codecs: Vec<Codec>,
    generation: Generation,
}

pub fn generators(fingerprint: &Fingerprint) -> Vec<Arc<Generator>> {
    let generator = |column: usize| {
        let (name, stamp) = (fingerprint.schema.columns[column].name.clone(), &fingerprint.stamps[column]);
        let generation = stamp.generation.as_deref()?.clone();
        let inputs: Vec<_> =
            generation.inputs.iter().map(|id| fingerprint.schema.index_of(*id)).collect::<Option<_>>()?;
        let input_codecs = inputs.iter().map(|at| fingerprint.stamps[*at].codec).collect();
        let detail = serde_json::to_value(Detail { name, codec: stamp.codec, input_codecs, generation }).ok()?;
        Some(Arc::new(Generator { column, inputs, detail }))
    };
    (0..fingerprint.stamps.len()).filter_map(generator).collect()
}

pub async fn generate(connection: &mut Connection, unseen: &Unseen, values: &[&Deferred]) -> Result<Generated> {
    let first = values.first().ok_or_else(|| Error::bug("no value to generate"))?;
    let detail = Detail::deserialize(&first.generator.detail).map_err(Error::bug)?;
    let mut work = Work { values, answers: Vec::new(), found: vec![None; values.len()], detail: &detail };
    let is_built_in = detail.generation.code == Code::BuiltIn;
    if is_built_in {
        work.compute(connection).await?;
    }
    let has_looked = work.look_up(connection, unseen).await?;
    if !is_built_in {
        work.compute(connection).await?;
    }
    if !has_looked && !work.unsure().is_empty() {
        let what = format!("the source cannot work out the generated column `{}` for a change", detail.name);
        // A copy reads the column, and so mends the table, unless every later change would fail as well.
        return Err(if detail.generation.lookup.is_some() || detail.generation.formula.is_none() {
            Error::recopy(what)
        } else {
            Error::table(what)
                .remedy("see the server's log for why; or give the table a primary key, or `exclude` the column")
        });
    }
    work.finish()
}

struct Work<'a> {
    detail: &'a Detail,
    values: &'a [&'a Deferred],
    /// Each row has the position of a value, whether the answer is sure, and the answer.
    answers: Vec<Rows>,
    found: Vec<Option<Found>>,
}

#[derive(Clone, Copy)]
struct Found {
    answer: usize,
    row: usize,
    is_sure: bool,
}

impl Work<'_> {
    fn unsure(&self) -> Vec<usize> {
        self.found.iter().positions(|found| !found.is_some_and(|found| found.is_sure)).collect()
    }

    async fn compute(&mut self, connection: &mut Connection) -> Result<()> {
        let Some(formula) = &self.detail.generation.formula else { return Ok(()) };
        let select = |rows: &str| {
            format!("SELECT k.n, true, g.v FROM {rows} CROSS JOIN LATERAL ({formula}) g (v) WHERE k.is_complete")
        };
        if !self.unsure().is_empty() {
            connection.query("BEGIN READ ONLY").await?;
            self.ask(connection, select).await?;
        }
        Ok(())
    }

    /// Says whether the table could be read.
    async fn look_up(&mut self, connection: &mut Connection, unseen: &Unseen) -> Result<bool> {
        let lookup = self.detail.generation.lookup.as_ref().filter(|_| !self.unsure().is_empty());
        let Some(Lookup { join, is_same, value }) = lookup else { return Ok(false) };
        unseen.begin(connection).await?;
        let select = |rows: &str| format!("SELECT k.n, k.is_complete AND {is_same}, {value} FROM {rows} JOIN {join}");
        self.ask(connection, select).await
    }

    /// Runs a query over the unsure values, and ends the transaction. Says whether it succeeded. The server's reason is
    /// not passed on, since it may quote a value.
    async fn ask(&mut self, connection: &mut Connection, select: impl Fn(&str) -> String) -> Result<bool> {
        let types = &self.detail.generation.types;
        let names = (0..types.len()).map(|place| format!(", c{place}")).join("");
        // The first row gives the others their types.
        let typed = types.iter().map(|name| format!(", NULL::{name}")).join("");
        let (mut unsure, mut has_failed) = (self.unsure().into_iter().peekable(), false);
        while unsure.peek().is_some() && !has_failed {
            let mut rows = format!("(-1, false{typed})");
            while let Some(at) = unsure.next_if(|_| rows.len() < STATEMENT_BYTES + typed.len()) {
                rows += &self.row(at)?;
            }
            let rows = format!("(VALUES {rows}) k (n, is_complete{names})");
            match self.copy(connection, &select(&rows)).await {
                Ok(answer) => self.note(answer)?,
                Err(fault) if fault.is_of_statement() => has_failed = true,
                Err(fault) => return Err(fault.error),
            }
        }
        connection.query("ROLLBACK").await?;
        Ok(!has_failed)
    }

    fn row(&self, at: usize) -> Result<String> {
        let (mut literals, mut is_complete) = (String::new(), true);
        for (place, operand) in self.values[at].operands.iter().enumerate() {
            let text = match (operand, self.detail.input_codecs.get(place)) {
                (Operand::Null, _) => Some("NULL".to_owned()),
                (Operand::Text(text), _) => Some(literal(text)),
                (Operand::Recovered(value), Some(codec)) if is_exact(*codec) => {
                    spellings(*codec, value, 0)?.first().map(|text| literal(text))
                }
                (Operand::Recovered(_) | Operand::Unchanged, _) => None,
            };
            is_complete &= text.is_some();
            literals.extend([", ", text.as_deref().unwrap_or("NULL")]);
        }
        Ok(format!(", ({at}, {is_complete}{literals})"))
    }

    async fn copy(&self, connection: &mut Connection, select: &str) -> Result<Rows, Fault> {
        let Detail { name, codec, .. } = self.detail;
        let kinds = [ColumnType::Int, ColumnType::Boolean, codec.kind()];
        let columns = (0..).zip(kinds).map(|(id, kind)| Column::new(id, name, kind)).collect();
        let schema = TableSchema { columns, identity: Identity::AppendOnly, unique: Vec::new() };
        let rows = rows_builder(&schema, [Codec::Scalar(Scalar::Int), Codec::Scalar(Scalar::Boolean), *codec]);
        let mut decoder = CopyDecoder::new(rows, connection.encoding.clone());
        connection.start(&format!("COPY ({select}) TO STDOUT")).await?;
        while connection.read(|frame| take_line(frame, &mut decoder)).await? {}
        Ok(decoder.rows.finish()?)
    }

    fn note(&mut self, answer: Rows) -> Result<()> {
        let positions = answer.batch.column(0).as_primitive::<Int32Type>().values().iter();
        for (row, (at, is_sure)) in positions.zip(answer.batch.column(1).as_boolean().values()).enumerate() {
            let found = usize::try_from(*at).ok().and_then(|at| self.found.get_mut(at));
            *found.ok_or_else(|| malformed("a generated value"))? =
                Some(Found { answer: self.answers.len(), row, is_sure });
        }
        self.answers.push(answer);
        Ok(())
    }

    fn finish(self) -> Result<Generated> {
        let null = new_null_array(&self.detail.codec.kind().arrow(), 1);
        let arrays: Vec<&dyn Array> =
            self.answers.iter().map(|answer| answer.batch.column(2)).chain([&null]).map(AsRef::as_ref).collect();
        let picks = self.found.iter().map(|found| found.map_or((self.answers.len(), 0), |it| (it.answer, it.row)));
        let picks = picks.collect_vec();
        let bad_value = |(at, (answer, row)): (usize, &(usize, usize))| {
            let all = &self.answers.get(*answer)?.bad_values;
            Some(BadValue { row: at, ..all[all.binary_search_by_key(row, |bad| bad.row).ok()?].clone() })
        };
        let bad_values = picks.iter().enumerate().filter_map(bad_value).collect();
        Ok(Generated { values: interleave(&arrays, &picks)?, bad_values, unsure: self.unsure() })
    }
}

/// Whether a decoded value tells which value the source has. The last day or instant may stand for infinity.
fn is_exact(codec: Codec) -> bool {
    !matches!(codec.kind().innermost(), ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz)
}
