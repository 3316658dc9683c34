//! Fake clusters, in which every Node joins and drains unless the cluster's id requests a fault.

use async_trait::async_trait;

use super::{Fake, requests_fault};
use crate::{
    activities::{Clusters, Eviction, Member, Outcome, Progress, ReadyNode, Route},
    domain::{code::Code, fault::Fault, join_token::Discovery, node},
};

#[async_trait]
impl Clusters for Fake {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        if requests_fault(member.cluster, "readiness-block") {
            return Ok(Progress::Pending(
                "the node is not Ready, as the cluster fault-readiness-block asks".into(),
            ));
        }
        self.simulate_delay().await;
        Ok(Progress::Done(ReadyNode {
            name: Some(node_name(member)),
            facts: None,
        }))
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        Ok(node_name(member))
    }

    async fn evict(&self, member: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        self.simulate_delay().await;
        if requests_fault(member.cluster, "drain-error") {
            return Err(Fault::rejected(
                Code::KubectlFailed,
                "the drain failed, as the cluster fault-drain-error asks",
            ));
        }
        if requests_fault(member.cluster, "drain-block") {
            return Ok(Progress::Blocked(
                "1 pod remains: shop/cart-0 (disruption budget cart allows 0)".into(),
            ));
        }
        Ok(Progress::Done(()))
    }

    async fn confirm_empty(&self, _: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        Ok(Progress::Done(()))
    }

    async fn remove_node(&self, _: Member<'_>, _: Route) -> Outcome {
        Ok(())
    }

    async fn pods(&self, member: Member<'_>) -> Outcome<Vec<String>> {
        let has_pod = requests_fault(member.cluster, "drain-block");
        Ok(has_pod.then(|| "shop/cart-0".into()).into_iter().collect())
    }

    async fn discovery(&self, _: Member<'_>) -> Outcome<Option<Discovery>> {
        Ok(Some(Discovery::default()))
    }

    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>> {
        let is_blocked = requests_fault(member.cluster, "readiness-block");
        Ok(is_blocked
            .then(|| "Ready=False (KubeletNotReady: the fake was asked to keep it so)".into()))
    }
}

fn node_name(member: Member<'_>) -> String {
    node::hostname(member.target.machine, Some(member.target.host))
}
