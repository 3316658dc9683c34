//! Fetches a public document, within a time limit and a size limit.

use std::time::Duration;

use url::Url;

use crate::activities::with_causes;

/// The real price catalogue is about 8 MB.
const MAX_BYTES: usize = 64 << 20;

pub(super) async fn download(url: Url, timeout: Duration) -> Result<Vec<u8>, String> {
    let describe = |error: reqwest::Error| with_causes(&error);
    let client = reqwest::Client::builder()
        .timeout(timeout)
        .build()
        .map_err(describe)?;
    let mut reply = client
        .get(url)
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(describe)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err(format!("the answer is larger than {} MiB", MAX_BYTES >> 20));
        }
    }
    Ok(body)
}
