//! Whether every row that one condition holds for is sure to satisfy another.
//!
//! It knows AND, OR, and comparisons of a column with constants, and takes any other part only to imply itself. So it
//! may miss an implication, but never finds one that is not there.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::ControlFlow;
use std::sync::Arc;

use alluvia_model::{ColumnType, Comparison, SourceType};
use alluvia_sql::{Type, registry, with_stack};
use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_sql::sqlparser::ast::{BinaryOperator as Op, Expr, UnaryOperator, Value, visit_expressions_mut};
use itertools::Itertools;

use super::{Input, Syntax};

/// Long lists and deep nesting could take a time without bound.
const MAX_STEPS: u32 = 1_000_000;

/// A condition, with a column for each of its syntax's names.
#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub syntax: &'a Syntax,
    pub inputs: &'a [Input],
}

#[derive(PartialEq)]
enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Compare { column: String, op: Op, constant: Constant },
    NotNull(String),
    Other(String),
}

#[derive(PartialEq)]
struct Constant {
    sql: String,
    rank: Option<Rank>,
}

/// A larger rank means a larger value. Equal ranks may come from rounding, and so mean nothing.
#[derive(PartialEq, PartialOrd)]
enum Rank {
    Number(f64),
    Text(String),
}

impl Syntax {
    /// The SQL, with each name replaced by the one at its position.
    pub fn with_names(&self, names: &[String]) -> String {
        let mut tree = with_stack(|| self.tree.clone());
        let _ = visit_expressions_mut(&mut tree, |part| {
            if let Expr::Identifier(name) = part
                && let Some((_, new)) = self.names.iter().zip(names).find(|(old, _)| **old == name.value)
            {
                name.value.clone_from(new);
            }
            ControlFlow::<()>::Continue(())
        });
        tree.to_string()
    }
}

impl Condition<'_> {
    pub fn implies(self, other: Self) -> bool {
        with_stack(|| implies(&self.test(&self.syntax.tree), &other.test(&other.syntax.tree), &Cell::new(0)))
    }

    /// The SQL of what is left to ask of rows for which `known` holds. `None` if nothing is.
    pub fn beyond(self, known: Option<Self>) -> Option<String> {
        let parts = with_stack(|| {
            let (known, steps) = (known.map(|known| known.test(&known.syntax.tree)), Cell::new(0));
            let mut parts = conjuncts(&self.syntax.tree);
            parts.retain(|part| !known.as_ref().is_some_and(|known| implies(known, &self.test(part), &steps)));
            parts
        });
        (!parts.is_empty()).then(|| parts.iter().map(|part| format!("({part})")).join(" AND "))
    }

    fn test(self, part: &Expr) -> Test {
        let compare = |column: &Expr, op: Op, constant: &Expr| self.compare(column, op, constant);
        let known = match part {
            Expr::Nested(inner) => Some(self.test(inner)),
            Expr::BinaryOp { left, op: Op::And, right } => Some(Test::All(vec![self.test(left), self.test(right)])),
            Expr::BinaryOp { left, op: Op::Or, right } => Some(Test::Any(vec![self.test(left), self.test(right)])),
            Expr::BinaryOp { left, op, right } => mirrored(op)
                .and_then(|mirrored| compare(left, op.clone(), right).or_else(|| compare(right, mirrored, left))),
            Expr::Between { expr, negated: false, low, high } => {
                let bounds = compare(expr, Op::GtEq, low).zip(compare(expr, Op::LtEq, high));
                bounds.map(|(low, high)| Test::All(vec![low, high]))
            }
            Expr::InList { expr, list, negated: false } => {
                list.iter().map(|item| compare(expr, Op::Eq, item)).collect::<Option<_>>().map(Test::Any)
            }
            Expr::InList { expr, list, negated: true } => {
                list.iter().map(|item| compare(expr, Op::NotEq, item)).collect::<Option<_>>().map(Test::All)
            }
            Expr::IsNotNull(inner) => match &**inner {
                Expr::Identifier(column) => Some(Test::NotNull(column.value.clone())),
                _ => None,
            },
            _ => None,
        };
        known.unwrap_or_else(|| Test::Other(part.to_string()))
    }

    fn compare(self, column: &Expr, op: Op, constant: &Expr) -> Option<Test> {
        let Expr::Identifier(column) = column else { return None };
        let (_, input) = self.syntax.names.iter().zip(self.inputs).find(|(name, _)| **name == column.value)?;
        let (value, sign) = match constant {
            Expr::Value(value) => (&value.value, 1.0),
            Expr::TypedString(typed) => (&typed.value.value, 1.0),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Expr::Value(value) if matches!(value.value, Value::Number(..)) => (&value.value, -1.0),
                _ => return None,
            },
            _ => return None,
        };
        let constant = Constant { sql: constant.to_string(), rank: rank(value, sign, input) };
        Some(Test::Compare { column: column.value.clone(), op, constant })
    }
}

fn rank(value: &Value, sign: f64, column: &Input) -> Option<Rank> {
    use ColumnType::{Date, Decimal, Double, Int, Long, Text, Timestamp, TimestampTz};
    match (value, &column.kind) {
        (Value::Number(digits, _), Int | Long | Double | Decimal { .. }) => {
            Some(Rank::Number(sign * digits.parse::<f64>().ok()?))
        }
        (Value::SingleQuotedString(text), Text)
            if column.comparison == Comparison::Exact
                && matches!(column.source_type, SourceType::Plain | SourceType::Varchar) =>
        {
            Some(Rank::Text(text.clone()))
        }
        (Value::SingleQuotedString(text), Date | Timestamp | TimestampTz) => {
            let text: ArrayRef = Arc::new(StringArray::from(vec![text.as_str()]));
            let count =
                cast(&registry().convert(&text, &Type::Text, &Type::of(&column.kind.arrow())).ok()?, &DataType::Int64)
                    .ok()?;
            count.is_valid(0).then(|| Rank::Number(count.as_primitive::<Int64Type>().value(0) as f64))
        }
        _ => None,
    }
}

fn mirrored(op: &Op) -> Option<Op> {
    Some(match op {
        Op::Gt => Op::Lt,
        Op::GtEq => Op::LtEq,
        Op::Lt => Op::Gt,
        Op::LtEq => Op::GtEq,
        Op::Eq | Op::NotEq => op.clone(),
        _ => return None,
    })
}

fn conjuncts(part: &Expr) -> Vec<&Expr> {
    match part {
        Expr::Nested(inner) => conjuncts(inner),
        Expr::BinaryOp { left, op: Op::And, right } => [conjuncts(left), conjuncts(right)].concat(),
        _ => vec![part],
    }
}

fn implies(given: &Test, wanted: &Test, steps: &Cell<u32>) -> bool {
    steps.set(steps.get().saturating_add(1));
    match (given, wanted) {
        _ if given == wanted => true,
        _ if steps.get() > MAX_STEPS => false,
        (_, Test::All(parts)) => parts.iter().all(|part| implies(given, part, steps)),
        (Test::Any(parts), _) => parts.iter().all(|part| implies(part, wanted, steps)),
        (Test::All(parts), _) if parts.iter().any(|part| implies(part, wanted, steps)) => true,
        (_, Test::Any(parts)) => parts.iter().any(|part| implies(given, part, steps)),
        (Test::Compare { column, .. }, Test::NotNull(other)) => column == other,
        (Test::Compare { column, op, constant }, Test::Compare { column: other, op: wanted, constant: bound }) => {
            column == other && constant.order(bound).is_some_and(|order| is_within(op, order, wanted))
        }
        _ => false,
    }
}

impl Constant {
    fn order(&self, other: &Self) -> Option<Ordering> {
        if self.sql == other.sql {
            return Some(Ordering::Equal);
        }
        self.rank.as_ref()?.partial_cmp(other.rank.as_ref()?).filter(|order| order.is_ne())
    }
}

/// Whether `x given a` implies `x wanted b`, where `order` is that of a to b.
fn is_within(given: &Op, order: Ordering, wanted: &Op) -> bool {
    match order {
        Ordering::Equal => {
            matches!(
                (given, wanted),
                (Op::Gt | Op::Eq, Op::GtEq) | (Op::Lt | Op::Eq, Op::LtEq) | (Op::Gt | Op::Lt, Op::NotEq)
            )
        }
        Ordering::Greater => matches!((given, wanted), (Op::Gt | Op::GtEq | Op::Eq, Op::Gt | Op::GtEq | Op::NotEq)),
        Ordering::Less => matches!((given, wanted), (Op::Lt | Op::LtEq | Op::Eq, Op::Lt | Op::LtEq | Op::NotEq)),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;

    use super::*;
    use crate::expression::Expression;

    fn parsed(sql: &str) -> (Syntax, Vec<Input>) {
        let syntax = Syntax::parse(sql).unwrap();
        let input = |name: &String| {
            let (at, kind) = match name.as_str() {
                "x" => (0, ColumnType::Long),
                "y" => (1, ColumnType::Long),
                "day" => (2, ColumnType::Date),
                _ => (3, ColumnType::Text),
            };
            Input { at, kind, comparison: Comparison::Exact, source_type: Default::default() }
        };
        let inputs = syntax.names.iter().map(input).collect();
        (syntax, inputs)
    }

    fn is_implied(given: &str, wanted: &str) -> bool {
        let (given, wanted) = (parsed(given), parsed(wanted));
        Condition { syntax: &given.0, inputs: &given.1 }.implies(Condition { syntax: &wanted.0, inputs: &wanted.1 })
    }

    #[test]
    fn a_narrower_condition_implies_a_wider_one_and_not_the_reverse() {
        for (narrow, wide) in [
            ("x > 10", "x > 9"),
            ("-3 < x", "x >= -3"),
            ("abs(y) = 1 and x between 2 and 3", "(ABS(y) = 1 OR x = 0 OR abs(y) = 1) AND x > 1"),
            ("kind in ('a', 'b')", "kind in ('c', 'b', 'a')"),
            ("kind = 'paid'", "kind not in ('draft', 'void')"),
            ("kind <> 'draft'", "kind is not null"),
            ("day >= '2024-10-01'", "day >= date '2024-09-30'"),
        ] {
            assert!(is_implied(narrow, wide) && !is_implied(wide, narrow), "{narrow}, {wide}");
        }
        assert!(!is_implied("x >= 9007199254740992", "x >= 9007199254740993"));
    }

    fn random(rng: &mut StdRng, depth: u32) -> String {
        let mut pick = |words: &[&'static str]| *words.choose(rng).unwrap();
        let constants = ["-1", "0", "1", "1.5", "2", "NULL"];
        let (column, one, other) = (pick(&["x", "x", "y"]), pick(&constants), pick(&constants));
        let (op, joint) = (pick(&["<", "<=", "=", "<>", ">=", ">"]), pick(&["AND", "OR"]));
        match pick(&["compare", "mirror", "in", "not in", "between", "null", "join", "join", "join"]) {
            "join" if depth > 0 => format!("({} {joint} {})", random(rng, depth - 1), random(rng, depth - 1)),
            "mirror" => format!("{one} {op} {column}"),
            list @ ("in" | "not in") => format!("{column} {list} ({one}, {other})"),
            "between" => format!("{column} between {one} and {other}"),
            "null" => format!("{column} is not null"),
            _ => format!("{column} {op} {one}"),
        }
    }

    #[test]
    fn what_is_found_to_be_implied_holds_for_every_row() {
        let values = || (-2..4).map(Some).chain([None]);
        let (x, y): (Vec<_>, Vec<_>) = values().cartesian_product(values()).unzip();
        let columns = [x, y].map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
        let mut rng = StdRng::seed_from_u64(1);
        let holds = |sql: String| {
            let (syntax, inputs) = parsed(&sql);
            let outcome = Expression::condition(&syntax, inputs.clone()).ok()?.evaluate(&columns, columns[0].len());
            Some((sql, outcome.unwrap().holds(), syntax, inputs))
        };
        let found = (0..120).filter_map(|_| holds(random(&mut rng, 2))).collect_vec();
        let conditions = found.iter().map(|(sql, rows, syntax, inputs)| (sql, rows, Condition { syntax, inputs }));
        let pairs = conditions.clone().cartesian_product(conditions);
        let implied = pairs.filter(|(given, wanted)| given.0 != wanted.0 && given.2.implies(wanted.2)).collect_vec();
        assert!(implied.len() > 100);
        for (given, wanted) in implied {
            assert_eq!(given.1 & wanted.1, *given.1, "{} does not imply {}", given.0, wanted.0);
        }
    }
}
