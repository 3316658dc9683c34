//! Which machines a search or an order is for. The commands, the API and the pages share it.

use serde::{Deserialize, Serialize};

/// Every part that is given must match, and all but `q` must match whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Text in the id, server id, address, cluster, zone, image or error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub q: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offering: Option<String>,
    /// A name or an id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// One state, or several with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The reason code of a finding that `stuck` shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The id of a finding that `stuck` shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
    /// Those that an order has put in a roll, or that a roll is replacing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rolling: bool,
    /// Those that `/outdated` shows as outdated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outdated: bool,
    /// An order's filter with no other part must set this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    pub filter: Filter,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Only machines that changed after this `revision`, oldest change first.
    pub changed_after: Option<u64>,
}

impl Filter {
    /// A form sends the fields that nobody filled in too, so an empty part counts as not given.
    pub fn from_pairs<K: Serialize, V: Serialize + AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, String> {
        let given: Vec<_> = pairs
            .into_iter()
            .filter(|(_, value)| !value.as_ref().trim().is_empty())
            .collect();
        let query = serde_urlencoded::to_string(given).expect("they are pairs of text");
        serde_urlencoded::from_str(&query)
            .map_err(|error| format!("the filter cannot be read: {error}"))
    }

    pub fn to_query(&self) -> String {
        serde_urlencoded::to_string(self).expect("a filter is plain data")
    }

    /// The name and the value of each part that is given.
    pub fn parts(&self) -> Vec<(String, String)> {
        url::form_urlencoded::parse(self.to_query().as_bytes())
            .into_owned()
            .collect()
    }
}

impl Search {
    pub fn from_query(query: &str) -> Result<Self, String> {
        let mut search = Self::default();
        let mut parts = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let not_a_number = |_| format!("{name} must be a whole number");
            match &*name {
                "offset" => search.offset = value.parse().map_err(not_a_number)?,
                "limit" => search.limit = Some(value.parse().map_err(not_a_number)?),
                "changed_after" => {
                    search.changed_after = Some(value.parse().map_err(not_a_number)?)
                }
                _ => parts.push((name, value)),
            }
        }
        search.filter = Filter::from_pairs(parts)?;
        Ok(search)
    }
}
