//! One request to a catalog or its token endpoint, and the reply.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use alluvia_model::{Context, Error, ErrorKind, Located, Result, Secret, root_cause};
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use bytes::Bytes;
use itertools::Itertools;
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, StatusCode, redirect};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::network;

pub const ATTEMPTS: u32 = 7;
const TIMEOUT: Duration = Duration::from_secs(30);
const SHOWN_LETTERS: usize = 400;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// What it carries that a refusal may echo.
    pub secrets: Vec<String>,
}

#[derive(Default)]
pub struct Reply {
    /// `None` if no answer came, and the request may or may not have been carried out.
    pub status: Option<StatusCode>,
    /// It may hold credentials.
    pub body: Value,
    /// Why it is no success, with no secret in it.
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Whether the URL is known to be right, so that a 404 is about what it names.
    pub is_from_hosted: bool,
    /// AWS gives this in a header.
    error_type: String,
}

pub fn parse_url(url: &Located<Secret>) -> Result<Url> {
    let parsed = Url::parse(url.expose().trim()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
    parsed.filter(|it| !url.expose().contains('@') && it.fragment().is_none()).ok_or_else(|| {
        Error::config("this is not the URL of a REST catalog or its token endpoint")
            .remedy("write it as https://host:port/path, and put credentials under `token` or `oauth2`")
            .at(url.line)
    })
}

/// For requests that do no harm when they are repeated.
pub fn persist(send: impl Fn() -> Result<Reply>) -> Result<Reply> {
    for attempt in 1..ATTEMPTS {
        match send()? {
            reply if reply.may_pass() => pause(attempt),
            reply => return Ok(reply),
        }
    }
    send()
}

/// Waits before the next attempt.
pub fn pause(attempt: u32) {
    std::thread::sleep(Duration::from_millis(50 << attempt));
}

impl Request {
    pub fn send(&self) -> Result<Reply> {
        static HTTP: LazyLock<Result<reqwest::Client>> = LazyLock::new(|| {
            // A redirect would take the credentials elsewhere.
            let builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
            builder.user_agent("alluvia").build().context(ErrorKind::Transient, "cannot set up HTTP")
        });
        let request = HTTP.as_ref().map_err(Clone::clone)?.request(self.method.clone(), self.url.clone());
        let request = request.headers(self.headers.clone());
        let request = if self.body.is_empty() { request } else { request.body(self.body.clone()) };
        let answer = network::wait(async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status(), response.headers().clone(), response.bytes().await?))
        })?;
        Ok(match answer {
            Ok((status, headers, body)) => Reply::new(status, &headers, &body, &self.secrets),
            Err(error) => Reply { message: root_cause(&error.without_url()), ..Reply::default() },
        })
    }
}

impl Reply {
    pub fn new(status: StatusCode, headers: &HeaderMap, body: &[u8], secrets: &[String]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let retry_after = header(header::RETRY_AFTER.as_str()).and_then(|wait| {
            let time = |text| SystemTime::try_from(DateTime::from_str(text, Format::HttpDate).ok()?).ok();
            let now = header(header::DATE.as_str()).and_then(time).unwrap_or_else(SystemTime::now);
            wait.parse().ok().map(Duration::from_secs).or_else(|| time(wait)?.duration_since(now).ok())
        });
        let error_type = [body["error"]["type"].as_str(), header("x-amzn-errortype")].into_iter().flatten().join(" ");

        let places = [&body["error"]["message"], &body["error_description"], &body["message"], &body["Message"]];
        let said = places.into_iter().chain([&body["error"]]).find_map(Value::as_str).unwrap_or_default();
        let spellings =
            |secret: &String| [secret.clone(), form_urlencoded::byte_serialize(secret.as_bytes()).collect()];
        // The longest first, as one may be part of another.
        let secrets = secrets.iter().filter(|it| !it.is_empty()).flat_map(spellings).sorted_by_key(String::len).rev();
        let said = secrets.fold(said.to_owned(), |said, secret| said.replace(&secret, "<secret>"));
        let message = said.chars().filter(|it| !it.is_control()).take(SHOWN_LETTERS).collect();
        Self { status: Some(status), body, message, retry_after, is_from_hosted: false, error_type }
    }

    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    pub fn is(&self, statuses: &[u16]) -> bool {
        self.status.is_some_and(|status| statuses.contains(&status.as_u16()))
    }

    pub fn may_pass(&self) -> bool {
        self.status.is_none_or(|status| status.is_server_error()) || self.is(&[408])
    }

    /// Such a request was not carried out. Glue says so with 400.
    pub fn is_throttled(&self) -> bool {
        self.is(&[429]) || (self.is(&[400]) && self.error_type.contains("ThrottlingException"))
    }

    /// Tells the catalog's own word from the 404 of a wrong URL.
    pub fn is_absent(&self) -> bool {
        let is_typed = self.error_type.contains("Table") || self.error_type.contains("Namespace");
        self.is(&[404]) && (is_typed || (self.is_from_hosted && !self.message.is_empty()))
    }

    /// The status and the message.
    pub fn why(&self) -> String {
        let status = self.status.map(|status| status.to_string()).unwrap_or_default();
        format!("{status} {}", self.message).trim().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(status: u16, headers: &[(&'static str, &str)], body: Value) -> Reply {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let secrets = ["hunter2".to_owned(), "hunter2/more+".to_owned()];
        Reply::new(status.try_into().unwrap(), &headers, body.to_string().as_bytes(), &secrets)
    }

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date_of_the_servers_clock() {
        let wait = |text| reply(429, &[("retry-after", text), ("date", "Mon, 01 Jan 2024 00:00:00 GMT")], json!({}));
        let waits = ["7", "Mon, 01 Jan 2024 00:01:30 GMT", "Sun, 31 Dec 2023 00:00:00 GMT", "soon"];
        assert_eq!(waits.map(|it| wait(it).retry_after.map(|it| it.as_secs())), [Some(7), Some(90), None, None]);
    }

    #[test]
    fn a_secret_that_a_refusal_echoes_is_left_out_in_either_spelling() {
        let echo = reply(403, &[], json!({ "message": "token:hunter2/more+\nbody:hunter2%2Fmore%2B hunter2" }));
        assert_eq!(echo.why(), "403 Forbidden token:<secret>body:<secret> <secret>");
    }
}
