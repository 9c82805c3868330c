//! Reads the lines of `COPY ... TO STDOUT` in its text format.

use alluvia_connector_kit::LARGE_ROW_BYTES;
use alluvia_model::Result;

use super::{Encoding, RowsBuilder};
use crate::connection::malformed;

pub struct CopyDecoder {
    pub rows: RowsBuilder,
    encoding: Encoding,
    unescaped: Vec<u8>,
}

impl CopyDecoder {
    pub fn new(rows: RowsBuilder, encoding: Encoding) -> Self {
        Self { rows, encoding, unescaped: Vec::new() }
    }

    /// The server sends each line in a message of its own.
    pub fn push_line(&mut self, line: &[u8]) -> Result<()> {
        let damaged = || malformed("a line of a copy");
        let line = line.strip_suffix(b"\n").ok_or_else(damaged)?;
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        let (mut start, mut column) = (0, 0);
        for end in memchr::memchr_iter(b'\t', line).chain([line.len()]) {
            if column == self.rows.width() {
                return Err(damaged());
            }
            let value = match &line[start..end] {
                field if !has_escapes => Some(field),
                b"\\N" => None,
                field => Some(unescape(field, &mut self.unescaped).ok_or_else(damaged)?),
            };
            self.rows.push(column, (value, &self.encoding))?;
            (start, column) = (end + 1, column + 1);
        }
        self.rows.end_row();
        if self.unescaped.capacity() > LARGE_ROW_BYTES {
            self.unescaped = Vec::new();
        }
        if column == self.rows.width() { Ok(()) } else { Err(damaged()) }
    }
}

/// Only the escapes that `COPY TO` writes, which are never octal or hexadecimal.
fn unescape<'a>(field: &'a [u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    // A `bytea` has one escape, at its start, and needs no copy.
    if field.strip_prefix(br"\\").is_some_and(|rest| memchr::memchr(b'\\', rest).is_none()) {
        return Some(&field[1..]);
    }
    out.clear();
    let mut rest = field;
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        out.push(match rest.get(at + 1)? {
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'r' => b'\r',
            b'\\' => b'\\',
            _ => return None,
        });
        rest = &rest[at + 2..];
    }
    if out.is_empty() {
        return Some(field);
    }
    out.extend_from_slice(rest);
    Some(out)
}
