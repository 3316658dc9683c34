//! Reads one server, or lists a region's servers.

use jiff::Timestamp;
use osauth::ApiVersion;
use reqwest::{Method, StatusCode};

use super::{OpenStack, Service, pages::Listing, servers::NovaServer};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        ids::{Region, ServerId},
        server::Server,
    },
};

/// From this version on, a list includes the servers of a cell that is down.
const DOWN_CELL_MICROVERSION: ApiVersion = ApiVersion(2, 69);

impl OpenStack {
    pub(super) async fn read_server(
        &self,
        region: &Region,
        id: &ServerId,
    ) -> Outcome<Option<Server>> {
        let path = ["servers", id.as_str()];
        let reply = self.nova(region, Method::GET, &path, None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let shown: NovaServer = reply.part("server")?;
        let network = shown.ssh_network_id();
        let mut server = shown.into_server(self.defaults.network.as_deref());
        if server.address.is_none()
            && let Some(network) = network
        {
            // A fault of Neutron must not stop a caller that needs no address.
            let address = self.fetch_address(region, id, &network).await;
            server.address = address.unwrap_or_default();
        }
        Ok(Some(server))
    }

    pub(super) async fn list_servers(
        &self,
        region: &Region,
        filter: Filter<'_>,
    ) -> Outcome<Vec<Server>> {
        let pattern = filter.name.map(name_pattern);
        let since = filter.changed_since.and_then(format_time);
        let mut query = Vec::new();
        if let Some(pattern) = &pattern {
            query.push(("name", pattern.as_str()));
        }
        if let Some(since) = &since {
            query.push(("changes-since", since.as_str()));
        }

        let shows_down_cells = filter.must_be_complete
            && self.transport.newest_microversion(region).await? >= Some(DOWN_CELL_MICROVERSION);
        let listing = Listing {
            service: Service::Compute,
            path: &["servers", "detail"],
            field: "servers",
            query: &query,
            microversion: shows_down_cells.then_some(DOWN_CELL_MICROVERSION),
        };
        let listed = self
            .fetch_all_pages(region, listing, |server: &NovaServer| &server.id)
            .await?;
        if filter.must_be_complete && listed.iter().any(NovaServer::is_in_down_cell) {
            let cause = format!(
                "a cell of Nova in {region} is down, so some of its servers cannot be seen"
            );
            return Err(Fault::transient(Code::CloudUnavailable, cause));
        }
        Ok(listed
            .into_iter()
            .map(|server| server.into_server(self.defaults.network.as_deref()))
            .filter(|server| filter.name.is_none_or(|name| server.name == name))
            .collect())
    }
}

/// Nova takes a regular expression and ignores case, so the caller must still compare the names.
fn name_pattern(name: &str) -> String {
    let is_literal = |c: char| c.is_ascii_alphanumeric() || c == '-';
    format!("^{}$", name.replace(|c| !is_literal(c), "."))
}

fn format_time(time: Millis) -> Option<String> {
    let seconds = i64::try_from(time / 1000).ok()?;
    let timestamp = Timestamp::from_second(seconds).ok()?;
    Some(timestamp.to_string())
}
