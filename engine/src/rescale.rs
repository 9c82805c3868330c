//! Widening the numbers of a member that takes no changes, whose rows readers still see beside the other members'.
//!
//! Its record need not know. When it runs again, its plan is made to agree with what its spec says.

use alluvia_iceberg::Writer;
use alluvia_model::{Result, StoredRows, TableRef};
use alluvia_pipeline::Scales;

/// Says whether it had to. A table that cannot be read, or is partial, is left as it is.
pub fn rescale(writer: &mut Writer, table: TableRef, scales: &Scales, memory_bytes: usize) -> Result<bool> {
    if writer.is_partial(table) {
        return Ok(false);
    }
    let (stored, savepoint) = (writer.spec(table)?, writer.savepoint([table]));
    let rewritten = scales.widened(&stored, |column| writer.scan(table, &[column])).and_then(|next| {
        let Some(next) = next else { return Ok(false) };
        writer.rewrite(table, &next, memory_bytes, |rows, _| Scales::convert(rows, &next.schema)).map(|()| true)
    });
    match rewritten {
        Err(error) if error.kind.stops_one_table() => {
            writer.rollback_to(savepoint);
            Ok(false)
        }
        rewritten => rewritten,
    }
}
