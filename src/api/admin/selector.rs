//! Decides which machines a filter selects.

use std::{collections::HashSet, net::IpAddr};

use prost::Message;
use regex::{Regex, RegexBuilder};
use strum::VariantArray;

use super::{Admin, Refusal, views::Filter};
use crate::{
    api::{
        grpc::wire,
        inventory::{Cache, Record},
    },
    domain::{code::Code, ids::ShardId, lifecycle::State, text},
};

const MAX_TEXT_CHARS: usize = 1000;

/// A filter, with all that it needs from the store.
pub struct Selector<'a> {
    filter: &'a Filter,
    states: Option<Vec<State>>,
    address: Option<IpAddr>,
    text: Option<Text>,
    /// A machine must be in each of these.
    id_sets: Vec<HashSet<String>>,
    /// `None` if shards are not told apart.
    pub first_shard: Option<ShardId>,
}

struct Text {
    whole_address: Option<IpAddr>,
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
        let matches = |record: &Record<'_>| {
            self.matches_exact_parts(record)
                && self.text.as_ref().is_none_or(|text| text.is_in(*record))
        };
        cache.records.after(after).filter(matches).collect()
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

impl Text {
    fn new(words: &str) -> Result<Self, Refusal> {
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
        Ok(Self {
            whole_address: words.parse().ok(),
            in_any_case,
        })
    }

    /// `prod-1` does not find the cluster `prod-10`, and `10.0.0.1` does not find `10.0.0.12`.
    fn is_in(&self, record: Record<'_>) -> bool {
        let has = |text: &str| self.in_any_case.is_match(text);
        if has(record.id()) || has(record.shared.spec.zone()) {
            return true;
        }
        if record.state == State::Speculative {
            return false;
        }
        let own = own_fields(record);
        self.is_in_with_whole_numbers(&own.last_error)
            || own.host.is_some_and(|host| has(&host.r#ref))
            || record
                .image()
                .is_some_and(|image| has(&image.name) || has(&image.id))
            || record
                .cluster()
                .is_some_and(|cluster| self.is_in_with_whole_numbers(cluster))
            || record.address().is_some_and(|address| {
                self.whole_address
                    .map_or_else(|| has(&address.to_string()), |whole| whole == address)
            })
    }

    /// A match that begins or ends in the middle of a number does not count.
    fn is_in_with_whole_numbers(&self, text: &str) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        let splits_number =
            |at: usize| text[..at].ends_with(is_digit) && text[at..].starts_with(is_digit);
        self.in_any_case
            .find_iter(text)
            .any(|found| !splits_number(found.start()) && !splits_number(found.end()))
    }
}

pub fn own_fields(record: Record) -> wire::Machine {
    wire::Machine::decode(record.own()).expect("we encoded it")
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
