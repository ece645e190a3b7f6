//! A small HTTP client, and the text format.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::TcpStream,
    time::Duration,
};

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

/// `request` is a method and a path; each of `headers` ends in CRLF.
pub fn http(address: &str, request: &str, headers: &str) -> io::Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(format!("{request} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").as_bytes())?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    let head = String::from_utf8_lossy(&bytes[..end]).to_lowercase();
    Ok(Response { status: head[9..12].parse().unwrap(), head, body: bytes[end + 4..].to_vec() })
}

pub struct Scrape {
    pub text: String,
    pub series: BTreeMap<String, f64>,
}

impl Scrape {
    pub fn parse(body: Vec<u8>) -> Self {
        let text = String::from_utf8(body).unwrap();
        let mut series = BTreeMap::new();
        for (name, value) in
            text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap())
        {
            let value: f64 = value.parse().unwrap();
            assert!(value.is_finite() && series.insert(name.to_owned(), value).is_none(), "{name}");
        }
        Self { text, series }
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> f64 {
        *self.series.get(name).unwrap_or_else(|| panic!("no {name} in\n{}", self.text))
    }

    /// Whether any series has `part` in its name or labels.
    pub fn has(&self, part: &str) -> bool {
        self.series.keys().any(|name| name.contains(part))
    }
}
