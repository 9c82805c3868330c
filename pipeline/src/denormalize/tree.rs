//! A denormalized table's join, with every name resolved.

use std::sync::Arc;

use alluvia_model::{Column, ColumnType, Comparison, Error, Key, Result, SourceType, TableSchema, keys_of};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use crate::compare::{canonical_text, lower_case, plain_start, respell};
use crate::expression::Expression;
use crate::sap::Amount;

/// One use of one table.
#[derive(Clone, Debug)]
pub struct Node {
    pub table: String,
    /// The columns that the record shows, in order.
    pub columns: Vec<Column>,
    /// The table keeps deleted rows, and they take no part.
    pub live_only: bool,
    pub filter: Option<Filter>,
    /// Shown after the columns.
    pub branches: Vec<Branch>,
    pub(super) schema: Arc<TableSchema>,
}

#[derive(Clone, Debug)]
pub struct Branch {
    pub name: String,
    pub shape: Shape,
    pub on: Vec<Match>,
    pub node: Node,
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// NULL when nothing matches.
    Struct,
    /// Each field is a column of the parent, after the branch's name and an underscore.
    Flatten,
    /// Empty when nothing matches. The order leaves no ties between rows that differ.
    List(Vec<Order>),
    /// The branch is not shown. Its one column is the currency of these amounts of the parent.
    Currency(Vec<Amount>),
}

/// NULL sorts after every value, text by its bytes, and a number kept as text by its value.
#[derive(Clone, Debug)]
pub struct Order {
    pub column: Column,
    pub descending: bool,
}

#[derive(Clone, Debug)]
pub struct Match {
    pub parent: Column,
    pub child: Column,
    pub rule: Rule,
}

/// When the two sides of a match are equal. NULL never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Plain,
    /// Compares exact decimals. Either side may be a number that is kept as text.
    Number,
    Float,
    IgnoreCase,
    /// By the weights of the collation that both sides have.
    Collation,
    /// Ignores the trailing spaces of each side that is padded.
    IgnorePadding,
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub(super) sql: String,
    pub(super) columns: Vec<Column>,
    pub(super) expression: Arc<Expression>,
}

impl Filter {
    /// The columns that it reads.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The rows in which it is true, given the values of [`Self::columns`].
    pub fn holds(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        Ok(self.expression.evaluate(columns, rows)?.holds())
    }
}

impl Node {
    /// The names of those by which it and the nodes under it match.
    pub fn collations(&self) -> Vec<&str> {
        let on = self.branches.iter().flat_map(|branch| &branch.on).filter(|on| on.rule == Rule::Collation);
        let own = on.filter_map(|on| on.child.collation.as_deref());
        own.chain(self.branches.iter().flat_map(|branch| branch.node.collations())).collect()
    }

    pub(super) fn fields(&self) -> Vec<(String, ColumnType)> {
        let own = self.shown().into_iter().map(|column| (column.name, column.kind));
        own.chain(self.branches.iter().flat_map(Branch::fields)).collect()
    }

    /// One for each of its fields.
    fn source_types(&self) -> Vec<SourceType> {
        self.shown().iter().map(Column::sql_type).chain(self.branches.iter().flat_map(Branch::source_types)).collect()
    }
}

impl Branch {
    /// What it adds to its parent.
    pub(super) fn fields(&self) -> Vec<(String, ColumnType)> {
        let fields = self.node.fields();
        match self.shape {
            Shape::Struct => vec![(self.name.clone(), ColumnType::Struct(fields))],
            Shape::List(_) => vec![(self.name.clone(), ColumnType::List(Box::new(ColumnType::Struct(fields))))],
            Shape::Currency(_) => Vec::new(),
            Shape::Flatten => fields.into_iter().map(|(name, kind)| (format!("{}_{name}", self.name), kind)).collect(),
        }
    }

    /// One for each of its fields.
    pub(super) fn source_types(&self) -> Vec<SourceType> {
        let types = self.node.source_types();
        match self.shape {
            Shape::Struct | Shape::List(_) if types.iter().all(SourceType::is_plain) => vec![SourceType::Plain],
            Shape::Struct | Shape::List(_) => vec![SourceType::Struct(types)],
            Shape::Currency(_) => Vec::new(),
            Shape::Flatten => types,
        }
    }
}

impl Rule {
    /// None where the source could not compare the two either.
    pub(super) fn between(left: &Column, right: &Column) -> Option<Self> {
        use ColumnType::{Decimal, Double, Float, Int, Long, Text, Timestamp, TimestampTz};
        let is_number =
            |it: &Column| matches!(it.kind, Int | Long | Decimal { .. }) || it.comparison == Comparison::Number;
        let sides = [&left.comparison, &right.comparison];
        match (&left.kind, &right.kind) {
            (Int | Long, Int | Long) | (Timestamp | TimestampTz, Timestamp | TimestampTz) => Some(Self::Plain),
            _ if is_number(left) || is_number(right) => (is_number(left) && is_number(right)).then_some(Self::Number),
            (Float | Double, Float | Double) => Some(Self::Float),
            // Postgres too compares `citext` with plain text as text.
            (Text, Text) if sides == [&Comparison::IgnoreCase; 2] => Some(Self::IgnoreCase),
            (Text, Text) if left.collation.is_some() && left.collation == right.collation => Some(Self::Collation),
            (Text, Text) if sides == [&Comparison::Collated; 2] => Some(Self::IgnoreCase),
            (Text, Text) if sides.contains(&&Comparison::IgnorePadding) => Some(Self::IgnorePadding),
            (left, right) => (left == right && !left.is_nested()).then_some(Self::Plain),
        }
    }

    /// Whether values of these columns have equal hashes exactly when they match.
    pub(super) fn survives_hashing(left: &Column, right: &Column) -> bool {
        match Self::between(left, right) {
            None | Some(Self::Float) => false,
            Some(Self::Number) => true,
            Some(_) => {
                let is_one_type = left.kind.widens_to(&right.kind) || right.kind.widens_to(&left.kind);
                is_one_type && left.comparison == right.comparison && left.comparison != Comparison::Collated
            }
        }
    }

    /// One side's values, changed so that they are equal exactly when they match.
    fn normalize(self, values: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        match self {
            Self::Number => canonical_text(values, &Comparison::Number),
            Self::IgnoreCase
                if column.comparison == Comparison::Collated
                    && values.as_string::<i32>().iter().flatten().any(|text| plain_start(text) != text) =>
            {
                Err(Error::table(format!("`{}` has a value that only the source's collation can match", column.name))
                    .remedy("give both columns one of the usual collations, or match on columns made under `compute`"))
            }
            Self::IgnoreCase => lower_case(values),
            Self::Collation => respell(values, column),
            Self::IgnorePadding if column.comparison == Comparison::IgnorePadding => {
                canonical_text(values, &column.comparison)
            }
            Self::Plain | Self::IgnorePadding => Ok(values.clone()),
            Self::Float => {
                // Adding zero turns -0 into 0.
                let doubles = cast(values, &DataType::Float64)?;
                Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| value + 0.0)))
            }
        }
    }
}

/// The key under which each row meets the other side of a match, from its columns on one side. None where one is NULL.
pub fn match_keys(side: &[(Column, Rule)], values: &[ArrayRef]) -> Result<Vec<Option<Key>>> {
    let normalized = side.iter().zip(values).map(|((column, rule), values)| rule.normalize(values, column));
    let keys = keys_of(&normalized.collect::<Result<Vec<_>>>()?)?.into_iter().enumerate();
    Ok(keys.map(|(row, key)| values.iter().all(|values| values.is_valid(row)).then_some(key)).collect())
}
