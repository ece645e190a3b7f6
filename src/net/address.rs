//! `--web.listen-address`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, TcpListener},
};

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address}: {cause}; give --web.listen-address a free HOST:PORT, or :PORT for every interface"
)]
pub struct Error {
    address: String,
    cause: io::Error,
}

pub fn bind(address: &str) -> Result<TcpListener, Error> {
    let bound = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        // The IPv6 wildcard takes IPv4 too, but a host may have IPv6 turned off.
        Some(port) => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))),
        None => TcpListener::bind(address),
    };
    let listener = bound.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|cause| Error { address: address.to_owned(), cause })
}
