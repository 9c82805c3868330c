//! What the server is, whether its settings will do, and where its log ends.

use std::collections::HashMap;

use alluvia_model::{Error, ErrorKind, Finding, Result, Verdict};

use crate::catalog::{Collation, TableName};
use crate::config::Endpoint;
use crate::connection::{Connection, TextRow};
use crate::decode::Charsets;
use crate::position::Place;
use crate::sql::Dialect;
use crate::wire::RawConnection;

pub type Version = (u16, u16, u16);

/// From this version on, MySQL logs what foreign keys do, unless it is told to leave them to InnoDB.
const LOGS_CASCADES: Version = (9, 6, 0);

const SETTINGS: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'log_bin',
    'binlog_format', 'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'gtid_mode',
    'innodb_native_foreign_keys', 'read_only', 'wsrep_on', 'binlog_row_image', 'binlog_expire_logs_seconds',
    'binlog_expire_logs_auto_purge', 'expire_logs_days', 'innodb_flush_log_at_trx_commit', 'sync_binlog', 'basedir',
    'aurora_version', 'max_binlog_total_size', 'binlog_space_limit')";

const DEFAULT_COLLATIONS: &str =
    "SELECT character_set_name, default_collate_name FROM information_schema.character_sets";

pub struct Server {
    pub endpoint: Endpoint,
    pub is_mariadb: bool,
    pub charsets: Charsets,
    pub version: Version,
    settings: HashMap<String, String>,
    /// By character set.
    default_collations: HashMap<String, Collation>,
    /// `binlog-do-db` and `binlog-ignore-db`, each as one text with commas.
    filters: [String; 2],
}

impl Server {
    /// Refuses a server whose log cannot be followed.
    pub async fn inspect(endpoint: &Endpoint) -> Result<(Self, Connection)> {
        let (mut server, mut connection) = Self::read(endpoint).await?;
        if let Some(unmet) = server.requirements().into_iter().find(|finding| finding.verdict == Verdict::Failed) {
            return Err(Error::caused(ErrorKind::Fatal, unmet.cause));
        }
        server.read_filters(&mut connection).await?;
        Ok((server, connection))
    }

    /// Takes the server as it is, whatever its settings and the user's rights are.
    pub async fn visit(endpoint: &Endpoint) -> Result<(Self, Connection)> {
        let (mut server, mut connection) = Self::read(endpoint).await?;
        server.read_filters(&mut connection).await.ok();
        Ok((server, connection))
    }

    async fn read(endpoint: &Endpoint) -> Result<(Self, Connection)> {
        let mut connection = Connection::open(endpoint).await?;
        let rows = connection.rows(SETTINGS).await?;
        let settings: HashMap<_, _> = rows.iter().map(|row| (row.text(0), row.text(1))).collect();
        let is_mariadb = settings.get("version").is_some_and(|version| version.contains("MariaDB"));
        let (endpoint, version) = (endpoint.clone(), connection.0.server_version());
        let defaults = connection.rows(DEFAULT_COLLATIONS).await?;
        let defaults = defaults.iter().map(|row| Collation::named(&row.text(1), &row.text(0)));
        let default_collations = defaults.map(|collation| (collation.charset.clone(), collation)).collect();
        let (charsets, filters) = Default::default();
        Ok((Self { endpoint, is_mariadb, charsets, version, settings, default_collations, filters }, connection))
    }

    async fn read_filters(&mut self, connection: &mut Connection) -> Result<()> {
        let status = self.log_status(connection).await?;
        self.filters = [2, 3].map(|at| status.text(at));
        Ok(())
    }

    /// Fails if the address has passed to another server since this one was inspected.
    pub async fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.endpoint).await?;
        let id = connection.row(&format!("SELECT @@{}", self.id_setting())).await?.text(0);
        self.confirm_id(&id).map(|()| connection)
    }

    /// The same, for reading the binlog.
    pub async fn connect_raw(&self) -> Result<RawConnection> {
        let mut connection = RawConnection::open(&self.endpoint).await?;
        let id = connection.value(&format!("SELECT @@{}", self.id_setting())).await?;
        self.confirm_id(&id).map(|()| connection)
    }

    fn confirm_id(&self, id: &str) -> Result<()> {
        if id == self.id() { Ok(()) } else { Err(Error::transient("another server has taken the source's place")) }
    }

    pub fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }

    fn id_setting(&self) -> &'static str {
        if self.is_mariadb { "server_id" } else { "server_uuid" }
    }

    pub fn id(&self) -> &str {
        self.setting(self.id_setting())
    }

    pub fn has_gtids(&self) -> bool {
        self.is_mariadb || self.setting("gtid_mode") == "ON"
    }

    /// Whether a binlog file written by this version has the changes that foreign keys made.
    pub fn logs_cascades(&self, file_version: Version) -> bool {
        !self.is_mariadb && file_version >= LOGS_CASCADES && self.setting("innodb_native_foreign_keys") != "ON"
    }

    /// Whether a session can ask that what foreign keys do sets off triggers, by `enable_cascade_triggers`.
    pub fn may_fire_triggers_by_cascade(&self) -> bool {
        self.version >= (9, 7, 0) && self.logs_cascades(self.version)
    }

    /// Whether it keeps definitions in InnoDB, as MySQL does from version 8 on, rather than in files.
    pub fn has_dictionary(&self) -> bool {
        !self.is_mariadb && self.version >= (8, 0, 0)
    }

    /// Whether rows in the log may end with an index's own columns. MySQL had stopped logging those by the time that it
    /// could put a hidden key before the others.
    pub fn logs_index_columns(&self) -> bool {
        self.is_mariadb || self.version < (8, 0, 30)
    }

    /// Whether InnoDB's tables and the binlog are sure to have the same transactions after a crash.
    pub fn is_crash_safe(&self) -> bool {
        ["innodb_flush_log_at_trx_commit", "sync_binlog"].iter().all(|name| ["1", ""].contains(&self.setting(name)))
    }

    /// A collation's full name, if the server's weights for it tell which texts are equal.
    pub fn weighable(&self, collation: &Collation) -> Option<String> {
        let collation =
            if collation.rule.is_empty() { self.default_collations.get(&collation.charset)? } else { collation };
        // MariaDB has MySQL's names only as other names for collations of its own.
        let is_alias = self.is_mariadb && collation.rule.starts_with("0900");
        (collation.has_one_level() && !is_alias).then(|| format!("{}_{}", collation.charset, collation.rule))
    }

    pub fn folds_names(&self) -> bool {
        self.setting("lower_case_table_names") != "0"
    }

    /// How the server writes SQL under our own session settings.
    pub fn dialect(&self) -> Dialect {
        Dialect { is_mariadb: self.is_mariadb, folds_names: self.folds_names(), ..Dialect::default() }
    }

    pub fn table_name(&self, database: &str, table: &str) -> TableName {
        TableName::new(database, table, self.folds_names())
    }

    pub fn has_log(&self) -> bool {
        self.setting("log_bin") == "ON"
    }

    /// The settings without which nothing can be followed.
    pub fn requirements(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.version < if self.is_mariadb { (10, 6, 0) } else { (5, 7, 0) } {
            let what = format!("the source is version {}", self.setting("version"));
            findings.push(Finding::failed(what, "upgrade to MySQL 5.7 or MariaDB 10.6, or later"));
        }
        findings.push(if self.has_log() {
            Finding::ok("log_bin is ON")
        } else {
            let remedy = "start the server with --log-bin --binlog-format=ROW --server-id=1";
            Finding::failed("the source writes no binlog (log_bin is OFF)", remedy)
        });
        // A server without this setting has only the row format.
        findings.push(match self.setting("binlog_format") {
            "ROW" | "" => Finding::ok("binlog_format is ROW"),
            format => Finding::failed(
                format!("the source's binlog_format is {format}"),
                "SET GLOBAL binlog_format = 'ROW'; put it in the server's settings too, and reconnect the writers",
            ),
        });
        findings
    }

    /// A replica that does not log what it applies would look like a database where nothing happens.
    pub async fn check_replica(&self, connection: &mut Connection) -> Result<()> {
        if [self.setting("log_slave_updates"), self.setting("log_replica_updates")].contains(&"ON") {
            return Ok(());
        }
        let channels = match self.version {
            _ if self.is_mariadb => "ALL SLAVES",
            version if version < (8, 0, 22) => "SLAVE",
            _ => "REPLICA",
        };
        // MariaDB shows its channels only with SLAVE MONITOR, and its count of running ones to anyone.
        let sources = connection.try_rows(&format!("SHOW {channels} STATUS")).await.unwrap_or_default();
        let running =
            connection.rows("SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0").await?;
        let is_applying = self.setting("wsrep_on") == "ON"
            || !running.is_empty()
            || sources.iter().any(|source| source.says(&["Slave_SQL_Running", "Replica_SQL_Running"], "Yes"));
        if !is_applying && (sources.is_empty() || self.setting("read_only") == "OFF") {
            return Ok(());
        }
        Err(Error::fatal("the source is a replica that does not log the changes it applies")
            .remedy("start it with --log-slave-updates, or read from its primary"))
    }

    /// Every transaction that has committed is before this place. The last few may not be visible to readers yet.
    pub async fn log_end(&self, connection: &mut Connection) -> Result<Place> {
        let status = self.log_status(connection).await?;
        Place::new(&status.text(0), status.number(1))
    }

    async fn log_status(&self, connection: &mut Connection) -> Result<TextRow> {
        let is_renamed = !self.is_mariadb && self.version >= (8, 2, 0);
        connection.row(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await
    }

    /// Whether the binlog has this database's rows.
    pub fn logs(&self, database: &str) -> bool {
        let lists = |list: &String| list.split(',').any(|name| self.table_name(name, "").database == database);
        let [only, ignored] = &self.filters;
        if only.is_empty() { !lists(ignored) } else { lists(only) }
    }

    /// Where each binlog file ends, oldest first.
    pub async fn log_files(&self, connection: &mut Connection) -> Result<Vec<Place>> {
        let rows = connection.rows("SHOW BINARY LOGS").await?;
        rows.iter().map(|row| Place::new(&row.text(0), row.number(1))).collect()
    }
}
