//! Requests to a REST catalog, with its prefix and a current login.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvia_model::{Error, Result};
use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::http::{Reply, Request, parse_url, persist};
use super::login::Login;
use super::throttle::Throttle;
use crate::catalog::CatalogConfig;
use crate::storage::{StorageConfig, Whereabouts};

const DELEGATION: &str = "x-iceberg-access-delegation";
const OWN_HEADERS: [&str; 5] = ["host", "connection", "content-length", "content-type", "transfer-encoding"];
/// A shorter value of a header is no secret, and hiding it would garble a message.
const SHORTEST_SECRET: usize = 6;

pub struct Client {
    pub config: CatalogConfig,
    /// For `/v1`, with the file's headers.
    base: Request,
    login: Login,
    throttle: Throttle,
    settings: OnceLock<Settings>,
    has_transactions: AtomicBool,
}

/// What the catalog says of itself.
pub struct Settings {
    prefix: String,
    pub storage: Whereabouts,
    pub has_credentials_endpoint: bool,
}

fn headers_of(config: &CatalogConfig) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in config.headers.iter() {
        let refuse = |what: &str, remedy: &str| Error::config(what).remedy(remedy).at(name.line);
        let text = value.expose().trim();
        let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
        let (name, mut value) = HeaderName::from_bytes(name.as_bytes()).ok().zip(value).ok_or_else(|| {
            refuse("this cannot be sent as a header", "write it as `name: value`, in ASCII and on one line")
        })?;
        if name == DELEGATION {
            return Err(refuse("Alluvia sends this header itself", "set `vended_credentials: true` instead"));
        }
        if OWN_HEADERS.contains(&name.as_str()) {
            return Err(refuse("Alluvia sends this header itself", "remove it"));
        }
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

impl Client {
    /// Makes no request. `folder` is where relative paths start.
    pub fn new(config: &CatalogConfig, storage: &StorageConfig, folder: &Path) -> Result<Self> {
        let mut url = parse_url(&config.url)?;
        url.set_path(&format!("{}/v1", url.path().trim_end_matches('/').trim_end_matches("/v1")));
        url.set_query(None);
        // Word by word, as a refusal may echo only what follows `Bearer` or `Basic`.
        let words = config.headers.iter().flat_map(|(_, value)| value.expose().split_whitespace());
        let secrets = words.filter(|word| word.len() >= SHORTEST_SECRET).map(str::to_owned).collect();
        let base = Request { method: Method::GET, url, headers: headers_of(config)?, body: Bytes::new(), secrets };
        Ok(Self {
            config: config.clone(),
            login: Login::new(config, storage, folder, &base)?,
            base,
            throttle: Throttle::new(config.max_requests_per_second.as_ref().map(|rate| rate.value)),
            settings: OnceLock::new(),
            has_transactions: (!config.kind.is_hosted()).into(),
        })
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        let request = self.request(path)?;
        persist(|| self.send(&request))
    }

    /// As [`Self::get`], and asks for storage credentials. That is much more work for the catalog.
    pub fn get_with_credentials(&self, path: &str) -> Result<Reply> {
        let mut request = self.request(path)?;
        request.headers.insert(DELEGATION, HeaderValue::from_static("vended-credentials"));
        persist(|| self.send(&request))
    }

    /// Sends it again only if it was not carried out.
    pub fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        let mut request = Request { method: Method::POST, body: body.to_string().into(), ..self.request(path)? };
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.send(&request)
    }

    pub fn post_persistently(&self, path: &str, body: &Value) -> Result<Reply> {
        persist(|| self.post(path, body))
    }

    /// Known after the first request.
    pub fn has_transactions(&self) -> bool {
        self.has_transactions.load(Ordering::Relaxed)
    }

    pub fn lacks_transactions(&self) {
        self.has_transactions.store(false, Ordering::Relaxed);
    }

    pub fn is_plain_http(&self) -> bool {
        self.base.url.scheme() == "http"
    }

    pub fn settings(&self) -> Result<&Settings> {
        match self.settings.get() {
            Some(settings) => Ok(settings),
            None => self.read_settings().map(|settings| self.settings.get_or_init(|| settings)),
        }
    }

    fn request(&self, path: &str) -> Result<Request> {
        Ok(self.under_base(format!("{}/{path}", self.settings()?.prefix).trim_start_matches('/')))
    }

    /// `path` is encoded already, and may have a query.
    fn under_base(&self, path: &str) -> Request {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut request = self.base.clone();
        request.url.set_path(&format!("{}/{path}", self.base.url.path()));
        request.url.set_query(query);
        request
    }

    fn read_settings(&self) -> Result<Settings> {
        let CatalogConfig { kind, warehouse, prefix, .. } = &self.config;
        let mut request = self.under_base("config");
        if let Some(warehouse) = warehouse {
            request.url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let reply = persist(|| self.send(&request))?;
        if !reply.is_success() || !reply.body.is_object() {
            return Err(self.failed("read the settings", &reply));
        }
        let endpoints: Vec<_> = reply.body["endpoints"].as_array().into_iter().flatten().collect();
        let has = |ending: &str| endpoints.iter().any(|it| it.as_str().is_some_and(|it| it.ends_with(ending)));
        // A catalog that lists no endpoints may still lack this one, which the first attempt shows.
        if !endpoints.is_empty() && !has("/transactions/commit") {
            self.lacks_transactions();
        }
        let (defaults, overrides) = (&reply.body["defaults"], &reply.body["overrides"]);
        let prefix = overrides["prefix"].as_str().or(prefix.as_deref()).or(defaults["prefix"].as_str());
        Ok(Settings {
            prefix: prefix
                .map_or_else(|| kind.usual_prefix(warehouse.as_deref()), |it| it.trim_matches('/').to_owned()),
            storage: Whereabouts::default().with(defaults).with(overrides),
            has_credentials_endpoint: has("/credentials"),
        })
    }

    fn send(&self, request: &Request) -> Result<Reply> {
        let once = || {
            let mut request = request.clone();
            self.login.authorize(&mut request)?;
            request.send().map(|reply| (reply, request))
        };
        let mut reply = self.throttle.send(&format_args!("the catalog {self}"), || match once()? {
            (reply, refused) if reply.is(&[401, 419]) && self.login.forget(&refused) => Ok(once()?.0),
            (reply, _) => Ok(reply),
        })?;
        reply.is_from_hosted = self.config.kind.is_hosted();
        Ok(reply)
    }

    /// A refusal is mended outside the pipeline, which meanwhile keeps trying.
    pub fn failed(&self, doing: &str, reply: &Reply) -> Error {
        let is_about_signature = ["signature", "security token", "scoped"].iter().any(|it| reply.message.contains(it));
        let remedy = match reply.status.map(|status| status.as_u16()) {
            Some(401 | 419) => self.login.remedy(),
            Some(403) if self.config.signs() && is_about_signature => self.login.remedy(),
            Some(403) => "let these credentials create and change namespaces and tables",
            Some(200..=399 | 404) => "check `url`, `warehouse` and `prefix` under `catalog`",
            _ => "check `catalog.url`, and the catalog's health and log",
        };
        Error::transient(format!("cannot {doing} in the catalog {self}: {}", reply.why())).remedy(remedy)
    }
}

impl Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = &self.base.url;
        write!(f, "{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches("/v1"))
    }
}
