//! Turns the names of flavors, images, networks and server groups into ids.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;
use tokio::time::Instant;
use uuid::Uuid;

use super::{OpenStack, Service, transport::SILENCE};
use crate::{
    activities::Outcome,
    domain::{
        fault::{Code, Fault},
        flavor::Size,
        ids::Region,
        server::Recipe,
        shape::Shape,
        text,
    },
};

/// Long enough for a burst of Creates to share a lookup. Flavors come out of Nova's budget, and seldom change.
const FLAVORS_LAST: Duration = Duration::from_mins(1);
const OTHERS_LAST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub id: String,
    pub name: Option<String>,
    status: Option<String>,
    vcpus: u32,
    ram: u32,
    disk: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sort {
    Flavor,
    Image,
    Network,
    ServerGroup,
}

type Key = (Sort, Region, Option<(&'static str, String)>);
type Answer = Option<(Instant, Outcome<Vec<Named>>)>;

#[derive(Clone, Default)]
struct Entry {
    answer: Arc<tokio::sync::Mutex<Answer>>,
    /// When the latest request for it was sent.
    asked_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Default)]
pub struct Lookups(Mutex<HashMap<Key, Entry>>);

impl Lookups {
    fn entries(&self) -> std::sync::MutexGuard<'_, HashMap<Key, Entry>> {
        self.0.lock().expect("no holder of this lock panics")
    }

    pub fn forget(&self) {
        self.entries().clear();
    }
}

impl Named {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn size(&self) -> Size {
        Size { vcpus: self.vcpus, ram_mib: self.ram, disk_gb: self.disk }
    }
}

impl OpenStack {
    /// Every fault that the offering has, and not just the first.
    pub(super) async fn recipe(&self, shape: &Shape) -> Result<Recipe, Vec<Fault>> {
        let (region, setup, mut faults) = (&shape.region, &shape.setup, Vec::new());
        let mut find = async |sort, name: &str| match self.find(sort, region, name).await {
            Ok(found) => found,
            Err(fault) => {
                faults.push(fault);
                Named::default()
            }
        };
        let mut recipe = Recipe { flavor: find(Sort::Flavor, &shape.flavor).await.id, ..Recipe::default() };
        let image = setup.image.as_ref().or(self.defaults.image.as_ref());
        if let Some(image) = image {
            recipe.image = find(Sort::Image, image).await.id;
        }
        let networks = setup.networks.as_deref().unwrap_or(self.defaults.network.as_slice());
        for name in networks {
            let network = find(Sort::Network, name).await;
            if Some(name) == setup.ssh_network.as_ref().or(networks.first()) {
                recipe.ssh_network.clone_from(&network.name);
            }
            recipe.networks.push(network.id);
        }
        if let Some(group) = &setup.server_group {
            recipe.server_group = Some(find(Sort::ServerGroup, group).await.id);
        }
        if image.is_none() {
            faults.push(Fault::rejected(Code::UnknownImage, "neither --image nor the offering names an image"));
        }
        if faults.is_empty() { Ok(recipe) } else { Err(faults) }
    }

    pub(super) async fn find(&self, sort: Sort, region: &Region, wanted: &str) -> Outcome<Named> {
        let field = if Uuid::parse_str(wanted).is_ok() { "id" } else { "name" };
        let filter = matches!(sort, Sort::Image | Sort::Network).then(|| (field, wanted.to_owned()));
        let mut found = self.named(sort, region, filter).await?;
        found.retain(|it| {
            let is_it = it.id == wanted
                || it.label() == wanted
                || (sort == Sort::Flavor && it.label().eq_ignore_ascii_case(wanted));
            is_it && (sort != Sort::Image || it.status.as_deref().is_none_or(|status| status == "active"))
        });
        let (code, noun) = match sort {
            Sort::Flavor => (Code::UnknownFlavor, "flavor"),
            Sort::Image => (Code::UnknownImage, "image"),
            Sort::Network => (Code::UnknownNetwork, "network"),
            Sort::ServerGroup => (Code::CloudRefused, "server group"),
        };
        let cause = match &found[..] {
            [only] => return Ok(only.clone()),
            [] => {
                let all = self.named(sort, region, None).await.unwrap_or_default();
                let near = text::near_matches(wanted, all.iter().map(Named::label));
                match sort {
                    Sort::Flavor => format!("unknown flavor {wanted:?} in {region}{near}"),
                    _ => format!("{noun} {wanted:?} not found in {region}{near}"),
                }
            }
            several => {
                let ids: Vec<_> = several.iter().map(|it| &it.id).collect();
                format!("{} {noun}s in {region} are named {wanted:?}: {}", ids.len(), text::some_of(&ids, 5))
            }
        };
        Err(Fault::rejected(code, cause))
    }

    /// Callers that ask at once share one request.
    pub(super) async fn named(
        &self,
        sort: Sort,
        region: &Region,
        filter: Option<(&'static str, String)>,
    ) -> Outcome<Vec<Named>> {
        let entry = self.lookups.entries().entry((sort, region.clone(), filter.clone())).or_default().clone();
        let asked = Instant::now();
        let asked_at = || entry.asked_at.lock().expect("no holder of this lock panics");
        // Workers that queued behind a request that hangs would be lost to every other region.
        let patience = asked_at().filter(|_| entry.answer.try_lock().is_err()).unwrap_or(asked) + SILENCE;
        let unanswered =
            |_| Fault::transient(Code::CloudUnavailable, format!("a lookup in {region} has not been answered"));
        let mut answer = tokio::time::timeout_at(patience, entry.answer.lock()).await.map_err(unanswered)?;
        let lasts = if sort == Sort::Flavor { FLAVORS_LAST } else { OTHERS_LAST };
        match &*answer {
            Some((at, outcome)) if *at >= asked || (outcome.is_ok() && at.elapsed() < lasts) => outcome.clone(),
            _ => {
                *asked_at() = Some(Instant::now());
                let outcome = self.fetch_named(sort, region, filter).await;
                answer.insert((Instant::now(), outcome)).1.clone()
            }
        }
    }

    async fn fetch_named(&self, sort: Sort, region: &Region, filter: Option<(&str, String)>) -> Outcome<Vec<Named>> {
        let (service, path, field): (_, &[&str], _) = match sort {
            Sort::Flavor => (Service::Compute, &["flavors", "detail"], "flavors"),
            Sort::Image => (Service::Image, &["images"], "images"),
            Sort::Network => (Service::Network, &["networks"], "networks"),
            Sort::ServerGroup => (Service::Compute, &["os-server-groups"], "server_groups"),
        };
        let mut query: Vec<_> = filter.iter().map(|(name, value)| (*name, value.as_str())).collect();
        if sort == Sort::Image {
            query.push(("limit", "1000"));
        }
        self.all_pages(service, region, path, field, &query, |it: &Named| &it.id).await
    }
}
