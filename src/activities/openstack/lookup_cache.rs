//! Lists resources, and keeps each list briefly so that callers share requests.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use moka::future::Cache;
use reqwest::StatusCode;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    OpenStack, Service,
    endpoint::SILENCE_TIMEOUT,
    pages::Listing,
    resources::{CloudResource, ResourceKind},
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region},
};

/// Flavors and key pairs seldom change, and each lookup of one counts against Nova's rate limit.
const NOVA_TTL: Duration = Duration::from_mins(1);
/// This is long enough for a burst of Creates to share a lookup.
const OTHERS_TTL: Duration = Duration::from_secs(1);
const IMAGES_PER_PAGE: &str = "1000";

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: ResourceKind,
    region: Region,
    query: Vec<(&'static str, String)>,
}

pub struct LookupCache {
    from_nova: Cache<Key, Vec<CloudResource>>,
    others: Cache<Key, Vec<CloudResource>>,
    /// The id that each network's name first had. The id still works after a rename.
    network_ids: Mutex<HashMap<(Region, String), String>>,
}

impl Default for LookupCache {
    fn default() -> Self {
        Self {
            from_nova: Cache::builder().time_to_live(NOVA_TTL).build(),
            others: Cache::builder().time_to_live(OTHERS_TTL).build(),
            network_ids: Mutex::default(),
        }
    }
}

impl LookupCache {
    pub fn network_ids(&self) -> MutexGuard<'_, HashMap<(Region, String), String>> {
        self.network_ids
            .lock()
            .expect("no holder of this lock panics")
    }

    /// Drops the cached lists, and keeps the networks' ids.
    pub fn clear(&self) {
        self.from_nova.invalidate_all();
        self.others.invalidate_all();
    }
}

impl OpenStack {
    /// Callers that ask at once share one request.
    pub(super) async fn list_resources(
        &self,
        kind: ResourceKind,
        region: &Region,
        query: &[(&'static str, &str)],
    ) -> Outcome<Vec<CloudResource>> {
        let cache = match kind {
            ResourceKind::Flavor | ResourceKind::KeyPair => &self.lookup_cache.from_nova,
            _ => &self.lookup_cache.others,
        };
        let owned_query = query
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()));
        let key = Key {
            kind,
            region: region.clone(),
            query: owned_query.collect(),
        };
        // Workers that queued behind a request that hangs would be lost to every other region.
        if self.transport.is_silent(kind.service(), region) && !cache.contains_key(&key) {
            return self.fetch_resources(kind, region, query).await;
        }

        let is_own_request = AtomicBool::new(false);
        let fetch = Box::pin(async {
            is_own_request.store(true, Ordering::Relaxed);
            self.fetch_resources(kind, region, query).await
        });
        let mut answer = Box::pin(cache.try_get_with(key, fetch));
        let answer = match timeout(SILENCE_TIMEOUT, &mut answer).await {
            Ok(answer) => answer,
            Err(_) if is_own_request.load(Ordering::Relaxed) => answer.await,
            Err(_) => {
                let cause = format!("a lookup in {region} has not been answered");
                return Err(Fault::transient(Code::CloudUnavailable, cause));
            }
        };
        answer.map_err(Arc::unwrap_or_clone)
    }

    async fn fetch_resources(
        &self,
        kind: ResourceKind,
        region: &Region,
        query: &[(&str, &str)],
    ) -> Outcome<Vec<CloudResource>> {
        let (path, field): (&[&str], _) = match (kind, query) {
            (ResourceKind::Image, [("id", id)]) => return self.fetch_image(region, id).await,
            (ResourceKind::KeyPair, [("name", name)]) => {
                return self.fetch_key_pair(region, name).await;
            }
            (ResourceKind::KeyPair, _) => return Ok(Vec::new()),
            (ResourceKind::Image, _) => (&["images"], "images"),
            (ResourceKind::Flavor, _) => (&["flavors", "detail"], "flavors"),
            (ResourceKind::Network, _) => (&["networks"], "networks"),
            (ResourceKind::ServerGroup, _) => (&["os-server-groups"], "server_groups"),
            (ResourceKind::SecurityGroup, _) => (&["security-groups"], "security_groups"),
        };
        let mut query = query.to_vec();
        if kind == ResourceKind::Image {
            query.push(("limit", IMAGES_PER_PAGE));
        }
        let listing = Listing {
            service: kind.service(),
            path,
            field,
            query: &query,
            microversion: None,
        };
        let mut all = self
            .fetch_all_pages(region, listing, |resource: &CloudResource| &resource.id)
            .await?;
        // The cloud's order is often that of random ids, and would change the words of a message.
        all.sort_by(|a, b| (a.label(), &a.id).cmp(&(b.label(), &b.id)));
        Ok(all)
    }

    async fn fetch_key_pair(&self, region: &Region, name: &str) -> Outcome<Vec<CloudResource>> {
        let reply = self
            .transport
            .get(Service::Compute, region, &["os-keypairs", name], &[])
            .await?;
        // A role may launch with a key pair that it may not read.
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
            return Ok(Vec::new());
        }
        let pair: Value = reply.part("keypair")?;
        let mut resource = CloudResource::default();
        resource.fingerprint = pair["fingerprint"].as_str().map(Into::into);
        Ok(vec![resource])
    }

    /// No list shows a community image or a hidden image, though either can boot.
    async fn fetch_image(&self, region: &Region, id: &str) -> Outcome<Vec<CloudResource>> {
        let reply = self
            .transport
            .get(Service::Image, region, &["images", id], &[])
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            Ok(Vec::new())
        } else {
            Ok(vec![reply.json()?])
        }
    }
}
