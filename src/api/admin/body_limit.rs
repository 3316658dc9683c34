//! Reads request bodies a few at a time, each within limits on its size and its time.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use tokio::sync::Semaphore;

use super::Refusal;

/// Room for an order that names half a million machines.
const MAX_BODY_BYTES: usize = 32 << 20;
const SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(15);
const BODIES_AT_ONCE: usize = 2;

/// The state that `read_body` needs.
pub fn turns() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BODIES_AT_ONCE))
}

pub async fn read_body(
    State(turns): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let reading = async {
        let turn = turns.acquire().await;
        let bytes = axum::body::to_bytes(body, MAX_BODY_BYTES).await.ok()?;
        // A large body keeps its turn until the request has been answered.
        let kept_turn = (bytes.len() > SMALL_BODY_BYTES).then_some(turn);
        Some((kept_turn, bytes))
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, reading)
        .await
        .ok()
        .flatten();
    let Some((_turn, bytes)) = read else {
        return Err(Refusal::BadRequest(format!(
            "a request may have {} MiB, and must arrive within {BODY_TIMEOUT:?}",
            MAX_BODY_BYTES >> 20
        )));
    };
    Ok(next.run(Request::from_parts(head, bytes.into())).await)
}
