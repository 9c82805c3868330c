//! Selecting a table's rows.

use alluvia_connector_kit::{LARGE_ROW_BYTES, LargeRows};
use alluvia_model::{Error, Result, Rows, SourceTable};
use arrow::array::RecordBatch;
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;

use super::keys;
use crate::catalog::{self, ColumnDef, Found, Table, TableName};
use crate::connection::{Connection, quote};
use crate::decode::rows_builder;
use crate::errors::{code, code_of, explain, is_denied, message};
use crate::server::Server;

const BATCH_BYTES: usize = 2 << 20;

pub enum Failure {
    /// Another connection wanted a lock on the table or had one, or nobody wants the rows any more.
    GaveWay,
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<mysql_async::Error> for Failure {
    fn from(error: mysql_async::Error) -> Self {
        Self::Error(match code_of(&error) {
            Some(code::LOCK_TIMEOUT) => return Self::GaveWay,
            Some(code::TABLE_CHANGED | code::NO_SUCH_TABLE | code::NO_SUCH_COLUMN | code::NO_SUCH_DATABASE) => {
                changed()
            }
            Some(code) if code::BROKEN_TABLE.contains(&code) => {
                Error::table(message(&error)).remedy("repair the table, then reload it")
            }
            _ if is_denied(&error) => Error::table(message(&error)).remedy("GRANT SELECT on the table, then reload it"),
            _ => explain(error),
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::GaveWay => Self::transient("another connection keeps a table locked"),
            Failure::Error(error) => error,
        }
    }
}

fn changed() -> Error {
    Error::recopy("the table is no longer as it was described")
}

/// A table whose present definition gives the rows that the engine expects.
pub struct Selection {
    pub table: Table,
}

impl Selection {
    pub async fn of(
        server: &Server,
        connection: &mut Connection,
        name: &TableName,
        wanted: &SourceTable,
    ) -> Result<Self> {
        let table = match catalog::read(server, connection, name).await? {
            Found::Table(table) => table,
            Found::Missing | Found::Unfit(_) => return Err(changed()),
        };
        let present = table.columns.iter().map(|column| (&column.name, column.kind.stored()));
        let is_same = present.eq(wanted.schema.columns.iter().map(|column| (&column.name, column.kind.clone())));
        if is_same { Ok(Self { table }) } else { Err(changed()) }
    }

    pub fn column(&self, name: &str) -> Result<&ColumnDef> {
        self.table.position_of(name).map(|at| &self.table.columns[at]).ok_or_else(changed)
    }

    /// Gives `send` the rows that meet the condition.
    pub async fn read<F: Future<Output = Result<(), Failure>>>(
        &self,
        server: &Server,
        connection: &mut Connection,
        condition: &str,
        turns: Option<&LargeRows>,
        send: impl Fn(Rows) -> F,
    ) -> Result<(), Failure> {
        // By name, since `*` leaves out invisible columns.
        let select = |column: &ColumnDef| {
            let name = quote(&column.name);
            if column.kind.has_empty_label() { format!("CAST({name} AS UNSIGNED)") } else { name }
        };
        let columns: Vec<_> = self.table.columns.iter().map(select).collect();
        let sql = format!("SELECT {} FROM {} WHERE {condition}", columns.join(", "), self.table.name.quoted());
        let mut builder = rows_builder(server, &self.table.columns).await?;
        let statement = connection.0.prep(sql).await?;
        let mut result = connection.0.exec_iter(&statement, ()).await?;
        // A row's size shows only once it has arrived, so each is expected to be like the latest. The first may be any.
        let mut expected = None;
        loop {
            let _turn = match turns {
                Some(turns) => turns.turn(expected.unwrap_or(usize::MAX)).await,
                None => None,
            };
            let Some(row) = result.next().await? else { break };
            let before = builder.bytes();
            for column in 0..columns.len() {
                builder.push(column, row.as_ref(column).ok_or_else(changed)?)?;
            }
            builder.end_row();
            drop(row);
            let bytes = builder.bytes() - before;
            expected = Some(bytes.max(expected.map_or(0, |earlier| earlier - earlier / 64)));
            if turns.is_some() && bytes > LARGE_ROW_BYTES {
                for _ in 0..=LargeRows::EMPTY_BATCHES {
                    send(builder.finish()?).await?;
                }
            } else if builder.bytes() >= BATCH_BYTES {
                send(builder.finish()?).await?;
            }
        }
        connection.0.close(statement).await?;
        if builder.bytes() == 0 { Ok(()) } else { send(builder.finish()?).await }
    }
}

/// The rows with these keys, seeing every transaction that is in the binlog. A plain read could miss one that is
/// logged but not yet visible; a locking read waits for it.
pub async fn read_present(
    server: &Server,
    connection: &mut Connection,
    name: &TableName,
    table: &SourceTable,
    keys: &RecordBatch,
) -> Result<Vec<Rows>> {
    let selection = Selection::of(server, connection, name, table).await?;
    connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
    let all = Mutex::new(Vec::new());
    let keep = |rows| {
        all.lock().push(rows);
        std::future::ready(Ok(()))
    };
    keys::read(&selection, server, connection, keys, " LOCK IN SHARE MODE", keep).await?;
    Ok(all.into_inner())
}
