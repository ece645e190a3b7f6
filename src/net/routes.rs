//! The routes: `/metrics`, `/`, `/-/healthy` and `/-/ready`. None changes any state.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, StatusCode,
    header::{ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY},
    http::request::Parts,
};

use super::negotiate;
use crate::{export::prometheus, sampler::Handle};

pub type Response = hyper::Response<Full<Bytes>>;

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn plain(status: StatusCode, text: &'static str) -> Response {
    reply(status, "text/plain; charset=utf-8", text)
}

fn not_sampling() -> Response {
    plain(StatusCode::SERVICE_UNAVAILABLE, "The counters are not being read.\n")
}

pub async fn respond(request: &Parts, sampler: &Handle) -> Response {
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "Only GET and HEAD are allowed.\n");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri.path() {
        "/metrics" => metrics(&request.headers, sampler).await,
        "/-/healthy" | "/-/ready" if sampler.is_alive() => plain(StatusCode::OK, "OK\n"),
        "/-/healthy" | "/-/ready" => not_sampling(),
        "/" => reply(
            StatusCode::OK,
            "text/html; charset=utf-8",
            "<!doctype html><title>pmu-exporter</title><a href=\"metrics\">Metrics</a>\n",
        ),
        _ => plain(StatusCode::NOT_FOUND, "Not found. The metrics are at /metrics.\n"),
    }
}

fn gzip(body: &[u8]) -> io::Result<Vec<u8>> {
    // Higher levels take three times as long to save a little.
    let mut encoder = GzEncoder::new(Vec::with_capacity(body.len() / 6), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

async fn metrics(headers: &HeaderMap, sampler: &Handle) -> Response {
    let Some(snapshot) = sampler.snapshot().await else { return not_sampling() };
    let (format, compress) = (negotiate::format(headers), negotiate::wants_gzip(headers));
    let text = prometheus::encode(&snapshot, format).map_err(io::Error::other);
    let Ok(body) = text.and_then(|text| if compress { gzip(text.as_bytes()) } else { Ok(text.into_bytes()) })
    else {
        return plain(StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be encoded.\n");
    };
    let mut response = reply(StatusCode::OK, format.content_type(), body);
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
    if compress {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}
