//! Checks that Redis takes no write from a worker whose operation another worker has taken over.

use std::collections::HashMap;

use serde::Deserialize;

use super::frames;
use crate::simulation::report::{Promise, breach};

/// The lease of each operation's latest claim.
#[derive(Default)]
pub struct Leases(HashMap<Vec<u8>, Vec<u8>>);

/// What `claim.lua` answers when it has leased out operations.
#[derive(Deserialize)]
struct Claims {
    claimed: Vec<Claim>,
}

#[derive(Deserialize)]
struct Claim {
    operation: String,
}

impl Leases {
    /// `claim.lua`, `save.lua` and `renew.lua` each take the lease as their second argument. Only the
    /// last two answer "yes", and they take the operation first.
    pub fn check_script(&mut self, arguments: &[&[u8]], reply: &[u8]) {
        let [first, lease, ..] = *arguments else {
            return;
        };
        let text = frames::text(reply);
        if text == br#""yes""# {
            if self.0.get(first).is_none_or(|latest| latest != lease) {
                let operation = String::from_utf8_lossy(first);
                breach(
                    Promise::Fenced,
                    format!("{operation} took a write under a stale lease"),
                );
            }
        } else if let Ok(Claims { claimed }) = serde_json::from_slice(text) {
            for claim in claimed {
                self.0.insert(claim.operation.into(), lease.into());
            }
        }
    }
}
