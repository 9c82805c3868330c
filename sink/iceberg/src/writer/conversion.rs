//! Changing a table's columns at once, and rewriting its files afterwards, beside its writes.
//!
//! Why it is exact. The new shape has a [`Conversion`], by which every read of an earlier file gives the values that its
//! rewrite will store. Writes go on in that shape. The version is durable with its conversion, as progress, and readers
//! keep the last one that had none. A conversion is dropped only when no file needs it.
//!
//! A file is taken as converted if it has a column's field. So a column never takes a field that earlier files may have,
//! as a member's would by a name that it once had.

use std::sync::Arc;

use alluvia_model::{ColumnId, ColumnType, Result, TableRef, TableSpec};
use arrow::array::ArrayRef;

use super::{Gather, Writer};
use crate::conversion::{Conversion, Fill, convert, converts};
use crate::files::MAX_READ_ROWS;
use crate::shape::Shape;
use crate::version::Version;

/// What one job reads, which is what an interruption loses.
const JOB_BYTES: u64 = 512 << 20;

impl Writer {
    /// As [`Self::evolve`], but it rewrites nothing. `converted` has each column that takes the values of a stored one
    /// in another type, and then that one. Says whether it began or extended a conversion, and changes nothing otherwise.
    ///
    /// If the key is another, the next look-up indexes the files that have not been rewritten by then.
    pub fn evolve_later(
        &mut self,
        table: TableRef,
        spec: TableSpec,
        defaults: &[(ColumnId, ArrayRef)],
        converted: &[(ColumnId, ColumnId)],
    ) -> Result<bool> {
        self.check_whole(table)?;
        let generation = self.sound(table)?;
        let (version, index) = (generation.current.version.clone(), generation.current.index.clone());
        // A merged table's members must all show a new type in one commit.
        let splits_type = spec.layout.is_member() && generation.is_published && !converted.is_empty();
        if splits_type || generation.is_promoted() || spec.layout.origin != version.shape.spec.layout.origin {
            return Ok(false);
        }
        let shape = self.bind_next(&generation.name, spec, &version.shape, defaults)?;
        // A file must be described by its partition.
        if !version.files.values().all(|live| shape.has_sources_of(&live.file.partition.scheme)) {
            return Ok(false);
        }
        let Some(conversion) = conversion_to(&shape, &version, defaults, converted)? else { return Ok(false) };

        let shape = shape.with_conversion(&conversion);
        let index = self.indexes.index(table, &shape, index.as_ref());
        let contents = &mut self.sound_mut(table)?.current;
        contents.index = index;
        for version in contents.loaded.iter_mut().chain([&mut contents.version]) {
            Arc::make_mut(version).shape = shape.clone();
        }
        Ok(true)
    }

    /// Whether it cannot be published before [`Self::end_conversion`].
    pub fn is_converting(&self, table: TableRef) -> bool {
        self.known(table).is_ok_and(|generation| generation.shape().is_converting())
    }

    /// A job that rewrites some more of its files, for [`Self::add_gathered`].
    pub fn next_conversion(&self, table: TableRef, memory_bytes: usize) -> Option<Gather> {
        let generation = self.sound(table).ok()?;
        let version = &generation.current.version;
        let (mut files, mut bytes, mut rows) = (Vec::new(), 0, 0);
        for live in version.by_partition().filter(|live| version.is_unconverted(live)) {
            (bytes, rows) = (bytes + live.file.bytes, rows + live.file.rows);
            if !files.is_empty() && (bytes > JOB_BYTES || rows > MAX_READ_ROWS) {
                break;
            }
            files.push(live);
        }
        (!files.is_empty()).then(|| Gather::new(generation, &files, memory_bytes, usize::MAX))
    }

    /// Whether it can be read, and no file is left to rewrite.
    pub fn is_converted(&self, table: TableRef) -> bool {
        self.sound(table).is_ok_and(|generation| is_converted(&generation.current.version))
    }

    /// Lets it be published, if it [is converted](Self::is_converted).
    pub fn end_conversion(&mut self, table: TableRef) -> Result<()> {
        if self.is_converting(table) {
            let contents = &mut self.sound_mut(table)?.current;
            for version in contents.loaded.iter_mut().chain([&mut contents.version]).filter(|it| is_converted(it)) {
                Arc::make_mut(version).shape = version.shape.with_conversion(&Conversion::default());
            }
        }
        Ok(())
    }
}

fn is_converted(version: &Version) -> bool {
    !version.files.values().any(|live| version.is_unconverted(live))
}

/// What reads a version's files in another shape. `None` if nothing can, or if it would be the one that they have.
fn conversion_to(
    shape: &Shape,
    version: &Version,
    defaults: &[(ColumnId, ArrayRef)],
    converted: &[(ColumnId, ColumnId)],
) -> Result<Option<Conversion>> {
    let (before, key) = (&version.shape, shape.key_columns().unwrap_or_default());
    let (mut conversion, stored) = (before.conversion.clone(), &before.spec.schema);
    for (place, (column, &field)) in shape.spec.schema.columns.iter().zip(&shape.field_ids).enumerate() {
        let source = converted.iter().find(|(id, _)| *id == column.id).map(|(_, earlier)| *earlier);
        let at = stored.index_of(source.unwrap_or(column.id));
        let can_read = at.is_none_or(|at| match source {
            Some(_) if key.contains(&place) && !holds_deleted_rows(version, at, &column.kind) => false,
            Some(_) => converts(&stored.columns[at].kind, &column.kind),
            None => stored.columns[at].kind.widens_to(&column.kind),
        });
        let earlier = at.map(|at| before.field_ids[at]);
        let is_taken =
            earlier != Some(field) && (before.field_ids.contains(&field) || conversion.gone.contains(&field));
        if !can_read || is_taken {
            return Ok(None);
        }
        let default = defaults.iter().find(|(id, value)| *id == column.id && value.is_valid(0));
        match (earlier, default.filter(|_| shape.default_of(place).is_none())) {
            (Some(earlier), _) if earlier != field => {
                conversion.fills.push((field, Fill::Field(earlier)));
                // The shape no longer has the earlier field, which some files lack.
                let stated = at.and_then(|at| before.default_of(at)).map(|value| Fill::default_of(&value));
                conversion.fills.extend(stated.transpose()?.map(|fill| (earlier, fill)));
            }
            (None, Some((_, value))) => conversion.fills.push((field, Fill::default_of(value)?)),
            _ => {}
        }
    }
    if shape.spec.layout.is_member() {
        let left = before.all_columns().into_iter().filter(|at| !shape.field_ids.contains(&before.field_ids[*at]));
        conversion.gone.extend(left.flat_map(|at| before.fields_of(at)));
    }
    let size = |it: &Conversion| it.fills.len() + it.gone.len();
    Ok((size(&conversion) > size(&before.conversion)).then_some(conversion))
}

/// The key index reads a file's deleted rows too, and a decimal is chosen to hold only the others.
fn holds_deleted_rows(version: &Version, column: usize, kind: &ColumnType) -> bool {
    !matches!(kind.innermost(), ColumnType::Decimal { .. })
        || version.extremes(column).is_some_and(|extremes| convert(&extremes, &kind.arrow()).is_ok())
}
