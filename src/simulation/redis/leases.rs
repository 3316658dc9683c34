//! Checks that Redis takes no write from a worker whose operation another worker has taken over.

use std::collections::HashMap;

use super::frames;
use crate::simulation::report::{Promise, breach};

/// For each operation, the leases that Redis has taken a write under, oldest first.
#[derive(Default)]
pub struct Leases(HashMap<Vec<u8>, Vec<Vec<u8>>>);

impl Leases {
    /// Only `save.lua` and `renew.lua` answer "yes". Both take the operation first, then the lease.
    pub fn check_script(&mut self, arguments: &[&[u8]], reply: &[u8]) {
        if reply != frames::string(r#""yes""#) {
            return;
        }
        let (operation, lease) = (arguments[0], arguments[1]);
        let used = self.0.entry(operation.into()).or_default();
        match used.iter().position(|known| known == lease) {
            None => used.push(lease.into()),
            Some(index) if index + 1 == used.len() => {}
            Some(_) => {
                let operation = String::from_utf8_lossy(operation);
                breach(
                    Promise::Fenced,
                    format!("{operation} took a write under a stale lease"),
                );
            }
        }
    }
}
