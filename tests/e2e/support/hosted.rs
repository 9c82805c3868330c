//! The stand-ins for hosted catalogs in `tests/python/hosted_catalogs.py`. The tests share one process, in which each has
//! a catalog and a store of its own.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::gateway::Request;
use super::{Pipeline, Process, Scratch, eventually, guarded, installed};

/// The keys of `warehouse.storage` that the AWS stand-ins take, but for the endpoint.
const AWS_KEYS: &str =
    "region: eu-west-1, access_key_id: own, secret_access_key: hunter2-own, session_token: 'hunter2/session+='";

static SERVER: LazyLock<(u16, Process, Scratch)> = LazyLock::new(|| {
    let (mut python, folder) = (guarded(installed("python/bin/python")), Scratch::new("hosted"));
    python.arg("-B").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/hosted_catalogs.py")).arg(&*folder);
    let process = Process::spawn(&mut python);
    let port = eventually(|| {
        let log = process.log();
        assert!(process.is_running(), "{log}");
        log.split_once("serving on port ").and_then(|(_, rest)| rest.split_once('.')?.0.parse().ok()).ok_or(log)
    });
    (port, process, folder)
});

pub struct Hosted {
    pub port: u16,
    pub url: String,
    pub storage_url: String,
}

impl Hosted {
    pub fn start(service: &str) -> Self {
        let started = Request::new(SERVER.0, "POST", &format!("/{service}"), "").send().json();
        let url = format!("http://127.0.0.1:{}{}", started["port"], started["base"].as_str().unwrap());
        let port = started["port"].as_u64().unwrap().try_into().unwrap();
        Self { port, url, storage_url: format!("http://127.0.0.1:{}", started["storage"]) }
    }

    /// `warehouse.storage`, with the user's own AWS keys.
    pub fn aws_storage(&self) -> String {
        format!("storage: {{ endpoint: '{}', {AWS_KEYS} }}", self.storage_url)
    }

    #[track_caller]
    pub fn control(&self, words: &str) -> Value {
        Request::new(self.port, "POST", &format!("/control/{words}"), "").send().json()
    }

    pub fn count(&self, what: &str) -> u64 {
        self.control("state")["counts"][what].as_u64().unwrap_or(0)
    }

    /// Each is `BUCKET/KEY`.
    pub fn files(&self) -> Vec<String> {
        serde_json::from_value(self.control("state")["files"].take()).unwrap()
    }

    #[track_caller]
    pub fn assert_no_breach(&self) {
        assert_eq!(self.control("state")["breaches"], json!([]));
    }

    /// Has the readers go through the catalog, if its store is S3.
    pub fn attach(&self, pipeline: &Pipeline) {
        pipeline.read_through(&json!({
            "uri": format!("http://127.0.0.1:{}/reader", self.port),
            "s3.endpoint": self.storage_url,
            "s3.region": "eu-west-1",
            "s3.access-key-id": "reader",
            "s3.secret-access-key": "reader",
        }));
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = Request::new(self.port, "POST", "/control/state", "").send().text();
            eprintln!("{}\n{}", state.split("\"files\"").next().unwrap_or_default(), SERVER.1.log());
        }
    }
}
