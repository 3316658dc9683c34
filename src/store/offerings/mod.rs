//! Publishing offerings, and keeping the free slots in line with them.

mod exchange_rates;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{
    Result, Store,
    machines::record::{lenient, parsed, text, to_json, to_json_or_empty},
    scripts,
};
use crate::domain::{
    Millis,
    allocatable::Measurement,
    flavor::Size,
    ids::OfferingId,
    machine_spec::MachineSpec,
    millis,
    offering::{self, CloudFacts, Offering},
    supply::OfferingBackoff,
};

/// Creates that keep ending can keep an offering out of line for as long as they go on.
const ALIGNING_TURN: Duration = Duration::from_millis(500);

/// One process's offerings, and what decides whether they may replace newer ones.
#[derive(Clone)]
pub struct OfferingSet {
    pub offerings: Vec<Offering>,
    /// When their file was last written; 0 if they have none.
    pub written_at: Millis,
    /// How long newer offerings must have gone unheld, if the file was written after them.
    pub brief_wait: Duration,
    /// The same, if it was not.
    pub long_wait: Duration,
}

/// An offering as the store has it.
pub struct StoredOffering {
    pub offering: Offering,
    /// What its free slots look like.
    pub machine_spec: MachineSpec,
    /// The most free slots that are listed.
    pub max_listed: Option<u32>,
    pub facts: CloudFacts,
    pub backoff: Option<OfferingBackoff>,
    pub read_at: Millis,
    /// As stored, since another version may spell the same spec differently.
    spec: Vec<u8>,
    /// As stored too. Any worker may change it.
    measurement: Vec<u8>,
}

/// A change to what is kept about an offering.
pub enum OfferingUpdate<'a> {
    MachineSpec(&'a MachineSpec),
    MaxListed(Option<u32>),
    Size(Size),
    Price(f64),
    QuotaLeft(Option<u32>),
    Image(&'a str),
    Measurement(&'a Measurement),
    Private(bool),
    Danger(Option<&'a str>),
}

impl StoredOffering {
    /// What was learnt stops mattering as soon as the offering names a group.
    pub fn danger(&self) -> Option<&str> {
        self.facts
            .danger
            .as_deref()
            .filter(|_| self.offering.spec.launch_options.uses_default_group())
    }
}

impl Store {
    /// False if newer offerings stay.
    pub async fn offer(&self, offering_set: &OfferingSet) -> Result<bool> {
        let OfferingSet {
            offerings,
            written_at,
            brief_wait,
            long_wait,
        } = offering_set;
        let rows = offerings.iter().map(|Offering { id, count, spec }| {
            (
                id.as_str(),
                count,
                to_json(spec),
                to_json(&spec.machine_spec(&CloudFacts::default())),
            )
        });
        let waits = (millis(*brief_wait), millis(*long_wait));
        self.run(
            &scripts::OFFER,
            (
                offering::digest(offerings),
                written_at,
                waits,
                rows.collect::<Vec<_>>(),
            ),
        )
        .await
    }

    /// Adds, updates and retires free slots, in batches that leave Redis to other callers between them.
    /// It stops after a short while, and says whether there is more to do.
    pub async fn sync_slots(&self) -> Result<bool> {
        let began = Instant::now();
        while self.run(&scripts::ALIGN, None::<u8>).await? {
            if began.elapsed() >= ALIGNING_TURN {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In order of id, without those that are on their way out or cannot be read.
    pub async fn offerings(&self) -> Result<Vec<StoredOffering>> {
        type Reply = (Millis, Vec<(String, Vec<(String, Vec<u8>)>)>);
        let (now, mut rows): Reply = self.run(&scripts::OFFERINGS, None::<u8>).await?;
        rows.sort();
        Ok(rows
            .into_iter()
            .filter_map(|(id, fields)| published(id, fields.into_iter().collect(), now))
            .collect())
    }

    /// False, and nothing is changed, if the offering has been replaced or measured since it was read.
    pub async fn update_offering(
        &self,
        published: &StoredOffering,
        changes: &[OfferingUpdate<'_>],
    ) -> Result<bool> {
        let fields = changes.iter().map(|change| match change {
            OfferingUpdate::MachineSpec(machine_spec) => ("shape", to_json(machine_spec)),
            OfferingUpdate::MaxListed(max_listed) => {
                ("allowance", to_json_or_empty(max_listed.as_ref()))
            }
            OfferingUpdate::Size(size) => ("size", to_json(size)),
            OfferingUpdate::Price(usd) => ("price", to_json(usd)),
            OfferingUpdate::QuotaLeft(quota_left) => {
                ("room", to_json_or_empty(quota_left.as_ref()))
            }
            OfferingUpdate::Image(id) => ("image", (*id).into()),
            OfferingUpdate::Measurement(measurement) => ("measurement", to_json(measurement)),
            OfferingUpdate::Private(is_private) => {
                ("private", to_json_or_empty(is_private.then_some(&true)))
            }
            OfferingUpdate::Danger(danger) => ("danger", danger.unwrap_or_default().into()),
        });
        let as_read = (&published.spec, &published.measurement);
        self.run(
            &scripts::TUNE,
            (
                published.offering.id.as_str(),
                as_read,
                fields.collect::<Vec<_>>(),
            ),
        )
        .await
    }
}

fn published(
    id: String,
    mut fields: HashMap<String, Vec<u8>>,
    read_at: Millis,
) -> Option<StoredOffering> {
    let mut take = |name: &str| fields.remove(name);
    let spec = take("spec")?;
    let measurement = take("measurement").unwrap_or_default();
    let backoff = parsed(take("strikes")).zip(parsed(take("struck")));
    Some(StoredOffering {
        offering: Offering {
            id: OfferingId::new(id),
            count: parsed(take("count"))?,
            spec: lenient(Some(&spec))?,
        },
        machine_spec: lenient(take("shape").as_deref())?,
        max_listed: parsed(take("allowance")),
        facts: CloudFacts {
            size: lenient(take("size").as_deref()),
            usd_per_hour: parsed(take("price")),
            quota_left: parsed(take("room")),
            image: text(take("image")),
            measurement: lenient(Some(&measurement)),
            is_private: take("private").is_some(),
            danger: text(take("danger")),
        },
        backoff: backoff.map(|(count, latest)| OfferingBackoff {
            count,
            latest,
            cause: text(take("cause")).unwrap_or_default(),
        }),
        read_at,
        spec,
        measurement,
    })
}
