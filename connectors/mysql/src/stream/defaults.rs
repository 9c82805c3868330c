//! What the rows that a table already has hold in its new columns.

use alluvia_model::{ColumnId, Result};
use arrow::array::ArrayRef;

use crate::catalog::{Fallback, Table};
use crate::decode::{ColumnDefault, rows_builder};
use crate::server::Server;

pub async fn defaults(server: &Server, table: &Table, added: &[ColumnId]) -> Result<Vec<(ColumnId, ArrayRef)>> {
    let mut defaults = Vec::new();
    // A shadow's new column may have an unknown one. Its rows then differ from the stored ones, unless it is NULL.
    let is_given = |default: &Fallback| !matches!(default, Fallback::Null | Fallback::Unknown);
    for column in table.columns.iter().filter(|column| added.contains(&column.id) && is_given(&column.default)) {
        let mut row = rows_builder(server, std::slice::from_ref(column)).await?;
        row.push(0, ColumnDefault)?;
        defaults.push((column.id, row.finish()?.batch.column(0).clone()));
    }
    Ok(defaults)
}
