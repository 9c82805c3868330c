//! SeaweedFS, which serves S3 and an Iceberg REST catalog. It takes ten seconds to accept its first write, so the tests
//! share one server, each through its own gateways and under its own pipeline names.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::gateway::{Gateway, Request};
use super::postgres::reserve_port;
use super::scratch::installed;
use super::{Pipeline, Postgres, Process, Scratch, Signal, dedent, guarded, wait_until};

pub const KEY: &str = "test-key";
pub const SECRET: &str = "test-secret-hunter2";
/// The catalog's own, which takes only Iceberg's names.
pub const TABLE_BUCKET: &str = "warehouse";
pub const PLAIN_BUCKET: &str = "plain";
/// Needs no credentials.
pub const OPEN_BUCKET: &str = "open";

const PORTS: [&str; 9] = [
    "s3.port",
    "s3.port.iceberg",
    "master.port",
    "master.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "s3.port.grpc",
];

pub struct Seaweed {
    pub s3: Gateway,
    pub catalog: Gateway,
    server: Arc<Server>,
}

static SHARED: LazyLock<(Arc<Server>, Scratch)> = LazyLock::new(|| {
    let folder = Scratch::new("seaweed");
    (Server::start(&folder).into(), folder)
});

struct Server {
    ports: Vec<(u16, UdpSocket)>,
    process: Process,
}

impl Server {
    fn start(folder: &Path) -> Self {
        let (weed, has_buckets) = (installed("seaweedfs/bin/weed"), folder.join("commands").exists());
        let open = ["Read", "Write", "List"].map(|action| format!("{action}:{OPEN_BUCKET}"));
        let identities = json!({ "identities": [
            { "name": "test", "credentials": [{ "accessKey": KEY, "secretKey": SECRET }], "actions": ["Admin"] },
            { "name": "anonymous", "actions": open },
        ] });
        fs::write(folder.join("s3.json"), identities.to_string()).unwrap();
        let ports: Vec<_> = PORTS.iter().map(|_| reserve_port()).collect();
        let mut server = guarded(&weed);
        server.current_dir(folder).args(include_str!("../../../scripts/seaweedfs.options").split_whitespace());
        let process =
            Process::spawn(server.args(PORTS.iter().zip(&ports).map(|(name, (port, _))| format!("-{name}={port}"))));
        let [_, catalog, master, master_grpc] = std::array::from_fn(|at| ports[at].0);
        wait_until("SeaweedFS is up", || {
            assert!(process.is_running(), "{}", process.log());
            Request::new(catalog, "GET", "/v1/config", "").send().is_success()
        });
        if has_buckets {
            return Self { ports, process };
        }

        let commands = folder.join("commands");
        let plain = [PLAIN_BUCKET, OPEN_BUCKET].map(|name| format!("s3.bucket.create -name {name}\n")).concat();
        fs::write(&commands, format!("s3tables.bucket -create -name {TABLE_BUCKET} -account 000000000000\n{plain}"))
            .unwrap();
        let mut shell = guarded(&weed);
        shell.current_dir(folder).args(["shell", &format!("-master=127.0.0.1:{master}.{master_grpc}")]);
        Process::run(shell.stdin(fs::File::open(commands).unwrap())).ok().says("created bucket open");
        Self { ports, process }
    }
}

impl Seaweed {
    pub fn start() -> Self {
        Self::before(SHARED.0.clone())
    }

    /// A server of its own, which goes on from any that has used this folder.
    pub fn in_folder(folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        Self::before(Server::start(folder).into())
    }

    fn before(server: Arc<Server>) -> Self {
        Self { s3: Gateway::to(server.ports[0].0), catalog: Gateway::to(server.ports[1].0), server }
    }

    /// Only for a server of its own.
    pub fn stop(self) {
        self.server.process.signal(Signal::TERM);
        self.server.process.wait();
    }

    /// The keys of `warehouse.storage`, without their braces.
    pub fn storage(&self) -> String {
        format!("endpoint: '{}', region: us-east-1, access_key_id: {KEY}, secret_access_key: {SECRET}", self.s3.url())
    }

    /// The `warehouse` section for S3 and the REST catalog, with more keys of the section and of `catalog`.
    pub fn section(&self, location: &str, settings: &str, catalog: &str) -> String {
        let (storage, url) = (self.storage(), self.catalog.url());
        format!(
            "warehouse: {{ location: '{location}', storage: {{ {storage} }}, catalog: {{ type: rest, url: '{url}', {catalog} }}, {settings} }}\n"
        )
    }

    /// PyIceberg's settings for S3, past the gateway.
    pub fn reader_settings(&self) -> Value {
        let endpoint = format!("http://127.0.0.1:{}", self.server.ports[0].0);
        json!({ "s3.endpoint": endpoint, "s3.region": "us-east-1", "s3.access-key-id": KEY, "s3.secret-access-key": SECRET })
    }

    /// A pipeline in the table bucket, with more keys of its `warehouse` section.
    pub fn pipeline(&self, source: &Postgres, name: &str, yaml: &str, settings: &str) -> Pipeline {
        let section = self.section(&format!("s3://{TABLE_BUCKET}"), settings, "");
        let pipeline = source.pipeline(&format!("name: {name}\n{}{section}", dedent(yaml)));
        self.attach(&pipeline);
        pipeline
    }

    /// Has the readers go through the REST catalog.
    pub fn attach(&self, pipeline: &Pipeline) {
        let mut settings = self.reader_settings();
        settings["uri"] = format!("http://127.0.0.1:{}", self.server.ports[1].0).into();
        pipeline.read_through(&settings);
    }
}
