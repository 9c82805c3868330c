//! Runs COPY for a part of a table, having made sure that the table is still the one in the snapshot.
//!
//! A query sees rows as of its snapshot, but finds the table, its columns and its file as they are now. After a
//! rewriting `ALTER TABLE`, the snapshot sees none of the new file's rows, and the table reads as empty. So the table
//! is locked first, and then compared with the snapshot's catalog through functions that see the present one.

use alluvia_connector_kit::{LARGE_ROW_BYTES, LargeRows};
use alluvia_model::{Error, ErrorKind, Result, Rows, SourceTable};
use arrow::array::RecordBatch;
use tokio::sync::mpsc;

use super::{Range, keys};
use crate::catalog::{Catalog, Publishing, Table};
use crate::connection::{Connection, Fault, Frame, array, identifier, literal, oversized_row};
use crate::connection::{
    INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, UNDEFINED_COLUMN, UNDEFINED_SCHEMA, UNDEFINED_TABLE,
};
use crate::decode::CopyDecoder;

const BATCH_BYTES: usize = 1 << 20;
const KEYS_PER_QUERY: usize = 10_000;

pub enum Scope<'a> {
    Range(Range, &'a LargeRows),
    Keys(&'a RecordBatch),
}

/// The table as the connection's open transaction sees it.
pub async fn describe(connection: &mut Connection, publishing: &Publishing, table: &SourceTable) -> Result<Table> {
    let mut catalog = Catalog::read_within(connection, publishing, Some(&[&table.name])).await?;
    let found = catalog.tables.remove(&table.name).ok_or_else(changed)?;
    expect_unchanged(&found, table).map(|()| *found)
}

pub fn expect_unchanged(found: &Table, table: &SourceTable) -> Result<()> {
    let is_same = found.source.incarnation == table.incarnation
        && found.source.schema.typed_as(&table.schema).columns == table.schema.columns;
    if is_same { Ok(()) } else { Err(changed()) }
}

/// Sends the rows and ends the connection's transaction, under whose snapshot `table` was read.
pub async fn read(
    connection: &mut Connection,
    table: &Table,
    scope: Scope<'_>,
    out: &mpsc::Sender<Rows>,
) -> Result<()> {
    let mut decoder = CopyDecoder::new(table.fingerprint.rows_builder(), connection.encoding.clone());
    let columns: Vec<_> =
        table.fingerprint.schema.columns.iter().map(|column| format!("t.{}", identifier(&column.name))).collect();
    // The stream may be waiting for the rows of some keys, so those take no turns.
    let turns = if let Scope::Range(_, turns) = scope { Some(turns) } else { None };
    let mut copy = async |connection: &mut Connection, from: &str, condition: String| {
        let sql = format!("COPY (SELECT {} FROM {from} t WHERE {condition}) TO STDOUT", columns.join(", "));
        copy_out(connection, &sql, &mut decoder, turns, out).await.map_err(of_table)
    };
    match scope {
        Scope::Range(Range { relation, files, from, to }, _) => {
            let name = lock(connection, table, relation, &files).await?;
            let end = to.map(|to| format!(" AND t.ctid < '({to},0)'")).unwrap_or_default();
            copy(connection, &name, format!("t.ctid >= '({from},0)'{end}")).await?;
        }
        Scope::Keys(keys) => {
            let files: Vec<_> = table.fingerprint.leaves().map(|leaf| (leaf.oid, leaf.file)).collect();
            let name = lock(connection, table, table.root.oid, &files).await?;
            for start in (0..keys.num_rows()).step_by(KEYS_PER_QUERY) {
                let keys = keys.slice(start, KEYS_PER_QUERY.min(keys.num_rows() - start));
                copy(connection, &name, keys::condition(table, &keys)?).await?;
            }
        }
    }
    connection.query("COMMIT").await?;
    send(&mut decoder, out).await
}

/// Gives the relation's name for a FROM clause.
async fn lock(connection: &mut Connection, table: &Table, oid: u32, files: &[(u32, u32)]) -> Result<String> {
    let relation = table.relation(oid).ok_or_else(changed)?;
    if !files.iter().all(|(leaf, file)| table.fingerprint.part(*leaf).is_some_and(|part| part.file == *file)) {
        return Err(changed());
    }
    // Without ONLY, a table would bring the rows of those that inherit from it.
    let from = format!("{}{}", if relation.is_leaf() { "ONLY " } else { "" }, relation.sql_name);
    let columns = &table.fingerprint.schema.columns;
    let sql = format!(
        "LOCK TABLE {from} IN ACCESS SHARE MODE;
        SELECT to_regclass({name}) = {oid}
            AND ARRAY(SELECT pg_relation_filenode(leaf) FROM unnest({leaves}) leaf) = {files}
            AND ARRAY(SELECT (pg_identify_object_as_address('pg_class'::regclass, {root}, attnum)).object_names[3]
                FROM unnest({attnums}) attnum) = {names}",
        name = literal(&relation.sql_name),
        leaves = array(files.iter().map(|(leaf, _)| leaf), "oid"),
        files = array(files.iter().map(|(_, file)| file), "oid"),
        root = table.root.oid,
        attnums = array(columns.iter().map(|column| column.id.0), "int4"),
        names = array(columns.iter().map(|column| &column.name), "text"),
    );
    let is_unchanged = connection.query_patiently(&sql).await.map_err(of_table)?.concat() == ["t"];
    if is_unchanged { Ok(from) } else { Err(changed()) }
}

async fn copy_out(
    connection: &mut Connection,
    sql: &str,
    decoder: &mut CopyDecoder,
    turns: Option<&LargeRows>,
    out: &mpsc::Sender<Rows>,
) -> Result<(), Fault> {
    connection.start(sql).await?;
    let most = if turns.is_some() { LARGE_ROW_BYTES } else { usize::MAX };
    while connection.read_up_to(most, |frame| take_line(frame, decoder)).await? {
        send(decoder, out).await?;
        let awaited = connection.frames.awaited_bytes();
        let Some(turns) = turns.filter(|_| awaited > most) else { continue };
        let _turn = turns.turn(awaited).await;
        if !connection.read(|frame| take_line(frame, decoder).map(|_| false)).await? {
            break;
        }
        for _ in 0..=LargeRows::EMPTY_BATCHES {
            send_even_none(decoder, out).await?;
        }
    }
    Ok(())
}

/// Says whether the batch has room for more.
pub fn take_line(frame: Frame<'_>, decoder: &mut CopyDecoder) -> Result<bool> {
    if frame.is_oversized() {
        return Err(Error::caused(ErrorKind::Table, oversized_row()));
    }
    if frame.tag == b'd' {
        decoder.push_line(frame.body)?;
    }
    Ok(decoder.rows.bytes() < BATCH_BYTES)
}

async fn send(decoder: &mut CopyDecoder, out: &mpsc::Sender<Rows>) -> Result<()> {
    if decoder.rows.rows() == 0 { Ok(()) } else { send_even_none(decoder, out).await }
}

async fn send_even_none(decoder: &mut CopyDecoder, out: &mpsc::Sender<Rows>) -> Result<()> {
    out.send(decoder.rows.finish()?).await.map_err(|_| Error::transient("the copy's rows are no longer wanted"))
}

fn changed() -> Error {
    Error::recopy("it was altered or rewritten while it was being read")
}

/// Sorts out the errors that concern this table alone.
fn of_table(Fault { code, error }: Fault) -> Error {
    match code.as_str() {
        UNDEFINED_TABLE | UNDEFINED_COLUMN | UNDEFINED_SCHEMA => changed(),
        LOCK_NOT_AVAILABLE => Error::recopy("another connection has kept it locked"),
        INSUFFICIENT_PRIVILEGE => Error { kind: ErrorKind::Table, ..error },
        // These are errors in the data, and their messages may quote it.
        _ if ["22", "54", "XX"].iter().any(|class| code.starts_with(class)) => {
            Error::table(format!("Postgres cannot send one of its rows (SQLSTATE {code})"))
                .remedy("find the row in the server's log, mend it, and reload the table")
        }
        _ => error,
    }
}
