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
    machine_spec::Shape,
    millis,
    offering::{self, Learnt, Offering},
    supply::Strikes,
};

/// Creates that keep ending can keep an offering out of line for as long as they go on.
const ALIGNING_TURN: Duration = Duration::from_millis(500);

/// One process's offerings, and what decides whether they may replace newer ones.
#[derive(Clone)]
pub struct Proposal {
    pub offerings: Vec<Offering>,
    /// When their file was last written; 0 if they have none.
    pub written_at: Millis,
    /// How long newer offerings must have gone unheld, if the file was written after them.
    pub brief_wait: Duration,
    /// The same, if it was not.
    pub long_wait: Duration,
}

/// An offering as the store has it.
pub struct Published {
    pub offering: Offering,
    /// What its free slots look like.
    pub shape: Shape,
    /// The most free slots that are listed.
    pub allowance: Option<u32>,
    pub learnt: Learnt,
    pub strikes: Option<Strikes>,
    pub read_at: Millis,
    /// As stored, since another version may spell the same spec differently.
    spec: Vec<u8>,
    /// As stored too. Any worker may change it.
    measurement: Vec<u8>,
}

/// A change to what is kept about an offering.
pub enum Tuning<'a> {
    Shape(&'a Shape),
    Allowance(Option<u32>),
    Size(Size),
    Price(f64),
    Room(Option<u32>),
    Image(&'a str),
    Measurement(&'a Measurement),
    Private(bool),
    Danger(Option<&'a str>),
}

impl Published {
    /// What was learnt stops mattering as soon as the offering names a group.
    pub fn danger(&self) -> Option<&str> {
        self.learnt
            .danger
            .as_deref()
            .filter(|_| self.offering.spec.setup.uses_default_group())
    }
}

impl Store {
    /// False if newer offerings stay.
    pub async fn offer(&self, proposal: &Proposal) -> Result<bool> {
        let Proposal {
            offerings,
            written_at,
            brief_wait,
            long_wait,
        } = proposal;
        let rows = offerings.iter().map(|Offering { id, count, spec }| {
            (
                id.as_str(),
                count,
                to_json(spec),
                to_json(&spec.shape(&Learnt::default())),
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
    pub async fn align_slots(&self) -> Result<bool> {
        let began = Instant::now();
        while self.run(&scripts::ALIGN, None::<u8>).await? {
            if began.elapsed() >= ALIGNING_TURN {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In order of id, without those that are on their way out or cannot be read.
    pub async fn offerings(&self) -> Result<Vec<Published>> {
        type Reply = (Millis, Vec<(String, Vec<(String, Vec<u8>)>)>);
        let (now, mut rows): Reply = self.run(&scripts::OFFERINGS, None::<u8>).await?;
        rows.sort();
        Ok(rows
            .into_iter()
            .filter_map(|(id, fields)| published(id, fields.into_iter().collect(), now))
            .collect())
    }

    /// False, and nothing is changed, if the offering has been replaced or measured since it was read.
    pub async fn tune(&self, published: &Published, changes: &[Tuning<'_>]) -> Result<bool> {
        let fields = changes.iter().map(|change| match change {
            Tuning::Shape(shape) => ("shape", to_json(shape)),
            Tuning::Allowance(allowance) => ("allowance", to_json_or_empty(allowance.as_ref())),
            Tuning::Size(size) => ("size", to_json(size)),
            Tuning::Price(usd) => ("price", to_json(usd)),
            Tuning::Room(room) => ("room", to_json_or_empty(room.as_ref())),
            Tuning::Image(id) => ("image", (*id).into()),
            Tuning::Measurement(measurement) => ("measurement", to_json(measurement)),
            Tuning::Private(is_private) => {
                ("private", to_json_or_empty(is_private.then_some(&true)))
            }
            Tuning::Danger(danger) => ("danger", danger.unwrap_or_default().into()),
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
) -> Option<Published> {
    let mut take = |name: &str| fields.remove(name);
    let spec = take("spec")?;
    let measurement = take("measurement").unwrap_or_default();
    let strikes = parsed(take("strikes")).zip(parsed(take("struck")));
    Some(Published {
        offering: Offering {
            id: OfferingId::new(id),
            count: parsed(take("count"))?,
            spec: lenient(Some(&spec))?,
        },
        shape: lenient(take("shape").as_deref())?,
        allowance: parsed(take("allowance")),
        learnt: Learnt {
            size: lenient(take("size").as_deref()),
            usd_per_hour: parsed(take("price")),
            room: parsed(take("room")),
            image: text(take("image")),
            measurement: lenient(Some(&measurement)),
            is_private: take("private").is_some(),
            danger: text(take("danger")),
        },
        strikes: strikes.map(|(count, latest)| Strikes {
            count,
            latest,
            cause: text(take("cause")).unwrap_or_default(),
        }),
        read_at,
        spec,
        measurement,
    })
}
