//! The launches that a Create has written down, each named by the host key that it carried.

use serde::{Deserialize, Serialize};

use super::server::HostKey;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launches {
    /// Every launch that may have reached the cloud.
    #[serde(rename = "launches")]
    pub sent: Vec<HostKey>,
    /// The launch whose server became the machine's.
    #[serde(rename = "taken_launch")]
    pub taken: Option<HostKey>,
}

impl Launches {
    /// Whether the launch with this key may have made a server which the Create did not take.
    ///
    /// A copy of the server that the Create took has that server's key, and is not spare. Format 1
    /// did not note which launch was taken.
    pub fn is_spare(&self, key: &HostKey, has_succeeded: bool) -> bool {
        let was_taken = match &self.taken {
            Some(taken) => taken == key,
            None => has_succeeded,
        };
        self.sent.contains(key) && !was_taken
    }
}
