//! Offerings: what operators declared, what the cloud has said of them, and their free slots.

pub mod backoff;
mod exchange_rates;
mod publish;
pub mod slots;
mod sync;

use std::time::Duration;

use redis::Cmd;

use super::{
    Result, Store,
    fields::{Field, to_json},
    redis::reads::Fields,
};
use crate::domain::{
    Millis,
    allocatable::Measurement,
    build::{OfferedBuild, Standard},
    flavor::Size,
    ids::OfferingId,
    machine_spec::MachineSpec,
    offering::{CloudFacts, Offering},
    supply::OfferingBackoff,
};

const OFFERING_FIELDS: &[&str] = &[
    "count",
    "spec",
    "shape",
    "allowance",
    "size",
    "price",
    "room",
    "image",
    "measurement",
    "private",
    "danger",
    "strikes",
    "struck",
    "cause",
    "announced",
    "build",
];

pub struct StoredOffering {
    pub offering: Offering,
    /// What its free slots look like.
    pub machine_spec: MachineSpec,
    /// The most free slots that are listed.
    pub max_listed: Option<u32>,
    pub facts: CloudFacts,
    pub backoff: Option<OfferingBackoff>,
    /// The price that the shards were last made to see.
    pub announced_price: Option<f64>,
    /// It may be that of earlier launch options, so read it through `current_build`.
    pub build: Option<OfferedBuild>,
    pub read_at: Millis,
    /// As stored, since another version may spell the same value differently.
    spec_json: Option<String>,
    measurement_json: Option<String>,
}

pub struct Standards {
    pub offerings: Vec<StoredOffering>,
    ids: Vec<OfferingId>,
    provider: String,
}

impl Standards {
    /// An offering that cannot be read is not taken to be gone.
    pub fn of(&self, spec: &MachineSpec) -> Standard<'_> {
        let id = spec.offering(&self.provider);
        match self
            .offerings
            .iter()
            .find(|stored| stored.offering.id == id)
        {
            Some(stored) => stored.standard(),
            None if self.ids.contains(&id) => Standard::Offered {
                build: None,
                max_age: None,
            },
            None => Standard::OfferingIsGone,
        }
    }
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
    Build(Option<&'a OfferedBuild>),
}

impl OfferingUpdate<'_> {
    /// The stored field and its new value. `None` removes the field.
    fn to_field(&self) -> (&'static str, Option<String>) {
        match self {
            Self::MachineSpec(spec) => ("shape", Some(to_json(spec))),
            Self::MaxListed(count) => ("allowance", count.as_ref().map(to_json)),
            Self::Size(size) => ("size", Some(to_json(size))),
            Self::Price(usd) => ("price", Some(to_json(usd))),
            Self::QuotaLeft(count) => ("room", count.as_ref().map(to_json)),
            Self::Image(id) => ("image", Some((*id).to_owned()).filter(|id| !id.is_empty())),
            Self::Measurement(measurement) => ("measurement", Some(to_json(measurement))),
            Self::Private(is_private) => ("private", is_private.then(|| "true".into())),
            Self::Danger(danger) => ("danger", danger.map(Into::into)),
            Self::Build(build) => ("build", build.map(to_json)),
        }
    }

    fn changes_slots(&self) -> bool {
        matches!(self, Self::MachineSpec(_) | Self::MaxListed(_))
    }
}

fn read_facts(fields: &Fields) -> CloudFacts {
    CloudFacts {
        size: fields.json("size"),
        usd_per_hour: fields.parse("price"),
        quota_left: fields.parse("room"),
        image: fields.text("image"),
        measurement: fields.json("measurement"),
        is_private: fields.has("private"),
        danger: fields.text("danger"),
    }
}

impl StoredOffering {
    /// `None` if the offering is on its way out, or cannot be read.
    fn read(id: OfferingId, fields: &Fields, read_at: Millis) -> Option<Self> {
        Some(Self {
            offering: Offering {
                id,
                count: fields.parse("count")?,
                spec: fields.json("spec")?,
            },
            machine_spec: fields.json("shape")?,
            max_listed: fields.parse("allowance"),
            facts: read_facts(fields),
            backoff: backoff::read_backoff(fields),
            announced_price: fields
                .json("announced")
                .map(|spec: MachineSpec| spec.usd_per_hour),
            build: fields.json("build"),
            read_at,
            spec_json: fields.text("spec"),
            measurement_json: fields.text("measurement"),
        })
    }

    /// `None` if the leader has yet to look up the names that the offering has now.
    pub fn current_build(&self) -> Option<&OfferedBuild> {
        let launch_options = &self.offering.spec.launch_options;
        self.build
            .as_ref()
            .filter(|build| build.launch_options == *launch_options)
    }

    /// What the offering's machines are compared with.
    pub fn standard(&self) -> Standard<'_> {
        Standard::Offered {
            build: self.current_build(),
            max_age: self.offering.spec.max_age_ms.map(Duration::from_millis),
        }
    }

    /// What one of its servers costs with no Savings Plan, if a flag or the catalogue has said.
    pub fn on_demand_price(&self) -> Option<f64> {
        let spec = &self.offering.spec;
        if spec.is_reserved {
            spec.on_demand_price.or(self.facts.usd_per_hour)
        } else {
            Some(self.machine_spec.usd_per_hour)
        }
    }

    /// Why the world could reach its kubelets. That stops mattering once it names a security group.
    pub fn danger(&self) -> Option<&str> {
        let uses_default_group = self.offering.spec.launch_options.uses_default_group();
        self.facts.danger.as_deref().filter(|_| uses_default_group)
    }
}

impl Store {
    /// In order, and with those that are on their way out or cannot be read.
    pub async fn offering_ids(&self) -> Result<Vec<OfferingId>> {
        let mut ids: Vec<String> = self
            .redis
            .query(&Cmd::smembers(self.keys.offerings()))
            .await?;
        ids.sort();
        Ok(ids.into_iter().map(OfferingId::new).collect())
    }

    /// For comparing machines with their offerings.
    pub async fn standards(&self) -> Result<Standards> {
        let ids = self.offering_ids().await?;
        Ok(Standards {
            offerings: self.offerings_among(&ids).await?,
            ids,
            provider: self.provider.to_string(),
        })
    }

    /// In order of id, without those that are on their way out or cannot be read.
    pub async fn offerings(&self) -> Result<Vec<StoredOffering>> {
        self.offerings_among(&self.offering_ids().await?).await
    }

    /// As `offerings`, for a caller that has read the ids.
    pub async fn offerings_among(&self, ids: &[OfferingId]) -> Result<Vec<StoredOffering>> {
        let link = self.redis.link().await?;
        let keys = ids.iter().map(|id| self.keys.offering(id));
        let (stored, now) =
            tokio::try_join!(link.fields_of_each(keys, OFFERING_FIELDS), link.now())?;
        let offerings = ids
            .iter()
            .cloned()
            .zip(stored)
            .filter_map(|(id, fields)| StoredOffering::read(id, &fields, now));
        Ok(offerings.collect())
    }

    /// False, and nothing changes, if the offering was replaced or measured since it was read.
    pub async fn update_offering(
        &self,
        as_read: &StoredOffering,
        updates: &[OfferingUpdate<'_>],
    ) -> Result<bool> {
        let id = &as_read.offering.id;
        self.transact(|tx| async move {
            tx.allow_when_full();
            let key = tx.keys.offering(id);
            let stored = tx.fields(key.clone(), &["spec", "measurement"]).await?;
            if stored.text("spec") != as_read.spec_json
                || stored.text("measurement") != as_read.measurement_json
            {
                return Ok(false);
            }
            for update in updates {
                let (name, new) = update.to_field();
                let old: Field = tx.read(Cmd::hget(&key, name)).await?;
                if old.as_deref() == new.as_deref().map(str::as_bytes) {
                    continue;
                }
                tx.write(match new {
                    Some(new) => Cmd::hset(&key, name, new),
                    None => Cmd::hdel(&key, name),
                });
                if let (OfferingUpdate::MachineSpec(_), Some(old)) = (update, &old) {
                    sync::keep_as_announced(&tx, id, old);
                }
                if update.changes_slots() {
                    sync::restart(&tx, id);
                }
            }
            Ok(true)
        })
        .await
    }
}
