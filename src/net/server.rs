//! Accepts connections until told to stop.

use std::{convert::Infallible, pin::pin, time::Duration};

use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use tokio::net::TcpListener;

use super::routes;
use crate::sampler::Handle;

/// Longer than any usual scrape interval, since it also bounds the wait for a kept connection's next request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

pub async fn serve(listener: TcpListener, sampler: Handle, stop: impl Future<Output = ()>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let Ok((stream, _)) = accepted else {
            // Usually a lack of descriptors, which retrying at once would not cure.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let sampler = sampler.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let sampler = sampler.clone();
            async move { Ok::<_, Infallible>(routes::respond(&request.into_parts().0, &sampler).await) }
        });
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, connections.shutdown()).await;
}
