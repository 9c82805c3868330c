//! A table's rules, bound to the columns that the source has.

use std::sync::Arc;

use alluvia_model::{
    BadKind, BadValue, Column, ColumnId, ColumnType, Comparison, Error, Identity, MAX_PRECISION, Result, SourceType,
    TableSchema,
};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use itertools::Itertools;

use super::currency::{Currencies, Money};
use super::rules::{Currency, Decoding, Field, Rule, Rules};
use super::values;
use super::{is_client_field, plain_name};
use crate::batch::show_value;
use crate::config::Text;
use crate::expression::Outcome;

/// Ends the name of an amount whose currency the table does not have, so that nobody takes it for the true one.
pub const UNSHIFTED: &str = "_unshifted";

pub struct Decoder {
    /// The schema as the source has it.
    pub raw: Arc<TableSchema>,
    /// One for each of its columns.
    pub fields: Vec<Bound>,
    /// The dictionary's key, if the source has all its fields.
    pub key: Option<Vec<usize>>,
    pub currencies: Currencies,
    client: Option<usize>,
    rules: Arc<Rules>,
}

pub struct Bound {
    /// The table's name in the warehouse, unless the file gives one.
    pub name: String,
    /// What else the file may call it.
    pub aliases: Vec<String>,
    pub doc: Option<String>,
    /// It is an amount with no currency at hand, or a number that the dictionary lacks and so may be one.
    pub is_unshifted: bool,
    rule: Rule,
    is_key: bool,
    /// The column that tells an amount's currency.
    code: Option<usize>,
}

/// Decoded rows.
pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub bad_values: Vec<BadValue>,
    /// The rows of the pipeline's client, if the table has several.
    pub ours: Option<BooleanBuffer>,
}

/// Refuses an expression that reads an unshifted amount under the name of the true one.
pub fn unshifted(column: &str) -> Error {
    Error::config(format!("the amount in `{column}` is not the true one, since the table does not tell its currency"))
        .remedy(format!("write `{column}` to use it as SAP stores it"))
}

impl Bound {
    /// Its name in the warehouse and its description, given the name that the file has for it.
    pub fn stored_as(&self, name: String) -> (String, Option<String>) {
        const NOTE: &str = "as SAP stores it, with no shift by a currency's decimals";
        if !self.is_unshifted {
            return (name, self.doc.clone());
        }
        let doc = self.doc.as_deref().unwrap_or("A number");
        (format!("{}{UNSHIFTED}", name.trim_end_matches(UNSHIFTED)), Some(format!("{doc}, {NOTE}")))
    }

    pub fn is_stripped(&self) -> bool {
        matches!(self.rule, Rule::Alpha(_))
    }

    pub fn is_verbatim(&self) -> bool {
        self.rule == Rule::Keep
    }

    /// An amount, and the table and field that have its currency.
    pub fn foreign_amount(&self) -> Option<(Money, &str, &str)> {
        match &self.rule {
            Rule::Amount(money, Currency::Elsewhere { table, field }) => Some((*money, table, field)),
            _ => None,
        }
    }
}

impl Decoder {
    /// `named_key` is the file's, for a source that has none.
    pub fn new(decoding: &Decoding, raw: &Arc<TableSchema>, named_key: &[Text]) -> Result<Self> {
        let (rules, columns) = (&decoding.rules, &raw.columns);
        let described = pair(&rules.fields, columns)?;
        let position = |name: &String| described.iter().position(|field| field.is_some_and(|it| it.name == *name));
        let key: Option<Vec<_>> = rules.key.iter().map(position).collect();
        let key = key.filter(|key| !key.is_empty());
        let client = rules.client.as_ref().and_then(|(field, _)| position(field));
        if let Some((field, _)) =
            rules.client.as_ref().filter(|(field, _)| client.is_none() && rules.key.contains(field))
        {
            return Err(Error::config(format!("it has no column {field}, by which SAP tells its clients apart"))
                .remedy("add that column in the source"));
        }
        let is_described = !rules.table.is_empty();
        let mut unknown = columns.iter().zip(&described).filter(|(_, field)| field.is_none());
        if let Some((column, _)) = unknown.find(|(it, _)| is_described && client.is_none() && is_client_field(&it.name))
        {
            return Err(Error::config(format!(
                "DD03L lacks its field {}, so its clients cannot be told apart",
                column.name
            ))
            .remedy("add that row to DD03L in the source"));
        }

        let bind = |(at, (column, field)): (usize, (&Column, &Option<&Field>))| {
            let name = field.map_or_else(|| undescribed_name(&column.name), |field| plain_name(&field.name));
            let is_key = match raw.identity {
                Identity::Key(ref ids) => ids.contains(&column.id),
                _ => key.iter().flatten().contains(&at) || named_key.iter().any(|named| plain_name(named) == name),
            };
            let rule = field.map_or(Rule::Keep, |field| fitted(&field.rule, &column.kind, is_key));
            let code = if let Rule::Amount(_, Currency::Own(_, field)) = &rule { position(field) } else { None };
            let mut aliases = vec![name.clone(), name.to_uppercase()];
            aliases.extend(field.map(|field| field.name.clone()));
            aliases.retain(|alias| {
                !columns.iter().any(|other| other.id != column.id && other.name.eq_ignore_ascii_case(alias))
            });
            let is_unshifted = match field {
                Some(_) => matches!(rule, Rule::Amount(..)) && code.is_none(),
                None => is_described && !is_key && may_have_decimals(column),
            };
            aliases.extend(is_unshifted.then(|| format!("{name}{UNSHIFTED}")));
            Bound { name, aliases, doc: field.and_then(doc), is_unshifted, rule, is_key, code }
        };
        let fields = columns.iter().zip(&described).enumerate().map(bind).collect();
        Ok(Self {
            raw: raw.clone(),
            fields,
            key,
            currencies: decoding.currencies.clone(),
            client,
            rules: rules.clone(),
        })
    }

    /// Returns the table's name in the dictionary.
    pub fn table(&self) -> &str {
        &self.rules.table
    }

    pub fn client(&self) -> Option<usize> {
        self.client
    }

    /// The source's columns, under its names, with the types that decoding gives them.
    pub fn schema(&self) -> TableSchema {
        let mut schema = TableSchema::clone(&self.raw);
        for (column, field) in schema.columns.iter_mut().zip(&self.fields) {
            column.kind = match &field.rule {
                Rule::Keep => continue,
                Rule::Text | Rule::Digits(_) | Rule::Alpha(_) | Rule::Time => ColumnType::Text,
                Rule::Date => ColumnType::Date,
                Rule::Timestamp => ColumnType::TimestampTz,
                Rule::Flag => ColumnType::Boolean,
                Rule::Number(width) | Rule::Amount(Money { width, .. }, _) => width.kind(),
            };
            (column.comparison, column.source_type) = (Comparison::Exact, SourceType::Plain);
        }
        let key = self.key.as_ref().filter(|_| matches!(schema.identity, Identity::Key(_)));
        let key = key.map(|key| key.iter().map(|at| schema.columns[*at].id).collect_vec());
        schema.unique.extend(key);
        schema
    }

    /// Whether a column that both have gets the same values.
    pub fn agrees_with(&self, other: &Self, id: ColumnId) -> bool {
        let meaning = |it: &Self| {
            let field = &it.fields[it.raw.index_of(id)?];
            Some((field.rule.clone(), field.is_key, field.code.map(|at| it.raw.columns[at].id)))
        };
        meaning(self).zip(meaning(other)).is_none_or(|(own, other)| own == other)
    }

    pub fn keeps_same_rows(&self, other: &Self) -> bool {
        let filter = |it: &Self| Some((it.raw.columns[it.client?].id, it.rules.client.clone()));
        filter(self) == filter(other)
    }

    pub fn decode(&self, raw: &[ArrayRef], mut bad_values: Vec<BadValue>) -> Result<Decoded> {
        let ours = self.client.zip(self.rules.client.as_ref()).map(|(at, (_, client))| -> Result<BooleanBuffer> {
            let clients = self.column(at, raw, None)?.values;
            Ok(clients.as_string::<i32>().iter().map(|it| it == Some(client.as_str())).collect())
        });
        let ours = ours.transpose()?;
        let mut columns = Vec::with_capacity(raw.len());
        for (column, field) in self.fields.iter().enumerate() {
            let Outcome { values, mut failures } = self.column(column, raw, ours.as_ref())?;
            if field.is_key && values.null_count() > 0 {
                let nulls = (0..values.len()).filter(|row| values.is_null(*row));
                failures.extend(nulls.map(|row| (row, "a key cannot be NULL".to_owned())));
            }
            let bad = |(row, reason)| {
                // An amount as SAP stores it is not the true one.
                let has_text = raw[column].is_valid(row) && !matches!(field.rule, Rule::Amount(..));
                let kind = if has_text { BadKind::Unheld } else { BadKind::Failed };
                BadValue { row, column, kind, text: show_value(&raw[column], row), reason }
            };
            bad_values.extend(failures.into_iter().map(bad));
            columns.push(values);
        }
        Ok(Decoded { columns, bad_values, ours })
    }

    /// What rows have in an added column, whatever else they hold. None if that depends on the row.
    pub fn default_of(&self, at: usize, value: &ArrayRef) -> Result<Option<ArrayRef>> {
        let mut row = self.raw.columns.iter().map(|column| new_null_array(&column.kind.arrow(), 1)).collect_vec();
        row[at] = value.clone();
        let Outcome { values, failures } = self.column(at, &row, None)?;
        Ok(failures.is_empty().then_some(values))
    }

    fn column(&self, at: usize, raw: &[ArrayRef], ours: Option<&BooleanBuffer>) -> Result<Outcome> {
        let (stored, Bound { rule, is_key, code, .. }) = (&raw[at], &self.fields[at]);
        match (rule, code) {
            (Rule::Keep, _) => Ok(Outcome { values: stored.clone(), failures: Vec::new() }),
            (Rule::Text, _) => values::texts(stored, *is_key, |text| Ok(Some(text.into()))),
            (Rule::Digits(length), _) => values::texts(stored, *is_key, |text| Ok(Some(values::padded(text, *length)))),
            (Rule::Alpha(length), _) => values::texts(stored, *is_key, |text| values::stripped(text, *length, *is_key)),
            (Rule::Date, _) => values::dates(stored),
            (Rule::Time, _) => values::times(stored),
            (Rule::Timestamp, _) => values::timestamps(stored),
            (Rule::Flag, _) => values::flags(stored),
            (Rule::Amount(money, Currency::Own(kind, _)), Some(code)) => {
                // The currencies of other clients' rows must not count as used.
                let own = ours.map(|ours| nullif(stored, &BooleanArray::new(!ours, None))).transpose()?;
                self.currencies.shift(*money, own.as_ref().unwrap_or(stored), *kind, &raw[*code])
            }
            (Rule::Number(width) | Rule::Amount(Money { width, .. }, _), _) => width.fill(stored, |_, it| Ok(Some(it))),
        }
    }
}

/// Each column's field: the one of that name, or else the only one left that is spelled so without its slashes.
fn pair<'a>(fields: &'a [Field], columns: &[Column]) -> Result<Vec<Option<&'a Field>>> {
    let exact = |column: &Column| fields.iter().find(|field| field.name.eq_ignore_ascii_case(&column.name));
    let is_left = |field: &&Field| !columns.iter().any(|column| field.name.eq_ignore_ascii_case(&column.name));
    let left = fields.iter().filter(is_left).into_group_map_by(|field| plain_name(&field.name));
    let find = |column: &Column| match (exact(column), left.get(&plain_name(&column.name)).map(Vec::as_slice)) {
        (Some(field), _) | (None, Some(&[field])) => Ok(Some(field)),
        (None, None) => Ok(None),
        (None, Some(several)) => {
            let names = several.iter().map(|field| &field.name).join(" or ");
            Err(Error::config(format!("the column `{}` could be SAP's field {names}", column.name))
                .remedy("give it the field's own name in the source"))
        }
    };
    columns.iter().map(find).collect()
}

/// Keeps the underscores with which other tools begin their own columns.
fn undescribed_name(name: &str) -> String {
    let underscores = name.len() - name.trim_start_matches('_').len();
    format!("{}{}", &name[..underscores], plain_name(name))
}

fn may_have_decimals(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Decimal { scale: 1.., .. } | ColumnType::Float | ColumnType::Double)
        || column.comparison == Comparison::Number
}

fn doc(field: &Field) -> Option<String> {
    match (&field.text, field.name.contains('/')) {
        (Some(text), true) => Some(format!("{text} ({})", field.name)),
        (None, true) => Some(field.name.clone()),
        (text, false) => text.clone(),
    }
}

/// The rule for a column of this type. What the source has converted already stays as it is. A key keeps its stored
/// form, since decoding would turn some keys into NULL and so several into one.
fn fitted(rule: &Rule, kind: &ColumnType, is_key: bool) -> Rule {
    use ColumnType::{Boolean, Date, Decimal, Timestamp, TimestampTz};
    match (rule, kind) {
        (Rule::Date | Rule::Timestamp, Date | Timestamp | TimestampTz)
        | (Rule::Flag, Boolean)
        | (Rule::Number(_), Decimal { .. }) => Rule::Keep,
        (Rule::Date, _) if is_key => Rule::Digits(8),
        (Rule::Time, _) if is_key => Rule::Digits(6),
        (Rule::Flag, _) if is_key => Rule::Text,
        (Rule::Timestamp, _) if is_key => Rule::Keep,
        (Rule::Amount(money, currency), _) => {
            let mut money = *money;
            if let Decimal { precision, .. } = kind {
                money.width.precision = money.width.precision.max((precision + money.width.scale).min(MAX_PRECISION));
            }
            Rule::Amount(money, if is_key { Currency::Unknown } else { currency.clone() })
        }
        _ => rule.clone(),
    }
}
