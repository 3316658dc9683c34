//! Reads a list to its end.

use std::collections::HashSet;

use osauth::ApiVersion;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{OpenStack, Service, transport::at_microversion};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region},
};

/// A million servers, at Nova's thousand to a page.
const MAX_PAGES: usize = 1000;

pub struct Listing<'a> {
    pub service: Service,
    pub path: &'a [&'a str],
    /// The field of the reply that holds the items.
    pub field: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    pub microversion: Option<ApiVersion>,
}

impl OpenStack {
    /// We name each next page ourselves, since a link may point at an address that only the cloud
    /// can reach.
    pub(super) async fn fetch_all_pages<T: DeserializeOwned>(
        &self,
        region: &Region,
        listing: Listing<'_>,
        id_of: fn(&T) -> &String,
    ) -> Outcome<Vec<T>> {
        let Listing {
            service,
            path,
            field,
            query,
            microversion,
        } = listing;
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        for _ in 0..MAX_PAGES {
            let marker = all.last().map(|last| id_of(last).clone());
            let mut query = query.to_vec();
            if let Some(id) = &marker {
                query.push(("marker", id.as_str()));
            }
            let finish = |request: RequestBuilder| match microversion {
                Some(version) => at_microversion(request.query(&query), version),
                None => request.query(&query),
            };
            let reply = self
                .transport
                .send(service, region, Method::GET, path, finish)
                .await?;
            // No collection is ever missing, and a marker can be deleted between two pages.
            if reply.status == StatusCode::NOT_FOUND
                || (reply.status == StatusCode::BAD_REQUEST && marker.is_some())
            {
                return Err(Fault::transient(
                    Code::CloudUnavailable,
                    reply.fault().cause(),
                ));
            }
            let mut page: Vec<T> = reply.part(field)?;
            let links: Vec<Value> = reply.part(&format!("{field}_links")).unwrap_or_default();
            let has_next = links.iter().any(|link| link["rel"] == "next")
                || reply.part::<String>("next").is_ok();
            page.retain(|item| seen.insert(id_of(item).clone()));
            if has_next && page.is_empty() {
                break;
            }
            all.extend(page);
            if !has_next {
                return Ok(all);
            }
        }
        Err(Fault::transient(
            Code::CloudUnavailable,
            format!("{service}'s list of {field} does not end"),
        ))
    }
}
