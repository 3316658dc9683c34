//! Bounds the time and the memory that requests take, from their first byte to their answer.

use std::{
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Sleep,
};
use tonic::Status;

use super::identity::Peer;

/// A request this small takes none of the shared bytes. A shard's calls are a few kilobytes, so the
/// shard is served however many large requests other clients hold open.
const FREE_BYTES: usize = 64 << 10;
/// A connection that has made no good call gets this for all its requests together.
const UNPROVEN_BYTES: usize = 256 << 10;
/// About what a request's task and buffers take.
const OVERHEAD_BYTES: usize = 16 << 10;
pub const SHARED_BYTES: usize = 64 << 20;
/// Only a Configure has any large part, and a List's filter grows fourfold as it is decoded.
const MAX_OTHER_BYTES: usize = FREE_BYTES;
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(15);

/// A request's part of the shared bytes. The request keeps its share until it is answered.
#[derive(Clone, Default)]
struct Share(Arc<Mutex<Vec<OwnedSemaphorePermit>>>);

pub struct Intake {
    body: tonic::body::Body,
    received: usize,
    /// The bytes that are still arriving on the whole connection. Absent once the connection has
    /// made a good call.
    unproven_bytes: Option<Arc<AtomicUsize>>,
    shared: Arc<Semaphore>,
    share: Share,
    may_be_large: bool,
    /// Set on the first wait, which most requests never have.
    timeout: Option<Pin<Box<Sleep>>>,
}

impl Intake {
    pub fn wrap(
        mut request: http::Request<tonic::body::Body>,
        shared: Arc<Semaphore>,
    ) -> http::Request<tonic::body::Body> {
        let peer = request
            .extensions()
            .get::<Peer>()
            .filter(|peer| !peer.is_proven.load(Ordering::Relaxed));
        let unproven_bytes = peer.map(|peer| peer.arriving.clone());
        let share = Share::default();
        let may_be_large = request.uri().path().ends_with("/Configure");
        request.extensions_mut().insert(share.clone());
        let intake = |body| Self {
            body,
            received: 0,
            unproven_bytes,
            shared,
            share,
            may_be_large,
            timeout: None,
        };
        request.map(|body| tonic::body::Body::new(intake(body)))
    }

    /// Counts `bytes` against the limits, and fails if the request is over a limit.
    fn reserve(&mut self, bytes: usize) -> Result<(), Status> {
        self.received += bytes;
        let unproven_bytes = match &self.unproven_bytes {
            Some(arriving) => arriving.fetch_add(bytes, Ordering::Relaxed) + bytes,
            None => 0,
        };
        if self.received > MAX_OTHER_BYTES && !self.may_be_large {
            return Err(Status::invalid_argument(format!(
                "the request has over {MAX_OTHER_BYTES} bytes"
            )));
        }
        if self.received > FREE_BYTES || unproven_bytes > UNPROVEN_BYTES {
            let permit = u32::try_from(bytes)
                .ok()
                .and_then(|bytes| self.shared.clone().try_acquire_many_owned(bytes).ok());
            let permit = permit.ok_or_else(|| {
                Status::resource_exhausted("too many large requests are under way")
            })?;
            let Share(permits) = &self.share;
            permits
                .lock()
                .expect("no holder of this lock panics")
                .push(permit);
        }
        Ok(())
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        if let Some(arriving) = &self.unproven_bytes {
            arriving.fetch_sub(self.received, Ordering::Relaxed);
        }
    }
}

impl Body for Intake {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            if self.timeout.is_none() {
                self.reserve(OVERHEAD_BYTES)?;
            }
            let timeout = self
                .timeout
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(ARRIVAL_TIMEOUT)));
            ready!(timeout.as_mut().poll(context));
            return Poll::Ready(Some(Err(Status::deadline_exceeded(
                "the request took too long to arrive",
            ))));
        };
        Poll::Ready(frame.map(|frame| {
            let frame = frame?;
            let bytes = frame.data_ref().map_or(0, Bytes::len);
            self.reserve(bytes).map(|()| frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
