//! Streams a List's reply from records that are already encoded.
//!
//! tonic would first copy half a million records into one buffer, and would hold a thread and
//! 150 MB meanwhile.

use std::{
    iter::Peekable,
    pin::Pin,
    task::{Context, Poll},
    vec::IntoIter,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use prost::encoding::encode_varint;
use tonic::Status;

use crate::api::inventory::Run;

/// Runs shorter than this are joined, since each chunk costs a frame and a write.
const SHORT_BYTES: usize = 16 << 10;
/// Short runs are joined until their chunk has this size.
const JOINED_BYTES: usize = 4 * SHORT_BYTES;
/// The first byte of a gRPC frame.
const NOT_COMPRESSED: u8 = 0;
/// `MachineList`'s field 2, with a length.
const REVISION_TAG: u8 = 2 << 3 | 2;

/// The handler puts this body in its response's extensions, and the server sends the body in place
/// of the message.
#[derive(Clone)]
pub struct ListBody {
    /// gRPC's frame header and the revision, until they are sent.
    opening: Vec<u8>,
    runs: Peekable<IntoIter<Run>>,
    has_ended: bool,
}

impl ListBody {
    pub fn new(runs: Vec<Run>, revision: &[u8]) -> Result<Self, Status> {
        let mut field = vec![REVISION_TAG];
        encode_varint(revision.len() as u64, &mut field);
        field.extend_from_slice(revision);
        let run_bytes: usize = runs.iter().map(|run| run.as_ref().len()).sum();
        let length = u32::try_from(field.len() + run_bytes)
            .map_err(|_| Status::resource_exhausted("the list is over 4 GiB; set max_results"))?;
        let opening = [&[NOT_COMPRESSED][..], &length.to_be_bytes(), &field].concat();
        Ok(Self {
            opening,
            runs: runs.into_iter().peekable(),
            has_ended: false,
        })
    }

    fn next_chunk(&mut self) -> Bytes {
        let mut joined = std::mem::take(&mut self.opening);
        while joined.len() < JOINED_BYTES
            && let Some(run) = self.runs.next_if(|run| run.as_ref().len() < SHORT_BYTES)
        {
            joined.extend_from_slice(run.as_ref());
        }
        if joined.is_empty() {
            self.runs.next().map(Bytes::from_owner).unwrap_or_default()
        } else {
            joined.into()
        }
    }
}

impl Body for ListBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let chunk = self.next_chunk();
        if !chunk.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        if self.has_ended {
            return Poll::Ready(None);
        }
        self.has_ended = true;
        let mut trailers = HeaderMap::new();
        let added = Status::ok("").add_header(&mut trailers);
        Poll::Ready(Some(added.map(|()| Frame::trailers(trailers))))
    }
}
