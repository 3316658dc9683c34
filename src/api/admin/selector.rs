//! Decides which machines a filter selects.

use std::{collections::HashSet, net::IpAddr};

use regex::bytes::{Regex, RegexBuilder};
use strum::VariantArray;

use super::{Admin, Refusal, views::Filter};
use crate::{
    api::inventory::{Cache, Record},
    domain::{code::Code, ids::ShardId, lifecycle::State, text},
};

const MAX_TEXT_CHARS: usize = 1000;

/// A filter, with all that it needs from the store.
pub struct Selector<'a> {
    filter: &'a Filter,
    states: Option<Vec<State>>,
    address: Option<IpAddr>,
    text: Option<Text<'a>>,
    /// A machine must be in each of these.
    id_sets: Vec<HashSet<String>>,
    /// `None` if shards are not told apart.
    pub first_shard: Option<ShardId>,
}

struct Text<'a> {
    words: &'a str,
    in_any_case: Regex,
}

impl Admin {
    pub(super) async fn selector<'a>(&self, filter: &'a Filter) -> Result<Selector<'a>, Refusal> {
        let states = filter.state.as_deref().map(parse_states).transpose()?;
        let address = filter.address.as_deref().map(parse_address).transpose()?;
        let text = filter.q.as_deref().map(Text::new).transpose()?;
        let code = filter.code.as_deref().map(parse_code).transpose()?;

        let mut id_sets = Vec::new();
        if code.is_some() || filter.finding.is_some() {
            id_sets.push(
                self.subjects_with(code, filter.finding.as_deref().map(str::trim))
                    .await?,
            );
        }
        if filter.outdated {
            id_sets.push(self.outdated_ids().await?);
        }
        if filter.rolling {
            id_sets.push(self.rolling_ids().await?);
        }
        let first_shard = self.first_shard().await?;
        Ok(Selector {
            filter,
            states,
            address,
            text,
            id_sets,
            first_shard,
        })
    }
}

impl Selector<'_> {
    /// The machines that match and that changed after the revision, oldest change first.
    pub fn select<'c>(&self, cache: &'c Cache, after: u64) -> Vec<Record<'c>> {
        let mut found: Vec<_> = cache
            .records
            .after(after)
            .filter(|record| self.matches_exact_parts(record))
            .collect();
        if let Some(text) = &self.text {
            // `prod-1` must not find `prod-10`, nor `10.0.0.1` find `10.0.0.12`.
            let address = text.words.parse().ok();
            let is_named = |record: &Record<'_>| {
                record.cluster() == Some(text.words)
                    || (address.is_some() && record.address() == address)
            };
            if cache.records.after(0).any(|record| is_named(&record)) {
                found.retain(is_named);
            } else {
                found.retain(|record| text.is_in(*record));
            }
        }
        found
    }

    fn matches_exact_parts(&self, record: &Record<'_>) -> bool {
        let filter = self.filter;
        let image = record.image();
        let shard = shard_of(record, self.first_shard.as_ref());
        let zone = record.shared.spec.zone();
        self.states
            .as_ref()
            .is_none_or(|states| states.contains(&record.state))
            && is_wanted(filter.cluster.as_deref(), record.cluster())
            && is_wanted(
                filter.offering.as_deref(),
                Some(record.shared.offering.as_str()),
            )
            && is_wanted(filter.shard.as_deref(), shard)
            && (is_wanted(filter.image.as_deref(), image.map(|image| &*image.name))
                || is_wanted(filter.image.as_deref(), image.map(|image| &*image.id)))
            && filter
                .zone
                .as_ref()
                .is_none_or(|wanted| wanted.trim().eq_ignore_ascii_case(zone))
            && (self.address.is_none() || self.address == record.address())
            && self.id_sets.iter().all(|ids| ids.contains(&*record.id))
    }
}

/// A pasted name often has a space at its end.
fn is_wanted(wanted: Option<&str>, value: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| value == Some(wanted) || value == Some(wanted.trim()))
}

impl<'a> Text<'a> {
    fn new(words: &'a str) -> Result<Self, Refusal> {
        let words = words.trim();
        let too_long =
            || Refusal::BadRequest(format!("a search may have {MAX_TEXT_CHARS} characters"));
        if words.chars().count() > MAX_TEXT_CHARS {
            return Err(too_long());
        }
        let in_any_case = RegexBuilder::new(&regex::escape(words))
            .case_insensitive(true)
            .build()
            .map_err(|_| too_long())?;
        Ok(Self { words, in_any_case })
    }

    /// The encoded fields hold the id, the server's id, the cluster and the error.
    fn is_in(&self, record: Record<'_>) -> bool {
        let has = |text: &str| self.in_any_case.is_match(text.as_bytes());
        self.in_any_case.is_match(record.own())
            || has(record.shared.spec.zone())
            || record
                .image()
                .is_some_and(|image| has(&image.name) || has(&image.id))
            || record
                .address()
                .is_some_and(|address| has(&address.to_string()))
    }
}

/// `first_shard` is `None` if shards are not told apart.
pub fn shard_of<'a>(record: &'a Record<'_>, first_shard: Option<&'a ShardId>) -> Option<&'a str> {
    let owner = record.owner.as_deref().or(first_shard);
    owner.map(ShardId::as_str)
}

fn parse_states(names: &str) -> Result<Vec<State>, Refusal> {
    let parse = |name: &str| {
        name.trim()
            .parse()
            .map_err(|_| Refusal::BadRequest(format!("{name:?} is not a state")))
    };
    names.split(',').map(parse).collect()
}

fn parse_address(address: &str) -> Result<IpAddr, Refusal> {
    address.trim().parse().map_err(|_| {
        Refusal::BadRequest(format!(
            "{address:?} is not a whole IP address; a search for text finds a part of one"
        ))
    })
}

fn parse_code(name: &str) -> Result<Code, Refusal> {
    let near = || text::near_matches(name, Code::VARIANTS.iter().map(Into::into));
    name.trim()
        .parse()
        .map_err(|_| Refusal::BadRequest(format!("{name:?} is not a reason code{}", near())))
}
