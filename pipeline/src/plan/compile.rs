//! The second half of compiling: the stored table, its key, its layout and its companions.

use std::sync::Arc;

use alluvia_model::{
    Column, ColumnId, ColumnType, Comparison, Error, Identity, Layout, Located, PartitionBy, Result, SourceTable,
    SourceType, TableSchema, TableSpec,
};
use itertools::Itertools;

use super::companions::Companion;
use super::generated::mark_operands;
use super::geometry::{self, mark_geometries, with_srids};
use super::interner::Interner;
use super::lineage::{ColumnOrigin, Form, Lineage, Values};
use super::settings::{Given, TableSettings};
use super::slots::Slots;
use super::{DELETED_AT, DELETED_AT_ID, INGESTED_AT, Output, Recipe, Slot, TablePlan};
use crate::config::{Mask, Text};
use crate::mask::Hasher;
use crate::names::{self, Names, check_distinct};
use crate::numeric::{held_as, is_text};
use crate::paths::Paths;
use crate::sap::{Decoder, Part, table_name};

pub(super) const ON_COLLISION: &str = "give one of them another name under `rename`, or `exclude` it";

static SCHEMAS: Interner<TableSchema> = Interner::new();
static SLOTS: Interner<Vec<Slot>> = Interner::new();
static OUTPUTS: Interner<Vec<Output>> = Interner::new();
static NAMES: Interner<Vec<Names>> = Interner::new();

pub fn compile(settings: &TableSettings<'_>, source: &SourceTable, lineage: &mut Lineage) -> Result<TablePlan> {
    let key_names = settings.one(|config| &config.key).map_or(&[][..], |key| key.value);
    let decoder = lineage.decoding.as_ref().map(|it| Decoder::new(it, &source.schema, key_names)).transpose()?;
    let decoded = decoder.as_ref().map(|decoder| SourceTable { schema: Arc::new(decoder.schema()), ..source.clone() });
    let (sent, source) = (source, &with_srids(decoded.as_ref().unwrap_or(source)));
    let geometries = geometry::pairs(&source.schema, sent.schema.columns.len());
    let mut slots = Slots::compile(settings, source, decoder.as_ref(), &geometries, lineage)?;
    let source_key = matches!(source.schema.identity, Identity::Key(_)).then(|| source.schema.identity_indices());
    let dictionary_key = decoder.as_ref().filter(|_| source_key.is_none()).and_then(|decoder| decoder.key.clone());
    let named_key = named_key(settings, source, &slots)?.or(dictionary_key);
    let key = named_key.clone().or(source_key);
    key.iter().flatten().try_for_each(|slot| keep_key(&mut slots, *slot))?;
    let append_only = settings.append_only() || source.schema.identity == Identity::AppendOnly;

    let needs_key = |setting: Option<Given<u64>>, what: &str, possible: bool| match setting {
        Some(Given { value: line, shared: false }) if !possible => {
            let error = Error::config(format!("{what} needs a key, and the table has none"));
            Err(error.remedy("name the columns that identify a row under `key`").at(line))
        }
        setting => Ok(setting.filter(|_| possible).map(|setting| setting.value)),
    };
    let soft_delete = needs_key(settings.switch(|config| &config.soft_delete), "`soft_delete`", key.is_some())?;
    let history = needs_key(settings.switch(|config| &config.history), "`history`", key.is_some())?;
    let changes = settings.switch(|config| &config.changes).map(|setting| setting.value);
    // A row that is found by all its values cannot have one that the source does not know.
    let ingested_at = needs_key(settings.ingested_at(), "`_ingested_at`", key.is_some() || append_only)?;

    let is_dictionary = decoder.is_some() && Part::named(&table_name(&source.name)).is_some();
    let (mut outputs, mut columns, mut names, mut lines) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let origin = source.schema.columns.len()..source.schema.columns.len() + settings.origin.len();
    for at in origin.clone().chain(0..origin.start).chain(origin.end..slots.slots.len()) {
        let (slot, choice) = (&mut slots.slots[at], &slots.choices[at]);
        if choice.excluded.is_some() {
            continue;
        }
        slot.used = true;
        let mask = choice.mask.map(|(mask, _)| mask);
        let (paths, (kind, source_type)) = match mask {
            None => (slot.paths.clone(), slot.veiled()),
            Some(Mask::Hash) => (Paths::default(), (ColumnType::Text, SourceType::Plain)),
            Some(Mask::Redact) => (Paths::default(), (slot.kind.clone(), SourceType::Plain)),
        };
        let comparison = match &slot.comparison {
            Comparison::Other(_) => slot.comparison.clone(),
            _ if mask.is_some() => Comparison::Exact,
            own => own.clone(),
        };
        let is_number = source_type == SourceType::Numeric && is_text(&kind);
        let is_by_value = is_number && !slot.takes_source_text && !is_dictionary;
        let source_type = if is_number && !is_by_value { SourceType::Plain } else { source_type };
        let values = Values { mask, paths: &paths, kind: &kind, source_type: &source_type, is_by_value };
        let id = lineage.store(&slot.origin, values, changes.or(history).is_some());
        let name = choice.rename.as_ref().map_or(&slot.name, |name| &name.value).clone();
        let (name, doc) = match decoder.as_ref().and_then(|decoder| decoder.fields.get(at)) {
            Some(field) => field.stored_as(name),
            None => (name, None),
        };
        settings.check_origin_is_free(&name, &slot.recipe)?;
        let others = std::iter::once(&slot.name).chain(&slots.names[at].others).cloned().collect();
        lines.push(choice.rename.as_ref().map_or(choice.line, |name| name.line));
        names.push(Names { own: name.clone(), others });
        let collated = source.schema.columns.get(at).filter(|_| comparison == Comparison::Collated);
        let collation = collated.and_then(|column| column.collation.clone());
        columns.push(Column { id, name, kind, comparison, collation, source_type, generated_from: None, doc });
        outputs.push(Output { slot: at, mask, paths, forms: lineage.forms_of(&slot.origin) });
    }
    if columns.len() == origin.len() {
        let line = slots.choices.iter().find_map(|choice| choice.excluded).map_or(0, |setting| setting.value);
        return Err(Error::config("no column is left to store").remedy("keep one, or leave the table out").at(line));
    }

    mark_geometries(&mut slots.slots, &geometries);
    mark_operands(&mut slots.slots, sent);

    let numbers = lineage.numbers();
    let shaped_columns = columns.clone();
    for column in &mut columns {
        if let Some((_, kind)) = numbers.iter().find(|(id, _)| *id == column.id) {
            *column = held_as(column, kind);
        }
    }

    // Only with the origin is a set unique among the other members' rows too.
    let ids_of = |set: &[usize]| -> Option<Vec<ColumnId>> {
        let set = origin.clone().chain(set.iter().copied());
        set.map(|slot| Some(columns[outputs.iter().position(|output| output.slot == slot)?].id)).collect()
    };
    let key_ids = key.as_deref().and_then(ids_of);
    let stays_unique = |at: &usize| {
        let slot = &slots.slots[*at];
        let is_lossless = |from: &ColumnType| from.widens_to(&slot.kind) || slot.kind == ColumnType::Text;
        let lossy = matches!(&slot.recipe, Recipe::Cast { from } if !is_lossless(from));
        let redacted = matches!(slots.choices[*at].mask, Some((Mask::Redact, _))) || !slot.paths.is_empty();
        key.iter().flatten().contains(at) || !(lossy || redacted)
    };
    let sets = source.schema.unique.iter().filter_map(|set| set.iter().map(|id| source.schema.index_of(*id)).collect());
    let sets = sets.filter(|set: &Vec<usize>| set.iter().all(stays_unique)).filter_map(|set| ids_of(&set));
    let named = key_ids.clone().filter(|_| named_key.is_some());
    let unique = named.into_iter().chain(sets).chain(key_ids.clone()).unique().collect();
    let identity = key_ids.map_or(if append_only { Identity::AppendOnly } else { Identity::WholeRow }, Identity::Key);

    let is_hidden = |Form { origin, paths, .. }: &Form| {
        let shows = |hidden: &Paths| !hidden.beyond(paths).is_empty();
        match slots.slots.iter().zip(&slots.choices).find(|(slot, _)| slot.origin == *origin) {
            Some((slot, choice)) => choice.excluded.is_some() || choice.mask.is_some() || shows(&slot.paths),
            None if lineage.hidden_input(origin).is_some() => true,
            None => lineage.names_of(origin).is_none_or(|it| settings.hides(&it) || shows(&settings.paths_in(&it))),
        }
    };
    let revealing = lineage.in_clear(is_hidden);
    let is_gone = |origin: &ColumnOrigin| slots.slots.iter().all(|slot| slot.origin != *origin);
    let gone = lineage.last_in_companions(|form| is_gone(&form.origin) && (form.mask.is_some() || !is_hidden(form)));
    let companion = Companion::new(&columns, &outputs, &lines, gone);
    if changes.or(history).is_some() {
        lineage.set_companion_columns(&companion.columns);
    }
    let in_merged =
        |spec: TableSpec| TableSpec { layout: Layout { origin: settings.origin.to_vec(), ..spec.layout }, ..spec };
    let changes = changes.map(|line| companion.changes(line).map(in_merged)).transpose()?;
    let history = history.map(|line| companion.history(line, &identity).map(in_merged)).transpose()?;
    let mut add = |id, name: &str, line| {
        columns.push(Column::new(id, name, ColumnType::TimestampTz));
        names.push(Names { own: name.to_owned(), others: Vec::new() });
        lines.push(line);
        columns.len() - 1
    };
    let ingested_at = ingested_at.map(|line| add(1, INGESTED_AT, line));
    let deleted_at = soft_delete.map(|line| add(DELETED_AT_ID.0, DELETED_AT, line));
    check_distinct(columns.iter().map(|column| column.name.as_str()).zip(lines), ON_COLLISION)?;

    // A plan lasts as long as its table.
    columns.shrink_to_fit();
    outputs.shrink_to_fit();
    names.shrink_to_fit();
    slots.slots.shrink_to_fit();
    let schema = SCHEMAS.intern(TableSchema { columns, identity, unique });
    let columns = [&shaped_columns, &schema.columns[outputs.len()..]].concat();
    let shaped = match columns == schema.columns {
        true => schema.clone(),
        false => SCHEMAS.intern(TableSchema { columns, ..TableSchema::clone(&schema) }),
    };
    let renamed = settings.entries(|config| &config.rename).map(|it| it.value);
    let renamed = renamed.filter(|(from, _)| slots.dropped.contains(from)).map(|(_, to)| to.value.clone());
    let dropped = renamed.chain(slots.dropped.iter().cloned()).collect_vec();
    // What the file may ask of a layout does not depend on the scale that a column happens to have.
    let layout = expiring(layout(settings, &shaped, &names, &dropped)?, settings, &schema, is_dictionary)?;
    Ok(TablePlan {
        sent: sent.schema.clone(),
        source: source.schema.clone(),
        geometries,
        origin: settings.origin.clone(),
        origin_ids: lineage.origin_ids(),
        hasher: hasher(settings, &slots)?,
        on_bad_value: settings.on_bad_value(),
        hides_values: settings.hides_values(),
        named_key: named_key.is_some(),
        is_append_only: append_only,
        repeats_inserts: settings.repeats_inserts || append_only,
        horizon: lineage.expired.as_ref().and_then(|expired| expired.horizon(&layout, &schema)),
        rows: in_merged(TableSpec { layout, schema }),
        slots: SLOTS.intern(slots.slots),
        filter: slots.filter,
        warnings: slots.warnings,
        outputs: OUTPUTS.intern(outputs),
        ingested_at,
        deleted_at,
        names: NAMES.intern(names),
        dropped,
        revealing,
        numbers,
        shaped,
        changes,
        history,
        decoder,
    })
}

/// The slots of `key` besides the origin's, unless the source has a key of its own.
fn named_key(settings: &TableSettings<'_>, source: &SourceTable, slots: &Slots<'_>) -> Result<Option<Vec<usize>>> {
    let Some(Given { value: names, shared }) = settings.one(|config| &config.key) else { return Ok(None) };
    let Some(first) = names.first() else {
        return Err(Error::config("`key` is empty").remedy("name the columns that identify a row, or remove it"));
    };
    let mut key = Vec::new();
    for name in names {
        match names::find(&slots.names, name) {
            Some(slot) if matches!(slots.slots[slot].recipe, Recipe::Constant(_)) => {}
            Some(slot) => key.push(slot),
            None if shared => return Ok(None),
            None => return Err(names::unknown(&slots.names, name).at(name.line)),
        }
    }
    if !matches!(source.schema.identity, Identity::Key(_)) {
        return Ok(Some(key.into_iter().unique().collect()));
    }
    let own = source.schema.identity_indices();
    if shared || own.iter().sorted().eq(key.iter().sorted()) {
        return Ok(None);
    }
    let own = own.iter().map(|at| &source.schema.columns[*at].name).join(", ");
    Err(Error::config(format!("the source identifies this table's rows by ({own})"))
        .remedy("remove `key`, which is for tables that have none")
        .at(first.line))
}

fn keep_key(slots: &mut Slots<'_>, slot: usize) -> Result<()> {
    let refuse = |how: &str, line| {
        Err(Error::config(format!("`{}` is part of the key and cannot be {how}", slots.slots[slot].name))
            .remedy("keep it; `mask` with `hash` hides its values")
            .at(line))
    };
    match (slots.choices[slot].excluded, slots.choices[slot].mask) {
        (_, None) if slots.slots[slot].paths.has_rules() => refuse("hidden in part", slots.slots[slot].paths_line),
        (_, Some((Mask::Redact, line))) => refuse("redacted", line),
        (Some(Given { value: line, shared: false }), _) => refuse("left out", line),
        _ => {
            slots.choices[slot].excluded = None;
            Ok(())
        }
    }
}

fn hasher(settings: &TableSettings<'_>, slots: &Slots<'_>) -> Result<Option<Hasher>> {
    let mut masks = slots.choices.iter().filter(|choice| choice.excluded.is_none()).filter_map(|choice| choice.mask);
    let in_part = || slots.slots.iter().find(|slot| slot.paths.has_hash()).map(|slot| slot.paths_line);
    let whole = masks.find(|(mask, _)| *mask == Mask::Hash).map(|(_, line)| line);
    let Some(line) = whole.or_else(in_part) else { return Ok(None) };
    let key = settings.mask_key.filter(|key| !key.expose().is_empty()).ok_or_else(|| {
        Error::config("`hash` needs a secret key, or anyone could hash guesses and compare")
            .remedy("add `mask_key: ${MASK_KEY}` at the top level of the file, and keep its value safe")
            .at(line)
    })?;
    Hasher::new(key).map(Some)
}

fn layout(settings: &TableSettings<'_>, schema: &TableSchema, names: &[Names], dropped: &[String]) -> Result<Layout> {
    let stored = |name: &str| names::find(names, name).map(|at| names[at].own.clone());
    let partition_by = settings.partition_by().and_then(|Given { value: partition, shared }| {
        let column = stored(&partition.column).or_else(|| (!shared).then(|| partition.column.clone()))?;
        Some(Located { value: PartitionBy { column, ..partition.value }, line: partition.line })
    });
    let cluster_by = settings.one(|config| &config.cluster_by).map_or(Vec::new(), |Given { value: listed, shared }| {
        let follow = |name: &Text| {
            let is_mistake = !shared && !dropped.contains(name);
            Some(Located { value: stored(name).or_else(|| is_mistake.then(|| name.value.clone()))?, line: name.line })
        };
        listed.iter().filter_map(follow).collect()
    });
    Layout::bind(partition_by.as_ref(), &cluster_by, schema)
}

fn expiring(layout: Layout, settings: &TableSettings<'_>, schema: &TableSchema, is_dictionary: bool) -> Result<Layout> {
    match settings.partition_expiration() {
        Some(Given { shared: true, .. }) if is_dictionary => Ok(layout),
        Some(Given { value, shared: false }) if is_dictionary => {
            Err(Error::config("SAP's dictionary cannot expire, as other tables are decoded by its rows")
                .remedy("remove its `partition_expiration`")
                .at(value.line))
        }
        Some(Given { value, shared: true }) => Ok(layout.clone().expiring(&value, schema).unwrap_or(layout)),
        Some(Given { value, shared: false }) => layout.expiring(&value, schema),
        None => Ok(layout),
    }
}
