//! A small database that remembers every state it has been in, and makes up its own transactions.
//!
//! Transactions have odd points and positions even ones, so an event's point tells whether it came from the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_model::{
    Column, ColumnId, ColumnType, Comparison, Identity, LogPoint, Micros, Op, SourceTable, SourceType, TableSchema,
};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::scheduler::Scheduler;

/// Every table has these, with ids from 1. Migrations add, rename and drop others.
const COLUMNS: [&str; 4] = ["id", "customer_id", "amount", "secret"];
/// With those that only its kind of table has.
const FIXED: usize = 6;
const AMOUNT: ColumnId = ColumnId(3);
/// Of `orders` and `customers`, and a number with no declared scale.
const PRICE: &str = "price";
/// Few, so that changes keep meeting.
const KEYS: u64 = 8;

/// A column that it lacks is NULL.
pub type Row = BTreeMap<ColumnId, i64>;

#[derive(Clone)]
pub struct Table {
    pub schema: Arc<TableSchema>,
    pub rows: BTreeMap<i64, Row>,
}

pub type State = BTreeMap<String, Table>;

#[derive(Clone, Debug)]
pub enum Step {
    /// With the key that an update has replaced by another.
    Change(Op, Row, Option<i64>),
    Truncate,
    /// A partition is truncated: the keys below the first number, of which these had rows.
    Prune(i64, Vec<i64>),
    Create,
    /// With the value that the stored rows have in an added column.
    Alter(Option<(ColumnId, i64)>),
    /// It has changed rows, and the log does not say how.
    Rewrite,
}

pub struct Transaction {
    pub point: LogPoint,
    pub at: Micros,
    pub steps: Vec<(String, Step)>,
}

pub struct Database {
    pub log: Vec<Arc<Transaction>>,
    /// Before each transaction, and after the last.
    states: Vec<Arc<State>>,
    pub steps_per_removal: u64,
}

pub fn key_of(row: &Row) -> i64 {
    row[&ColumnId(1)]
}

/// As the source writes it. A price is a digit, and ten times the power of ten that it is multiplied by.
pub fn text_of(column: &Column, value: i64) -> String {
    let (digit, power) = (value.rem_euclid(10), value.div_euclid(10));
    match usize::try_from(power) {
        _ if column.name != PRICE => value.to_string(),
        Ok(zeros) => format!("{digit}{}", "0".repeat(zeros)),
        Err(_) => format!("0.{}{digit}", "0".repeat(power.unsigned_abs() as usize - 1)),
    }
}

impl Table {
    pub fn describe(&self, name: &str) -> SourceTable {
        SourceTable {
            name: name.to_owned(),
            default_target: name.rsplit('.').next().unwrap().to_owned(),
            incarnation: name.to_owned(),
            schema: self.schema.clone(),
            estimated_rows: KEYS,
            estimated_bytes: 8192,
            unfit: None,
            shapeless: None,
            unfit_for_updates: None,
            warnings: Vec::new(),
        }
    }

    pub fn batch<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> RecordBatch {
        let rows = Vec::from_iter(rows);
        let array = |column: &Column| -> ArrayRef {
            let values = rows.iter().map(|row| row.get(&column.id).copied());
            match column.kind {
                ColumnType::Text => Arc::new(StringArray::from_iter(values.map(|it| it.map(|it| text_of(column, it))))),
                _ => Arc::new(Int64Array::from_iter(values)),
            }
        };
        RecordBatch::try_new(self.schema.arrow(), self.schema.columns.iter().map(array).collect()).unwrap()
    }

    /// A price has up to `digits` before or after its point.
    fn change(&mut self, dice: &Scheduler, digits: u64) -> Step {
        let (key, other) = (dice.below(KEYS) as i64, dice.below(KEYS) as i64);
        let value = |column: &Column| match column.id.0 {
            1 => Some((column.id, key)),
            _ if column.name == PRICE => {
                let power = dice.below(if dice.one_in(4) { digits } else { 3 }) as i64;
                Some((column.id, 10 * if dice.one_in(8) { power } else { -power } + 1 + dice.below(9) as i64))
            }
            5 | 6 => None,
            _ if dice.one_in(6) => None,
            id => Some((column.id, dice.below(if id == 2 { KEYS } else { 1000 }) as i64)),
        };
        let row: Row = self.schema.columns.iter().filter_map(value).collect();
        match self.rows.insert(key, row.clone()) {
            Some(old) if dice.one_in(4) => {
                self.rows.remove(&key);
                Step::Change(Op::Delete, old, None)
            }
            Some(_) => Step::Change(Op::Update, row, None),
            None if other != key && dice.one_in(3) && self.rows.remove(&other).is_some() => {
                Step::Change(Op::Update, row, Some(other))
            }
            None => Step::Change(Op::Insert, row, None),
        }
    }

    fn remove_many(&mut self, dice: &Scheduler) -> Step {
        if dice.one_in(2) {
            self.rows.clear();
            return Step::Truncate;
        }
        let end = 1 + dice.below(KEYS) as i64;
        Step::Prune(end, self.rows.extract_if(..end, |_, _| true).map(|(key, _)| key).collect())
    }

    fn rewrite(&mut self, dice: &Scheduler) -> Step {
        self.rows.values_mut().for_each(|row| _ = row.insert(AMOUNT, dice.below(1000) as i64));
        Step::Rewrite
    }

    /// `unused` is a column id that the table has never had.
    fn migrate(&mut self, dice: &Scheduler, unused: u32) -> Step {
        let mut schema = TableSchema::clone(&self.schema);
        let (name, mut default) = (format!("extra_{}", dice.below(3)), None);
        match schema.index_named(&name) {
            _ if dice.one_in(4) => return self.rewrite(dice),
            Some(at) => {
                let dropped = schema.columns.remove(at);
                self.rows.values_mut().for_each(|row| _ = row.remove(&dropped.id));
            }
            None if schema.columns.len() > FIXED && dice.one_in(2) => schema.columns[FIXED].name = name,
            None => {
                schema.columns.push(Column::new(unused, name, ColumnType::Long));
                default = dice.one_in(2).then_some((ColumnId(unused), 7));
                self.rows.values_mut().for_each(|row| row.extend(default));
            }
        }
        self.schema = Arc::new(schema);
        Step::Alter(default)
    }
}

impl Database {
    pub fn new() -> Self {
        Self { log: Vec::new(), states: vec![Arc::default()], steps_per_removal: 30 }
    }

    pub fn end(&self) -> LogPoint {
        LogPoint(2 * self.log.len() as u64)
    }

    pub fn at(&self, position: LogPoint) -> Arc<State> {
        self.states[position.0 as usize / 2].clone()
    }

    /// A table as it was made.
    pub fn first(&self, name: &str) -> Table {
        self.states.iter().find_map(|state| state.get(name)).unwrap().clone()
    }

    fn commit(&mut self, at: Micros, work: impl FnOnce(&mut State) -> Vec<(String, Step)>) -> String {
        let (mut state, point) = (State::clone(&self.at(self.end())), LogPoint(self.end().0 + 1));
        let steps = work(&mut state);
        let told = steps.iter().map(|(table, step)| format!("{table} {step:?}").replace("ColumnId", ""));
        let told = format!("at {}: {}", point.0, told.collect::<Vec<_>>().join("; "));
        self.states.push(Arc::new(state));
        self.log.push(Arc::new(Transaction { point, at, steps }));
        told
    }

    /// Each of these commits one transaction, and says what it did.
    pub fn create(&mut self, at: Micros, name: &str) -> String {
        let kind = |name| if name == "secret" { ColumnType::Text } else { ColumnType::Long };
        let mut columns: Vec<_> = (1..).zip(COLUMNS).map(|(id, name)| Column::new(id, name, kind(name))).collect();
        // Otherwise a new tenant's table would be taken for a copy of another kind of table.
        let own = |id| Column::new(id, format!("{}_{id}", name.rsplit('.').next().unwrap()), ColumnType::Long);
        columns.extend((COLUMNS.len() as u32 + 1..=FIXED as u32).map(own));
        if !name.ends_with("items") {
            let text = Column::new(FIXED as u32, PRICE, ColumnType::Text);
            columns[FIXED - 1] = Column { comparison: Comparison::Number, source_type: SourceType::Numeric, ..text };
        }
        let schema =
            TableSchema { columns, identity: Identity::Key(vec![ColumnId(1)]), unique: vec![vec![ColumnId(1)]] };
        self.commit(at, |state| {
            state.insert(name.to_owned(), Table { schema: Arc::new(schema), rows: BTreeMap::new() });
            vec![(name.to_owned(), Step::Create)]
        })
    }

    pub fn write(&mut self, at: Micros, dice: &Scheduler) -> String {
        // Prices outgrow their column several times in a run, and at last every decimal.
        let (digits, steps_per_removal) = (3 + self.log.len() as u64 / 3, self.steps_per_removal);
        self.commit(at, |state| {
            let step = |_| {
                let (name, table) = dice.pick(state.iter_mut()).unwrap();
                let is_removal = dice.one_in(steps_per_removal);
                (name.clone(), if is_removal { table.remove_many(dice) } else { table.change(dice, digits) })
            };
            (0..=dice.below(5)).map(step).collect()
        })
    }

    pub fn rewrite_all(&mut self, at: Micros, dice: &Scheduler) -> String {
        self.commit(at, |state| state.iter_mut().map(|(name, table)| (name.clone(), table.rewrite(dice))).collect())
    }

    pub fn migrate(&mut self, at: Micros, dice: &Scheduler) -> String {
        let unused = 10 + self.log.len() as u32;
        self.commit(at, |state| {
            let (name, table) = dice.pick(state.iter_mut()).unwrap();
            vec![(name.clone(), table.migrate(dice, unused))]
        })
    }
}
