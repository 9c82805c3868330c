//! The `source` section of the pipeline file.

use std::path::{Path, PathBuf};

use alluvia_model::{Error, Located, Result, Secret, edit_hint, split_scheme};
use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

const PARAMETERS: [&str; 7] = ["user", "password", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];
/// Other drivers' parameters for what Alluvia decides by itself. None of them protects anything.
const OVERRULED: [&str; 7] =
    ["allowpublickeyretrieval", "characterencoding", "charset", "loc", "parsetime", "servertimezone", "useunicode"];
const SSL_MODES: [&str; 5] = ["disabled", "preferred", "required", "verify_ca", "verify_identity"];
/// The largest packet that a server sends.
pub const MAX_PACKET_BYTES: usize = 1 << 30;
const KEEPALIVE: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MysqlConfig {
    /// MySQL 5.7 to 9, or MariaDB 10.6 and later. The server is recognized under either word.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// `mysql://user:password@host:port/database`, with the `mysql` client's TLS options as parameters.
    pub url: Located<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Mysql,
    Mariadb,
}

/// How to reach the server.
#[derive(Clone)]
pub struct Endpoint {
    pub options: OptsBuilder,
    pub tls: Option<SslOpts>,
    /// Go on in the clear if the server has no TLS that can be used.
    pub is_tls_optional: bool,
    /// Its tables keep their names in the warehouse.
    pub database: Option<String>,
    /// For messages; it has no secret.
    pub address: String,
    /// A folder for what the server sends in one piece and memory cannot hold.
    pub scratch: PathBuf,
}

impl MysqlConfig {
    /// The URL's database, as the URL spells it. A server that ignores the case of names lists its tables under the
    /// same name in lower case.
    pub fn database(&self) -> Option<String> {
        self.endpoint(Path::new("")).ok()?.database
    }

    pub(crate) fn endpoint(&self, folder: &Path) -> Result<Endpoint> {
        Endpoint::parse(self.url.expose(), folder).map_err(|error| error.at(self.url.line))
    }
}

impl Endpoint {
    /// No error quotes the URL: a badly escaped password can end up in any part of it.
    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let malformed = || {
            Error::config("`source.url` is not a MySQL URL").remedy(
                "write mysql://user:password@host:3306/database, with special characters in the password percent-encoded",
            )
        };
        let (scheme, rest) = split_scheme(text).ok_or_else(malformed)?;
        let url = Url::parse(&format!("{scheme}://{rest}")).map_err(|_| malformed())?;
        if !matches!(url.scheme(), "mysql" | "mysql2" | "mariadb")
            || url.fragment().is_some()
            || url.path().contains('@')
        {
            return Err(malformed());
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| malformed());
        let host = match url.host().ok_or_else(malformed)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let port = url.port().unwrap_or(3306);
        let database = Some(decode(url.path().trim_start_matches('/'))?).filter(|name| !name.is_empty());

        let mut values: [Option<String>; 7] = Default::default();
        for (name, value) in url.query_pairs() {
            let name = name.to_lowercase().replace('_', "-").replace("sslmode", "ssl-mode");
            if OVERRULED.contains(&name.as_str()) {
                continue;
            }
            let at = PARAMETERS.iter().position(|known| *known == name).ok_or_else(|| {
                Error::config("`source.url` has an unknown parameter").remedy(edit_hint(&name, PARAMETERS))
            })?;
            values[at] = Some(value.into_owned());
        }
        let [user, password, mode, files @ ..] = values;
        let [authority, certificate, key, socket] = files.map(|path| path.map(|path| folder.join(path)));
        let default_mode = if authority.is_some() { "verify_ca" } else { "preferred" };
        let mode = mode.map_or_else(|| default_mode.to_owned(), |mode| mode.to_lowercase().replace('-', "_"));
        let tls = tls_options(&mode, authority, certificate, key)?.filter(|_| socket.is_none());

        let socket = socket.map(|path| path.display().to_string());
        let address = socket.clone().unwrap_or_else(|| format!("{host}:{port}"));
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port)
            .user(Some(user.unwrap_or(decode(url.username())?)))
            .pass(password.or(url.password().map(decode).transpose()?))
            .db_name(database.clone())
            .socket(socket)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(MAX_PACKET_BYTES));
        Ok(Self {
            options,
            tls,
            is_tls_optional: mode == "preferred",
            database,
            address,
            scratch: std::env::temp_dir(),
        })
    }
}

fn tls_options(
    mode: &str,
    authority: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
) -> Result<Option<SslOpts>> {
    let identity = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate.into(), key.into())),
        (None, None) => None,
        _ => return Err(Error::config("`ssl-cert` and `ssl-key` go together").remedy("give both in `source.url`")),
    };
    let has_authority = authority.is_some();
    let options = SslOpts::default()
        .with_client_identity(identity)
        .with_disable_built_in_roots(has_authority)
        .with_root_certs(authority.into_iter().map(Into::into).collect());
    match mode {
        "disabled" => Ok(None),
        "preferred" | "required" => Ok(Some(options.with_danger_accept_invalid_certs(true))),
        "verify_ca" if has_authority => Ok(Some(options.with_danger_skip_domain_validation(true))),
        "verify_ca" => Err(Error::config("`ssl-mode=verify_ca` needs a certificate authority")
            .remedy("add `ssl-ca=FILE` to `source.url`, or use `verify_identity`")),
        "verify_identity" => Ok(Some(options)),
        _ => Err(Error::config("`source.url` has an unknown `ssl-mode`").remedy(edit_hint(mode, SSL_MODES))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_the_url_are_percent_decoded() {
        let endpoint = Endpoint::parse("mysql://a%40b:p%2Fw@[::1]:3307/my%20shop", Path::new("/")).unwrap();
        let options = mysql_async::Opts::from(endpoint.options);
        assert_eq!((options.user(), options.pass(), options.db_name()), (Some("a@b"), Some("p/w"), Some("my shop")));
        assert_eq!((options.ip_or_hostname(), options.tcp_port()), ("::1", 3307));
    }

    #[test]
    fn the_urls_of_other_tools_mean_the_same() {
        for url in [
            " MySQL://u:p@h/d\r",
            "mysql+pymysql://u:p@h/d?charset=utf8mb4",
            "jdbc:mariadb://h:3306/d?user=u&password=p&sslMode=PREFERRED&serverTimezone=UTC",
        ] {
            let options = mysql_async::Opts::from(Endpoint::parse(url, Path::new("/")).unwrap().options);
            assert_eq!((options.user(), options.pass(), options.db_name()), (Some("u"), Some("p"), Some("d")), "{url}");
        }
    }

    #[test]
    fn a_refused_url_is_never_quoted() {
        let urls = ["postgres://u:hunter2@h/d", "mysql://u:12/hunter2@h/d", "mysql://u:1?hunter2@h", "hunter2"];
        for url in urls {
            let error = Endpoint::parse(url, Path::new("/")).err().unwrap();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
