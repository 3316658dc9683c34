//! Which shard is calling. Every part of BigFleet has a certificate from one CA, so the CA alone
//! does not prove that the caller is a shard.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use percent_encoding::percent_decode_str;
use tonic::{Extensions, Status};

use crate::{
    api::shards::{Session, Shards},
    domain::{
        ids::ShardId,
        shards::{BY_HAND, Caller},
    },
};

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
    /// The shard whose own address the peer has dialled.
    pub address_of: Option<ShardId>,
    /// Opened at the first call.
    pub session: Arc<OnceLock<Arc<Session>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whoever can connect.
    Anyone,
    ShardsOnly,
}

impl Access {
    /// Returns the connection's session, if the caller may call at all. For a mutation, `claimed`
    /// is the request's `shard_id`.
    pub fn admit(
        self,
        shards: &Arc<Shards>,
        extensions: &Extensions,
        claimed: Option<&str>,
    ) -> Result<Arc<Session>, Status> {
        let peer = extensions
            .get::<Peer>()
            .ok_or_else(|| Status::internal("the connection has no peer"))?;
        let caller = match self {
            Self::ShardsOnly => certified_caller(peer, claimed)?,
            Self::Anyone => peer
                .address_of
                .clone()
                .map_or(Caller::Shared, Caller::Named),
        };
        peer.is_proven.store(true, Ordering::Relaxed);
        Ok(peer
            .session
            .get_or_init(|| shards.open_session(caller))
            .clone())
    }
}

fn certified_caller(peer: &Peer, claimed: Option<&str>) -> Result<Caller, Status> {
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
    Ok(if shard == BY_HAND {
        Caller::Person
    } else {
        Caller::Named(ShardId::new(shard))
    })
}

pub fn shard_id_from_uris(uris: &[String]) -> Option<String> {
    let [only] = uris else { return None };
    let id = only
        .strip_prefix(SHARD_PREFIX)
        .filter(|id| !id.is_empty())?;
    let decoded = percent_decode_str(id).decode_utf8().ok()?;
    Some(decoded.into_owned())
}
