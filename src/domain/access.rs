//! Whether we can still get in: the servers to try, and the credentials that run out.

use std::{collections::HashSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Millis, machine::Host, machine_spec::MachineSpec, millis, text};

const EXPIRY_NOTICE: Duration = Duration::from_hours(14 * 24);
/// Few enough that a jump host takes them for no attack.
const SAMPLE_SIZE: usize = 8;

/// What a process says of its own credentials. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    /// Absent in a front end, and on the fake backend.
    pub cloud: Option<CloudCredential>,
    /// Why the process could not obey the latest order to sign in again.
    pub sign_in_error: Option<SignInError>,
    /// Only those that are near.
    pub expiries: Vec<Expiry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudCredential {
    /// Such as `user ana`.
    pub name: String,
    /// No later than when the process read the credential for its current token.
    pub signed_in_at: Millis,
    /// When it took the place of another, if the process has seen that.
    pub changed_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignInError {
    /// When the order was given.
    pub ordered_at: Millis,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expiry {
    /// Such as `the client certificate in /etc/kubeconfigs/prod.yaml`.
    pub what: String,
    pub at: Millis,
}

impl Credentials {
    pub fn signed_in_at(&self) -> Option<Millis> {
        self.cloud.as_ref().map(|cloud| cloud.signed_in_at)
    }
}

impl Expiry {
    pub fn is_near(&self, now: Millis) -> bool {
        self.near_since() <= now
    }

    pub fn near_since(&self) -> Millis {
        self.at.saturating_sub(millis(EXPIRY_NOTICE))
    }

    pub fn in_words(&self, now: Millis) -> String {
        let verb = if self.at > now { "expires" } else { "expired" };
        format!("{} {verb} at {} UTC", self.what, text::format_time(self.at))
    }
}

/// Takes the first server of each kind, since one key, image or region can fail alone. The rest of
/// the sample is the first of the other servers.
pub fn sample<T>(servers: Vec<T>, parts: impl Fn(&T) -> (&MachineSpec, &Host)) -> Vec<T> {
    let mut kinds = HashSet::new();
    let (mut sample, others): (Vec<_>, Vec<_>) = servers.into_iter().partition(|server| {
        let (spec, host) = parts(server);
        let key = host
            .built_from
            .as_ref()
            .map(|build| (build.key_pair.clone(), build.key_fingerprint.clone()));
        kinds.insert((key, host.image_id().map(str::to_owned), spec.region.clone()))
    });
    sample.extend(others);
    sample.truncate(SAMPLE_SIZE);
    sample
}
