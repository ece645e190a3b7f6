//! `--web.config.file`, in the format of Prometheus's exporter-toolkit. A key that is not here is refused.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use super::{
    secret::{Secret, Secrets},
    value::{List, Text, Word},
};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a mapping with keys such as `tls_server_config`")]
pub struct WebFile {
    pub tls_server_config: TlsServer,
    pub http_server_config: HttpServer,
    /// bcrypt hashes, by user.
    pub basic_auth_users: Secrets,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a mapping with keys such as `cert_file`")]
pub struct TlsServer {
    pub cert: Option<Secret>,
    pub cert_file: Option<PathBuf>,
    pub key: Option<Secret>,
    pub key_file: Option<PathBuf>,
    pub client_ca: Option<Secret>,
    pub client_ca_file: Option<PathBuf>,
    pub client_auth_type: Word<ClientAuth>,
    pub client_allowed_sans: List<Text>,
    pub min_version: Option<Word<TlsVersion>>,
    pub max_version: Option<Word<TlsVersion>>,
}

/// The toolkit's two other kinds accept any certificate, and are not supported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    NoClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TlsVersion {
    Tls10,
    Tls11,
    Tls12,
    Tls13,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a mapping with `headers`")]
pub struct HttpServer {
    /// It allows HTTP/2 and does not demand it, so either value is met by HTTP/1.1.
    #[serde(rename = "http2")]
    pub _http2: bool,
    pub headers: BTreeMap<String, Text>,
}
