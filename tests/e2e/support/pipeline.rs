//! A pipeline file in a folder of its own, and the commands on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::Value;

use super::process::Capture;
use super::{Daemon, Output, Postgres, Process, Scratch, Source, Status, TableStatus, dedent, guarded};

const SHOWN_RUNS: usize = 3;
const DEFAULTS: [&str; 4] =
    ["name: shop", "warehouse:\n  location: ./warehouse", "commit_interval: 100ms", "listen: 127.0.0.1:0"];

/// The binary under test. `ALLUVIA_TEST_BINARY` names another, such as an earlier release.
pub fn binary() -> PathBuf {
    std::env::var_os("ALLUVIA_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_alluvia").into(), PathBuf::from)
}

/// The [`binary`], with no arguments yet.
pub fn alluvia() -> Command {
    guarded(binary())
}

/// When a test fails, this prints the logs of its last runs.
#[derive(Clone)]
pub struct Pipeline(Arc<Shared>);

struct Shared {
    source: Mutex<Arc<dyn Source>>,
    /// Runs the queries that tables are compared with.
    oracle: Mutex<Option<Postgres>>,
    variables: Mutex<BTreeMap<String, String>>,
    runs: Mutex<Vec<Arc<Capture>>>,
    folder: Scratch,
}

impl Pipeline {
    pub fn new(source: impl Source + 'static, yaml: &str) -> Self {
        let (address, source) = (source.address(), Mutex::new(Arc::new(source) as Arc<dyn Source>));
        let (oracle, variables, runs) = Default::default();
        let pipeline = Self(Arc::new(Shared { source, oracle, variables, runs, folder: Scratch::new("pipeline") }));
        pipeline.set_url(&address);
        pipeline.configure(yaml);
        pipeline
    }

    /// Writes the file: this text, dedented, and after it each of [`DEFAULTS`] and `source` that it lacks.
    /// `ALLUVIA_TEST_FORMAT_VERSION` gives it a `format_version` too.
    pub fn configure(&self, yaml: &str) {
        let mut text = dedent(yaml);
        let section = self.source().section();
        for default in [DEFAULTS[0], &section].into_iter().chain(DEFAULTS[1..].iter().copied()) {
            let key = default.split_inclusive(':').next().unwrap();
            if !text.lines().any(|line| line.starts_with(key)) {
                text += &format!("{default}\n");
            }
        }
        if let Ok(version) = std::env::var("ALLUVIA_TEST_FORMAT_VERSION")
            && !text.contains("format_version")
        {
            text = (text.replace("warehouse: {", &format!("warehouse: {{ format_version: {version},")))
                .replace("warehouse:\n", &format!("warehouse:\n  format_version: {version}\n"));
        }
        fs::write(self.file(), text).unwrap();
    }

    /// Sets an environment variable for the commands from now on.
    pub fn set_env(&self, name: &str, value: &str) {
        self.0.variables.lock().unwrap().insert(name.to_owned(), value.to_owned());
    }

    /// Changes how Alluvia reaches the same server: as another role, with TLS or through a proxy.
    pub fn set_url(&self, url: &str) {
        self.set_env("SOURCE_URL", url);
    }

    /// Points Alluvia, the waits and the comparisons at another server.
    pub fn set_source(&self, source: &Postgres) {
        self.read_from(source.clone());
        self.compare_with(source);
    }

    /// Points Alluvia and the waits at another server.
    pub fn read_from(&self, source: impl Source + 'static) {
        self.set_url(&source.address());
        *self.0.source.lock().unwrap() = Arc::new(source);
    }

    /// Has the comparisons run their queries on this server.
    pub fn compare_with(&self, oracle: &Postgres) {
        *self.0.oracle.lock().unwrap() = Some(oracle.clone());
    }

    pub(super) fn source(&self) -> Arc<dyn Source> {
        self.0.source.lock().unwrap().clone()
    }

    pub(super) fn oracle(&self) -> Postgres {
        self.0.oracle.lock().unwrap().clone().expect("a Postgres to compare with")
    }

    pub(super) fn name(&self) -> String {
        let text = fs::read_to_string(self.file()).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix("name:"));
        line.and_then(|rest| rest.split_whitespace().next()).unwrap().to_owned()
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub fn file(&self) -> PathBuf {
        self.folder().join("pipeline.yaml")
    }

    pub fn warehouse(&self) -> PathBuf {
        self.folder().join("warehouse")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder().join(".alluvia")
    }

    pub fn table_folder(&self, table: &str) -> PathBuf {
        self.warehouse().join(self.name()).join(table)
    }

    /// `alluvia COMMAND FILE REST...` for `[COMMAND, REST...]`.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = alluvia();
        command.arg(words[0]).arg(self.file()).args(&words[1..]).envs(&*self.0.variables.lock().unwrap());
        command
    }

    /// Starts a [`Self::command`] in the background.
    pub fn spawn(&self, words: &[&str]) -> Process {
        let process = Process::spawn(&mut self.command(words));
        if words[0] == "run" {
            self.0.runs.lock().unwrap().push(process.capture.clone());
        }
        process
    }

    /// Runs a [`Self::command`] to its end, whatever its exit status.
    #[track_caller]
    pub fn cli(&self, words: &[&str]) -> Output {
        self.spawn(words).wait()
    }

    /// `alluvia run --once`, which must succeed.
    #[track_caller]
    pub fn once(&self) -> Output {
        self.cli(&["run", "--once"]).ok()
    }

    /// Starts the daemon, and does not wait for it.
    pub fn start(&self) -> Daemon {
        Daemon::new(self.clone(), self.spawn(&["run"]))
    }

    /// Starts the daemon and waits for [`Daemon::sync`].
    #[track_caller]
    pub fn start_synced(&self) -> Daemon {
        let daemon = self.start();
        daemon.sync();
        daemon
    }

    /// The rows of `alluvia query`, as JSON objects.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Value> {
        self.cli(&["query", sql, "--format", "json"]).ok().json_lines()
    }

    pub(super) fn try_status(&self) -> Result<Status, String> {
        let output = self.cli(&["status", "--json"]);
        serde_json::from_str(&output.stdout).map_err(|error| format!("{error}: {output}"))
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        self.try_status().unwrap_or_else(|error| panic!("{error}"))
    }

    /// One table of [`Self::status`].
    #[track_caller]
    pub fn table(&self, table: &str) -> TableStatus {
        let status = self.status();
        status.find(table).unwrap_or_else(|| panic!("there is no `{table}` in {status:#?}")).clone()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let (true, Ok(runs)) = (thread::panicking(), self.runs.get_mut()) {
            runs[runs.len().saturating_sub(SHOWN_RUNS)..].iter().for_each(|run| eprintln!("{}", run.tail()));
        }
    }
}
