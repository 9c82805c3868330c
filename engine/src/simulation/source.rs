//! A connector for the simulated database. It keeps the contract of [`alluvia_model::Source`], as slowly and in as many
//! pieces as the seed likes.

use std::sync::Arc;

use alluvia_connector_kit::{StreamControl, Task};
use alluvia_model::{
    Bounds, Cause, ChangeList, Claim, ColumnId, CopyPart, CopyRange, Datum, Error, Event, EventSender, Inspection,
    LogPoint, Micros, Partitioning, Position, Request, Result, Rows, Snapshot, SourceCatalog, SourceLog,
    SourceSnapshots, SourceTable, Standing, Survey, TableRef,
};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{from_value, json};
use tokio::sync::mpsc;

use super::database::{Database, Row, State, Step, Transaction, key_of};
use super::scheduler::Scheduler;

/// Every error that a fault causes has this word.
pub const SIMULATED: &str = "simulated";
const RANGES: i64 = 3;

pub struct Server {
    pub database: Database,
    pub is_down: bool,
    /// Its stream stands still inside a transaction.
    pub is_silent: bool,
    /// Raising it cuts the stream that is open.
    pub stream: u64,
    /// How far the pipeline has acknowledged the log. `None` while no log is kept for it.
    pub slot: Option<LogPoint>,
}

#[derive(Clone)]
pub struct Connector {
    pub name: &'static str,
    pub server: Arc<Mutex<Server>>,
    pub scheduler: Arc<Scheduler>,
    /// The true time when the simulation began.
    pub began_at: Micros,
}

/// The generations that a stream sends, each with its table's name.
type Followed = Vec<(TableRef, String)>;

fn rows(batch: RecordBatch) -> Rows {
    Rows { batch, bad_values: Vec::new() }
}

impl Connector {
    pub fn now(&self) -> Micros {
        self.began_at + self.scheduler.elapsed().as_micros() as Micros
    }

    async fn ask<T>(&self, question: impl FnOnce(&mut Server) -> T) -> Result<T> {
        self.scheduler.delay(if self.scheduler.one_in(20) { 900 } else { 20 }).await;
        let mut server = self.server.lock();
        if server.is_down { Err(Error::transient(format!("a {SIMULATED} outage"))) } else { Ok(question(&mut server)) }
    }

    async fn send(&self, transaction: &Transaction, followed: &Followed, events: &EventSender) -> Result<()> {
        let (point, committed_at) = (transaction.point, transaction.at);
        let after = self.server.lock().database.at(LogPoint(point.0 + 1));
        for (name, step) in &transaction.steps {
            for &(table, _) in followed.iter().filter(|(_, followed)| followed == name) {
                let (own, source) = (&after[name], after[name].describe(name));
                let event = match step {
                    Step::Change(op, row, old_key) => {
                        let (mut list, old) =
                            (ChangeList::default(), old_key.map(|key| Row::from([(ColumnId(1), key)])));
                        old.iter().for_each(|_| list.note_old_row());
                        list.push(*op, point, committed_at);
                        Event::Changes(list.finish(table, source.schema, rows(own.batch([row])), rows(own.batch(&old))))
                    }
                    Step::Truncate => Event::Truncate { table, point, committed_at },
                    Step::Prune(end, _) => {
                        let (from, to) = (vec![Datum::Min], vec![Datum::Number(*end)]);
                        let bounds = Bounds::Range { columns: vec![ColumnId(1)], from, to };
                        Event::Partitioning { table, change: Partitioning::Truncated { bounds, point, committed_at } }
                    }
                    Step::Alter(default) => {
                        let array = |(id, value)| (id, Arc::new(Int64Array::from(vec![value])) as ArrayRef);
                        Event::Schema { table, source, defaults: default.map(array).into_iter().collect() }
                    }
                    Step::Rewrite => Event::Diverged { table, source, cause: Cause::plain("it was rewritten") },
                    Step::Create => continue,
                };
                events.send(event).await?;
                while self.server.lock().is_silent {
                    self.scheduler.delay(1000).await;
                }
                self.scheduler.delay(if self.scheduler.one_in(100) { 1500 } else { 3 }).await;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl SourceCatalog for Connector {
    async fn describe(&self) -> Result<Vec<SourceTable>> {
        let state = self.ask(|server| server.database.at(server.database.end())).await?;
        Ok(state.iter().map(|(name, table)| table.describe(name)).collect())
    }

    async fn inspect(&self) -> Result<Inspection> {
        Err(Error::bug("a session inspects no source"))
    }

    async fn survey(&self) -> Result<Survey> {
        Err(Error::bug("a session surveys no source"))
    }

    async fn clock(&self) -> Result<Option<Micros>> {
        self.ask(|_| Some(self.now())).await
    }
}

#[async_trait]
impl SourceLog for Connector {
    async fn standing(&self, claim: Option<&Claim>, position: Option<&Position>) -> Result<Standing> {
        let (own, slot) = (Claim(json!(self.name)), self.ask(|server| server.slot).await?);
        Ok(if claim.is_some_and(|claim| *claim != own) {
            Standing::Foreign { claim: own, cause: Cause::plain("it is another database") }
        } else if slot.zip(position).is_some_and(|(slot, position)| slot <= position.point) {
            Standing::Continues
        } else {
            Standing::Restart { claim: own, cause: Cause::plain("its log is lost") }
        })
    }

    async fn start_log(&self, _: &Claim) -> Result<Position> {
        let start = |server: &mut Server| {
            server.stream += 1;
            *server.slot.insert(server.database.end())
        };
        Ok(Position::new(self.ask(start).await?, json!([])))
    }

    async fn stream(
        &self,
        _: &Claim,
        from: Position,
        keep: Vec<TableRef>,
        mut requests: mpsc::UnboundedReceiver<Request>,
        events: EventSender,
    ) -> Result<()> {
        let open = |server: &mut Server| {
            server.stream += 1;
            server.slot.is_some_and(|slot| slot <= from.point).then_some(server.stream)
        };
        let (own, mut control, mut reached) = (self.ask(open).await?, StreamControl::default(), from.point);
        let mut followed: Followed = from_value(from.detail).unwrap();
        followed.retain(|(table, _)| keep.contains(table));
        loop {
            let (next, state) = {
                let Server { database, stream, .. } = &*self.server.lock();
                if own != Some(*stream) {
                    return Err(Error::transient(format!("a {SIMULATED} cut of the connection")));
                }
                (database.log.get(reached.0 as usize / 2).cloned(), database.at(reached))
            };
            if control.is_cut_due(reached) {
                events.send(Event::Commit(Position::new(reached, json!(followed)))).await?;
                control.committed(reached);
            }
            if control.take_pause() {
                events.send(Event::Paused).await?;
            }
            let next = next.filter(|_| !control.is_paused());
            let request = tokio::select! {
                biased;
                request = requests.recv() => request,
                () = self.scheduler.delay(if next.is_some() { 10 } else { 400 }) => {
                    if let Some(transaction) = next {
                        self.send(&transaction, &followed, &events).await?;
                        reached.0 += 2;
                    }
                    continue;
                }
            };
            let Some(request) = request else { return Ok(()) };
            match control.accept(request) {
                Some(Task::Follow(wanted)) => {
                    for wanted in wanted {
                        // A table that the stream has yet to see made is as it will be made.
                        let first = || self.server.lock().database.first(&wanted.name);
                        let source = state.get(&wanted.name).cloned().unwrap_or_else(first).describe(&wanted.name);
                        events.send(Event::Following { table: wanted.table, source }).await?;
                        followed.push((wanted.table, wanted.name));
                    }
                }
                Some(Task::Unfollow(table)) => followed.retain(|(other, _)| *other != table),
                Some(Task::Acknowledge(point)) => {
                    self.server.lock().slot.iter_mut().for_each(|slot| *slot = point.max(*slot))
                }
                None => {}
            }
        }
    }

    async fn mark(&self) -> Result<LogPoint> {
        self.ask(|server| server.database.end()).await
    }

    async fn retained_bytes(&self) -> Result<u64> {
        Ok(0)
    }

    async fn release(&self, _: &Claim) -> Result<Vec<String>> {
        Err(Error::bug("a session releases no log"))
    }

    fn format_point(&self, point: LogPoint) -> String {
        point.0.to_string()
    }
}

#[async_trait]
impl SourceSnapshots for Connector {
    async fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        let (point, state) = self.ask(|it| (it.database.end(), it.database.at(it.database.end()))).await?;
        Ok(Arc::new(Frozen { connector: self.clone(), point, state }))
    }

    async fn read_rows(&self, _: &SourceTable, _: &RecordBatch) -> Result<(Vec<Rows>, LogPoint)> {
        Err(Error::bug("this log leaves no value out"))
    }
}

struct Frozen {
    connector: Connector,
    point: LogPoint,
    state: Arc<State>,
}

#[async_trait]
impl Snapshot for Frozen {
    fn point(&self) -> LogPoint {
        self.point
    }

    async fn ranges(&self, _: &SourceTable, _: u64) -> Result<Vec<CopyRange>> {
        self.connector.ask(|_| (0..RANGES).map(|range| CopyRange(json!(range))).collect()).await
    }

    async fn copy(&self, table: &SourceTable, part: &CopyPart, out: mpsc::Sender<Rows>) -> Result<bool> {
        let (own, dice) = (&self.state[&table.name], &self.connector.scheduler);
        dice.delay(if dice.one_in(6) { 3000 } else { 50 }).await;
        self.connector.ask(|_| ()).await?;
        if own.schema.columns != table.schema.columns {
            return Err(Error::recopy("its columns changed"));
        }
        let is_wanted = |row: &&Row| match part {
            CopyPart::Range(range) => range.0 == key_of(row) % RANGES,
            CopyPart::Keys(keys) => keys.column(0).as_primitive::<Int64Type>().values().contains(&key_of(row)),
        };
        // Whoever asked may have stopped reading.
        let _ = out.send(rows(own.batch(own.rows.values().filter(is_wanted)))).await;
        Ok(!dice.one_in(15))
    }
}
