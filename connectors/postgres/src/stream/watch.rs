//! Makes sure, before each commit, that nothing changed a followed table without the log saying so.
//!
//! The log has no DDL, so only the catalog shows it, and that is current while the stream may be far behind. If the
//! fingerprints are as they were, under a snapshot that sees every transaction received, then there was no DDL up to
//! the stream's place, and that place is safe.
//!
//! If one differs, the DDL lies somewhere between the last safe place and now, and no place in between is known to be
//! on either side of it. So the table takes its new shape at once, and nothing is committed before the *horizon*: a
//! marker in the log, with the catalog read alike just before and just after it. The rows on the way come in older
//! layouts, which [`super::mapping`] fits to the new shape. At the horizon the stream has caught up with the
//! fingerprints, and needs no new look at a catalog that may have moved on again. That is why a stream that is behind
//! still commits under constant DDL.
//!
//! A table is known by its id in the catalog, so it is followed through a rename.

use std::sync::Arc;

use alluvia_model::{Comparison, LogPoint, Micros, Result};

use super::drift::{Evidence, Question};
use super::followers::Followers;
use super::turnover;
use crate::catalog::{self, Catalog, Publishing, Stamp, Table};
use crate::connection::{Connection, Target, literal, silence};
use crate::copy::ExportedSnapshot;
use crate::decode::pgoutput::RelationColumn;
use crate::visibility::{Unseen, Visibility};
use crate::wal;

/// How often a look starts over because the catalog moved around its marker. After that, the horizon is left open.
const ATTEMPTS: usize = 3;

pub struct Watch<'a> {
    connection: Connection,
    target: Arc<Target>,
    unseen: &'a Unseen,
    publishing: Publishing,
    /// The snapshot under which the catalog was last read.
    visibility: Option<Visibility>,
    pub reflects_before: u32,
    /// An expression over the followed tables' catalog rows, and its value when they were last read.
    digest: Option<(String, Option<i64>)>,
    horizon: Option<Horizon>,
}

struct Horizon {
    point: LogPoint,
    /// By the source's clock.
    time: Micros,
    /// The catalog was read alike on both sides of it.
    is_sealed: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        connection: Connection,
        target: Arc<Target>,
        unseen: &'a Unseen,
        publishing: Publishing,
        reflects_before: u32,
    ) -> Self {
        unseen.clear();
        Self { connection, target, unseen, publishing, visibility: None, reflects_before, digest: None, horizon: None }
    }

    pub fn horizon(&self) -> Option<LogPoint> {
        self.horizon.as_ref().map(|horizon| horizon.point)
    }

    pub fn received(&self, xid: u32) {
        if !self.visibility.as_ref().is_some_and(|visibility| visibility.sees(xid)) {
            self.unseen.add(xid);
        }
    }

    /// Reads tables that are to be followed. Their fingerprints hold for the transactions from the point given.
    pub async fn describe(&mut self, names: &[&str]) -> Result<(Catalog, LogPoint)> {
        self.digest = None;
        let mut catalog = Catalog::read(&mut self.connection, &self.publishing, Some(names)).await?;
        catalog.prepare_generations(&mut self.connection).await?;
        Ok((catalog, wal::insert_point(&mut self.connection).await?))
    }

    pub async fn describe_type(&mut self, sent: &RelationColumn) -> Result<(Stamp, Comparison)> {
        catalog::describe_type(&mut self.connection, sent.type_oid, sent.modifier).await
    }

    /// Says whether the stream may commit at `point`, which is its place, between transactions.
    pub async fn may_commit_at(&mut self, point: LogPoint, followers: &mut Followers) -> Result<bool> {
        self.cover(point, followers).await?;
        if self.horizon.as_ref().is_some_and(|horizon| horizon.point > point || !horizon.is_sealed) {
            return Ok(false);
        }
        // What is put at the horizon comes before the commit, and after every transaction so far.
        let time = self.horizon.take().map_or(0, |horizon| horizon.time);
        followers.settle((LogPoint(point.0.saturating_sub(1)), time)).await?;
        Ok(true)
    }

    /// Makes the fingerprints show all DDL that the transactions received so far had to wait for.
    pub async fn see_received(&mut self, followers: &mut Followers) -> Result<()> {
        if self.unseen.is_empty() { Ok(()) } else { self.look(followers).await }
    }

    /// Makes the fingerprints at least as new as the stream, which is at `point`.
    pub async fn cover(&mut self, point: LogPoint, followers: &mut Followers) -> Result<()> {
        let is_within = self.horizon.as_ref().is_some_and(|horizon| horizon.is_sealed && point <= horizon.point);
        if is_within && self.unseen.is_empty() { Ok(()) } else { self.look(followers).await }
    }

    pub async fn look(&mut self, followers: &mut Followers) -> Result<()> {
        for _ in 0..ATTEMPTS {
            if !self.compare(followers).await? {
                self.horizon.iter_mut().for_each(|horizon| horizon.is_sealed = true);
                break;
            }
            let time = wal::clock(&mut self.connection).await?;
            self.horizon = Some(Horizon { point: wal::mark(&mut self.connection).await?, time, is_sealed: false });
        }
        Ok(())
    }

    /// Brings each follower up to the catalog. Says whether one changed in a way that needs a horizon.
    async fn compare(&mut self, followers: &mut Followers) -> Result<bool> {
        let visibility = self.unseen.begin(&mut self.connection).await?;
        let catalog = self.read_if_changed(followers).await?;
        let snapshot = self.share_if_attached(catalog.as_ref(), followers).await?;
        self.connection.query("COMMIT").await?;
        let mut needs_horizon = false;
        if let Some(mut catalog) = catalog {
            if !catalog.prepare_generations(&mut self.connection).await? {
                self.digest = None;
                for follower in followers.iter() {
                    let same = catalog
                        .tables
                        .get_mut(&follower.name)
                        .filter(|it| it.fingerprint.oid == follower.fingerprint.oid);
                    same.into_iter().for_each(|table| table.fingerprint.keep_formulas(&follower.fingerprint));
                }
            }
            for table in followers.tables() {
                let found = followers
                    .get(table)
                    .and_then(|follower| Some((follower, catalog.by_oid(follower.fingerprint.oid)?)));
                let mut evidence = match found {
                    Some((follower, found)) => self.gather(found, Question::all(&follower.fingerprint, found)).await?,
                    None => Evidence::default(),
                };
                evidence.snapshot = snapshot.clone().map(|snapshot| (snapshot, visibility.clone()));
                needs_horizon |= followers.update(table, &catalog, &evidence).await?;
            }
        }
        self.unseen.clear();
        self.reflects_before = visibility.oldest_running;
        self.visibility = Some(visibility);
        Ok(needs_horizon)
    }

    /// Keeps the open transaction's snapshot if a leaf may have to be read under it.
    async fn share_if_attached(
        &mut self,
        catalog: Option<&Catalog>,
        followers: &Followers,
    ) -> Result<Option<Arc<ExportedSnapshot>>> {
        let mut pairs = followers.iter().filter_map(|it| Some((it, catalog?.by_oid(it.fingerprint.oid)?)));
        if !pairs.any(|(it, found)| turnover::attached(&it.fingerprint, &found.fingerprint).next().is_some()) {
            return Ok(None);
        }
        let shared = ExportedSnapshot::share(&mut self.connection, self.target.clone(), self.publishing.clone());
        Ok(Some(shared.await?.into()))
    }

    async fn read_if_changed(&mut self, followers: &Followers) -> Result<Option<Catalog>> {
        if let Some((expression, before)) = &self.digest
            && self.connection.evaluate::<(Option<i64>,)>(expression).await?.0 == *before
        {
            return Ok(None);
        }
        let names: Vec<_> = followers.iter().map(|follower| follower.name.as_str()).collect();
        // A partition is found by its id only once it has been detached.
        let partitions = followers.iter().flat_map(|follower| &follower.fingerprint.parts).map(|part| part.oid);
        let oids: Vec<_> = followers.iter().map(|follower| follower.fingerprint.oid).chain(partitions).collect();
        let catalog = Catalog::read_either(&mut self.connection, &self.publishing, &names, &oids).await?;
        let expression = catalog.digest_expression(self.connection.version);
        let (digest,) = self.connection.evaluate(&expression).await?;
        self.digest = Some((expression, digest));
        Ok(Some(catalog))
    }

    /// Asks the tables themselves what their catalog rows cannot tell. A lock or a missing right just gives no proof.
    async fn gather(&mut self, table: &Table, questions: Vec<(u32, Question)>) -> Result<Evidence> {
        let mut evidence = Evidence::default();
        for (oid, question) in questions {
            let Some(relation) = table.relation(oid) else { continue };
            let test = match question {
                Question::IsEmpty => format!("pg_relation_size({oid}) = 0"),
                Question::HasOldRows => format!(
                    "EXISTS (SELECT FROM (SELECT xmin AS writer FROM ONLY {} LIMIT 10000) head \
                     WHERE age(writer) > age('{}'::xid)) AND {}::regclass = {oid}",
                    relation.sql_name,
                    self.reflects_before,
                    literal(&relation.sql_name),
                ),
            };
            match self.connection.query(&format!("SET LOCAL lock_timeout = '200ms'; SELECT {test}")).await {
                Ok(answer) if answer.concat() == ["t"] => evidence.add(oid, question),
                Err(fault) if !fault.is_of_statement() => return Err(fault.error),
                _ => {}
            }
        }
        Ok(evidence)
    }

    /// Fails unless the walsender has a reason for its silence. It answers nothing while it decodes a large
    /// transaction that is not ours; one that seems to wait for log or for us has frozen or lost its connection.
    pub async fn expect_busy(&mut self, walsender: i32) -> Result<()> {
        let is_busy = format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE pid = {walsender} \
             AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity'))"
        );
        if self.connection.evaluate::<(bool,)>(&is_busy).await?.0 { Ok(()) } else { Err(silence()) }
    }
}
