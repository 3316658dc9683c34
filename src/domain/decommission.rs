//! What a decommission has left in the cloud.

use serde::{Deserialize, Serialize};

use super::{
    Millis,
    ids::{Region, ServerId},
};

/// The leader reads the cloud for this once no machine is on its way out any more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    pub read_at: Millis,
    /// Every server that has our `--provider` name, whether or not a machine has it.
    pub servers: Vec<LeftoverServer>,
    /// Each with the reason.
    pub unread_regions: Vec<(Region, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftoverServer {
    pub region: Region,
    pub id: ServerId,
    pub name: String,
    pub flavor: String,
    pub status: String,
}
