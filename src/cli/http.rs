//! Probes, metrics and status over HTTP.

use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use super::app::App;
use crate::grpc::server::Listener;

/// Inside a probe's default time-out of one second.
const READY_TIME: Duration = Duration::from_millis(500);
const CONNECTION_TIME: Duration = Duration::from_secs(10);

pub fn router(app: &App) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/status", get(async |app: State<App>| Json(app.fleet.status())))
        .with_state(app.clone())
}

pub async fn serve(listener: Listener, router: Router) {
    let connection = |stream| {
        let service = TowerToHyperService::new(router.clone());
        let mut builder = http1::Builder::new();
        let served = builder.timer(TokioTimer::new()).keep_alive(false).serve_connection(TokioIo::new(stream), service);
        async { Ok(tokio::time::timeout(CONNECTION_TIME, served).await??) }
    };
    listener.run(connection).await;
}

/// The autoscaler may be waiting for this probe before it calls Refresh, so the probe loads.
async fn ready(app: State<App>) -> (StatusCode, String) {
    match app.fleet.load(READY_TIME).await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

async fn metrics(app: State<App>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.registry).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
