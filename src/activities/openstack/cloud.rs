//! The `Cloud` trait, as calls to OpenStack.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{
    OpenStack,
    metadata::{self, Metadata},
    reply::Reply,
    resources::ResourceKind,
};
use crate::{
    activities::{Cloud, Deletion, Exposure, Filter, Launch, Outcome, Rebuild},
    domain::{
        Millis,
        build::Build,
        code::Code,
        fault::Fault,
        flavor::Size,
        ids::{Region, ServerId, ShardId},
        machine_spec::MachineSpec,
        safety::Permit,
        server::{HostKey, ResolvedIds, Server, Stamp, Wake},
        supply::Quota,
        text,
    },
};

const CONSOLE_LINES: usize = 200;

#[async_trait]
impl Cloud for OpenStack {
    async fn project(&self) -> Outcome<String> {
        Ok(self.transport.token().await?.project.clone())
    }

    async fn regions(&self) -> Outcome<Vec<Region>> {
        let token = self.transport.recent_token().await?;
        let names = token.compute_regions();
        Ok(names.into_iter().map(Region::new).collect())
    }

    async fn now(&self, region: &Region) -> Outcome<Millis> {
        let reply = self.nova(region, Method::GET, &["limits"], None).await?;
        reply.check()?;
        reply
            .date()
            .ok_or_else(|| Fault::transient(Code::CloudUnavailable, "Nova's answer has no date"))
    }

    async fn exposure(&self, spec: &MachineSpec) -> Outcome<Exposure> {
        self.exposure_of(spec).await
    }

    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds> {
        self.resolve_ids(spec).await.map_err(|mut faults| {
            let first_final = faults.iter().position(Fault::is_final);
            faults.swap_remove(first_final.unwrap_or(0))
        })
    }

    async fn build_of(&self, spec: &MachineSpec, ids: &ResolvedIds) -> Outcome<Build> {
        let key_pair = self.defaults.key_name.clone();
        let mut key_fingerprint = None;
        if let Some(name) = &key_pair {
            let mut found = self
                .list_resources(ResourceKind::KeyPair, &spec.region, &[("name", name)])
                .await?;
            key_fingerprint = found.pop().and_then(|pair| pair.fingerprint);
        }
        Ok(Build {
            image: Some(ids.image.clone()),
            image_name: ids.image_name.clone(),
            user_data: Some(self.user_data_of(spec)?.digest()),
            key_pair: Some(key_pair.unwrap_or_default()),
            key_fingerprint,
            networks: Some(ids.networks.clone()),
            security_groups: Some(spec.launch_options.sorted_security_groups()),
            created: None,
        })
    }

    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server> {
        self.launch_server(launch).await
    }

    async fn read(&self, region: &Region, id: &ServerId) -> Outcome<Option<Server>> {
        self.read_server(region, id).await
    }

    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>> {
        self.list_servers(region, filter).await
    }

    async fn wake(&self, region: &Region, id: &ServerId, how: Wake) -> Outcome {
        let action = match how {
            Wake::Start => "os-start",
            Wake::Unpause => "unpause",
            Wake::Resume => "resume",
            Wake::Unshelve => "unshelve",
        };
        let body = json!({ action: null });
        self.send_action(region, id, body).await?.check()
    }

    /// Nova cuts the power itself if the guest does not shut down in time.
    async fn reboot(&self, region: &Region, id: &ServerId) -> Outcome {
        let action = json!({ "reboot": { "type": "SOFT" } });
        self.send_action(region, id, action).await?.check()
    }

    async fn pin_host_key(
        &self,
        region: &Region,
        id: &ServerId,
        old: &HostKey,
        new: &HostKey,
    ) -> Outcome {
        self.set_metadata(region, id, metadata::of_new_host_key(old, new))
            .await
    }

    async fn set_shard(
        &self,
        region: &Region,
        id: &ServerId,
        shard: &ShardId,
        as_of: Millis,
    ) -> Outcome {
        self.set_metadata(region, id, metadata::of_shard(shard, as_of))
            .await
    }

    async fn stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.set_metadata(region, id, metadata::of_stamp(stamp))
            .await
    }

    async fn clear_stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        let path = ["servers", id.as_str(), "metadata", metadata::CLUSTER];
        let reply = self.nova(region, Method::DELETE, &path, None).await?;
        // A 404 is for the stamp or for the server, and only a read tells which.
        let was_cleared = reply.status == StatusCode::NOT_FOUND
            && self
                .read(region, id)
                .await?
                .is_some_and(|server| server.stamp.is_none());
        if !was_cleared {
            reply.check()?;
        }
        let reply = self
            .post_metadata(region, id, metadata::of_drain(stamp))
            .await?;
        metadata::check_stamp_is_gone(&reply.part("metadata")?)
    }

    async fn delete(&self, region: &Region, permit: Permit) -> Outcome<Deletion> {
        let path = ["servers", permit.server().as_str()];
        let reply = self.nova(region, Method::DELETE, &path, None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(Deletion::NotFound);
        }
        reply.check().map(|()| Deletion::Begun)
    }

    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome {
        self.send_rebuild(rebuild, permit.server()).await
    }

    async fn console_log(&self, region: &Region, id: &ServerId) -> Outcome<String> {
        let action = json!({ "os-getConsoleOutput": { "length": CONSOLE_LINES } });
        let reply = self.send_action(region, id, action).await?;
        // A server that never reached a host has no console.
        if matches!(
            reply.status,
            StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::NOT_IMPLEMENTED
        ) {
            return Ok(String::new());
        }
        let output: Option<String> = reply.part("output")?;
        Ok(text::tail(&output.unwrap_or_default(), CONSOLE_LINES))
    }

    async fn quota(&self, region: &Region) -> Outcome<Quota> {
        let limits: Value = self
            .nova(region, Method::GET, &["limits"], None)
            .await?
            .part("limits")?;
        // A limit of -1 means that there is no limit.
        let number = |name: &str| limits["absolute"][name].as_u64();
        let left = |max, used| Some(number(max)?.saturating_sub(number(used).unwrap_or(0)));
        Ok(Quota {
            instances: left("maxTotalInstances", "totalInstancesUsed"),
            cores: left("maxTotalCores", "totalCoresUsed"),
            ram_mib: left("maxTotalRAMSize", "totalRAMUsed"),
            servers_in_use: number("totalInstancesUsed").unwrap_or(0),
        })
    }

    async fn sizes(&self, region: &Region) -> Outcome<BTreeMap<String, Size>> {
        let flavors = self
            .list_resources(ResourceKind::Flavor, region, &[])
            .await?;
        let sized = flavors.iter().filter(|flavor| flavor.size().vcpus > 0);
        Ok(sized
            .map(|flavor| (flavor.label().to_lowercase(), flavor.size()))
            .collect())
    }
}

impl OpenStack {
    async fn send_action(&self, region: &Region, id: &ServerId, action: Value) -> Outcome<Reply> {
        let path = ["servers", id.as_str(), "action"];
        self.nova(region, Method::POST, &path, Some(action)).await
    }

    async fn set_metadata(&self, region: &Region, id: &ServerId, metadata: Metadata) -> Outcome {
        self.post_metadata(region, id, metadata).await?.check()
    }

    /// Nova answers with all of the server's metadata.
    async fn post_metadata(
        &self,
        region: &Region,
        id: &ServerId,
        metadata: Metadata,
    ) -> Outcome<Reply> {
        let path = ["servers", id.as_str(), "metadata"];
        let body = json!({ "metadata": metadata });
        self.nova(region, Method::POST, &path, Some(body)).await
    }
}
