//! HTTP.

pub mod address;
mod negotiate;
mod routes;
pub mod server;
