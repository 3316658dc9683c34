//! What we know about one service in one region: its URL, and whether it answers.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::Instant;
use url::Url;

use super::{Service, reply::Reply};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region},
};

/// A service that has given no good answer for this long gets one request at a time,
/// so that its operations use neither the workers nor the budget that other regions need.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Endpoint {
    pub discovered_url: Option<Url>,
    /// Since when requests have gone out with no good answer coming back.
    silent_since: Option<Instant>,
    latest_probe: Option<Probe>,
    latest_fault: Option<Fault>,
}

/// The one request that a silent service gets at a time.
struct Probe {
    sent_at: Instant,
    guard: Weak<()>,
}

/// A probe is in flight for as long as its sender holds this guard.
pub type ProbeGuard = Arc<()>;

impl Probe {
    fn allows_next(&self) -> bool {
        self.sent_at.elapsed() >= PROBE_INTERVAL && self.guard.strong_count() == 0
    }
}

impl Endpoint {
    pub fn is_silent(&self) -> bool {
        self.silent_since
            .is_some_and(|since| since.elapsed() >= SILENCE_TIMEOUT)
    }

    /// Fails if the service is silent and no probe is due. Returns a guard if the request is a
    /// probe.
    pub fn admit_request(
        &mut self,
        service: Service,
        region: &Region,
    ) -> Outcome<Option<ProbeGuard>> {
        if !self.is_silent() {
            return Ok(None);
        }
        if self.latest_probe.as_ref().is_none_or(Probe::allows_next) {
            let guard = Arc::new(());
            self.latest_probe = Some(Probe {
                sent_at: Instant::now(),
                guard: Arc::downgrade(&guard),
            });
            return Ok(Some(guard));
        }
        let cause = match &self.latest_fault {
            Some(fault) => fault.cause().to_owned(),
            None => format!("{service} in {region} is not answering"),
        };
        Err(Fault::transient(Code::CloudUnavailable, cause))
    }

    pub fn record_request(&mut self) {
        if self.silent_since.is_none() {
            self.silent_since = Some(Instant::now());
        }
    }

    pub fn record_reply(&mut self, reply: &Outcome<Reply>) {
        self.latest_fault = match reply {
            Ok(reply) if reply.status.is_server_error() => Some(reply.fault()),
            Ok(_) => None,
            Err(fault) => Some(fault.clone()),
        };
        if self.latest_fault.is_none() {
            self.silent_since = None;
        }
    }
}
