//! Which shard is calling. Every part of BigFleet has a certificate from one CA, so the CA alone
//! does not prove that the caller is a shard.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use percent_encoding::percent_decode_str;
use tonic::{Extensions, Status};

use crate::domain::call::Token;

const SHARD_PREFIX: &str = "bigfleet://shard/";

/// One connection's other end.
#[derive(Clone, Default)]
pub struct Peer {
    /// The URI SANs of its certificate.
    pub uris: Arc<[String]>,
    /// Set once the peer has made a call that it was allowed to make.
    pub is_proven: Arc<AtomicBool>,
    /// While the peer is unproven, the bytes of its requests that are still arriving.
    pub arriving: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whoever can connect.
    Anyone,
    ShardsOnly,
}

impl Access {
    pub fn check_read(self, extensions: &Extensions) -> Result<(), Status> {
        self.check(extensions, None)
    }

    pub fn check_mutation(
        self,
        extensions: &Extensions,
        token: Option<&Token>,
    ) -> Result<(), Status> {
        let claimed = token.map_or("", |token| token.shard.as_str());
        self.check(extensions, Some(claimed))
    }

    fn check(self, extensions: &Extensions, claimed: Option<&str>) -> Result<(), Status> {
        let peer = extensions
            .get::<Peer>()
            .ok_or_else(|| Status::internal("the connection has no peer"))?;
        if self == Self::ShardsOnly {
            let shard = shard_id_from_uris(&peer.uris).ok_or_else(|| {
                let rule = format!("exactly one URI SAN, {SHARD_PREFIX}<shard_id>");
                Status::permission_denied(format!(
                    "the certificate must have {rule}; it has {:?}",
                    peer.uris
                ))
            })?;
            if claimed.is_some_and(|claimed| claimed != shard) {
                return Err(Status::permission_denied(format!(
                    "the certificate is shard {shard:?}'s, and the request has another shard_id"
                )));
            }
        }
        peer.is_proven.store(true, Ordering::Relaxed);
        Ok(())
    }
}

pub fn shard_id_from_uris(uris: &[String]) -> Option<String> {
    let [only] = uris else { return None };
    let id = only
        .strip_prefix(SHARD_PREFIX)
        .filter(|id| !id.is_empty())?;
    let decoded = percent_decode_str(id).decode_utf8().ok()?;
    Some(decoded.into_owned())
}
