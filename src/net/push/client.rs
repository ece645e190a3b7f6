//! Sends one OTLP request, over HTTP or as a unary gRPC call.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, header::HeaderValue};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore};

use super::{
    MAX_REPLY_BYTES,
    reply::{self, Reply},
};
use crate::{
    config::otlp::{Compression, Otlp, Protocol},
    diagnostic::with_causes,
    net::{
        gzip,
        pem::{Pem, provider},
    },
};

pub struct Client(legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

fn tls_config(otlp: &Otlp) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    match &otlp.tls.ca_file {
        Some(path) => roots = Pem::read(path)?.roots()?,
        None if otlp.url.scheme_str() == Some("https") => {
            _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
        }
        None => {}
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.with_root_certificates(roots);
    let Some((chain, key)) = otlp.tls.cert_file.as_ref().zip(otlp.tls.key_file.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    let config = builder.with_client_auth_cert(Pem::read(chain)?.certificates()?, Pem::read(key)?.key()?);
    config.map_err(|error| format!("{} does not go with {}: {error}", key.display(), chain.display()))
}

/// A message as it goes on the wire.
pub fn pack(message: Vec<u8>, otlp: &Otlp) -> io::Result<Bytes> {
    let compressed = otlp.compression == Compression::Gzip;
    let payload = if compressed { gzip(&message)? } else { message };
    Ok(match otlp.protocol {
        Protocol::Http => payload.into(),
        Protocol::Grpc => {
            [&[u8::from(compressed)], &(payload.len() as u32).to_be_bytes()[..], &payload].concat().into()
        }
    })
}

impl Client {
    /// Reads the certificates. It connects when it first sends.
    pub fn new(otlp: &Otlp) -> Result<Self, String> {
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls_config(otlp)?).https_or_http();
        let is_grpc = otlp.protocol == Protocol::Grpc;
        let connector =
            if is_grpc { connector.enable_http2().build() } else { connector.enable_http1().build() };
        Ok(Self(legacy::Client::builder(TokioExecutor::new()).http2_only(is_grpc).build(connector)))
    }

    pub async fn send(&self, body: Bytes, otlp: &Otlp) -> Reply {
        match tokio::time::timeout(otlp.timeout, self.exchange(body, otlp)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => {
                Reply::Refused("the answer is over 4 MiB".into())
            }
            Ok(Err(error)) => Reply::TryAgain { why: with_causes(&*error), after: None },
            Err(_) => Reply::TryAgain { why: format!("no answer in {:?}", otlp.timeout), after: None },
        }
    }

    async fn exchange(
        &self,
        body: Bytes,
        otlp: &Otlp,
    ) -> Result<Reply, Box<dyn std::error::Error + Send + Sync>> {
        let mut request = Request::post(&otlp.url).body(Full::new(body))?;
        let headers = request.headers_mut();
        headers.insert(
            "user-agent",
            HeaderValue::from_static(concat!("pmu-exporter/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(otlp.headers.clone());
        let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
        let (content_type, encoding) = match otlp.protocol {
            Protocol::Http => ("application/x-protobuf", "content-encoding"),
            Protocol::Grpc => ("application/grpc", "grpc-encoding"),
        };
        set("content-type", content_type);
        if otlp.compression == Compression::Gzip {
            set(encoding, "gzip");
        }
        if otlp.protocol == Protocol::Grpc {
            set("te", "trailers");
        }
        let (mut head, body) = self.0.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        let interpret = if otlp.protocol == Protocol::Grpc { reply::of_grpc } else { reply::of_http };
        Ok(interpret(head.status, &head.headers, &body.to_bytes()))
    }
}
