//! Points in the write-ahead log.

use alluvia_model::{LogPoint, Micros, Result};

use crate::connection::{Connection, malformed};

pub fn format(point: LogPoint) -> String {
    format!("{:X}/{:X}", point.0 >> 32, point.0 as u32)
}

pub fn parse(text: &str) -> Result<LogPoint> {
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    let halves = text.split_once('/').and_then(|(high, low)| half(high).zip(half(low)));
    halves.map(|(high, low)| LogPoint(high << 32 | low)).ok_or_else(|| malformed("a log position"))
}

/// The time by the clock that stamps the log's commits.
pub async fn clock(connection: &mut Connection) -> Result<Micros> {
    let (now,) = connection.evaluate("(extract(epoch FROM clock_timestamp()) * 1000000)::int8").await?;
    Ok(now)
}

/// A point past every commit so far. The stream may need further writes to reach it.
pub async fn insert_point(connection: &mut Connection) -> Result<LogPoint> {
    let (point,): (String,) = connection.evaluate("pg_current_wal_insert_lsn()").await?;
    parse(&point)
}

/// A point past every commit so far, which the stream reaches with no further writes.
///
/// The stream reads only flushed log, and an asynchronous commit is visible before it is flushed. Unless all is
/// flushed, this commits a message that nobody subscribes to, which flushes everything before it.
pub async fn mark(connection: &mut Connection) -> Result<LogPoint> {
    let (inserted, flushed): (String, String) =
        connection.evaluate("pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()").await?;
    if inserted == flushed {
        return parse(&flushed);
    }
    let (marker,): (String,) = connection.evaluate("pg_logical_emit_message(true, 'alluvia', '')").await?;
    parse(&marker)
}

/// Where the flushed log ends, which the stream reaches with no further writes. Only a flush that stopped at the end of
/// a page can have stopped inside a record, and only then may this write.
pub async fn flushed_point(connection: &mut Connection) -> Result<LogPoint> {
    let (flushed, page_bytes): (String, u64) =
        connection.evaluate("pg_current_wal_flush_lsn(), current_setting('wal_block_size')::int").await?;
    let flushed = parse(&flushed)?;
    if flushed.0.is_multiple_of(page_bytes) { mark(connection).await } else { Ok(flushed) }
}
