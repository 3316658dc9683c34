//! Is a server empty, when its cluster cannot tell and only the server itself can be asked?

use crate::domain::machine::Host;

/// What a server's list of processes shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub has_kubelet: bool,
    pub has_containers: bool,
}

impl Workload {
    /// Why the server may run pods, if it may. `has_node` is false if its cluster has no Node for it.
    pub fn doubt(self, host: &Host, has_node: bool) -> Option<&'static str> {
        // With no Node, a kubelet is given no pod.
        if self.has_kubelet && has_node {
            return Some("it runs a kubelet");
        }
        // With no cluster and no kubelet, any containers are the image's own.
        let may_be_pods = self.has_kubelet || !is_in_no_cluster(host);
        (self.has_containers && may_be_pods).then_some("it runs containers")
    }
}

/// Whether the record alone shows a server that does not answer to be empty.
pub fn is_empty_by_record(host: &Host, has_cluster_stayed_silent: bool) -> bool {
    is_in_no_cluster(host) && !host.may_be_in_use && has_cluster_stayed_silent
}

fn is_in_no_cluster(host: &Host) -> bool {
    let may_have_joined = host.stamp.is_some() || host.may_be_in_unknown_cluster();
    host.is_reset || !may_have_joined
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        ids::{ClusterId, OperationId, ServerId},
        server::{HostKey, Stamp},
    };

    /// Never joined, reset, drained, and found with its stamp removed.
    fn hosts() -> [Host; 4] {
        let fresh = Host::new(ServerId::new("s"), HostKey("pin".into()));
        let stamp = Some(Stamp {
            cluster: ClusterId::new("prod"),
            operation: None,
        });
        let drained = Host {
            stamp,
            ..fresh.clone()
        };
        let reset = Host {
            is_reset: true,
            ..drained.clone()
        };
        let found = Host {
            found_configure: Some(OperationId::new("then")),
            ..fresh.clone()
        };
        [fresh, reset, drained, found]
    }

    #[test]
    fn a_kubelet_with_a_node_or_a_container_that_may_be_a_pod_leaves_doubt() {
        for (has_kubelet, has_containers, has_node, is_empty) in [
            (false, false, true, [true; 4]),
            (true, false, true, [false; 4]),
            (true, false, false, [true; 4]),
            (true, true, false, [false; 4]),
            (false, true, true, [true, true, false, false]),
            (false, true, false, [true, true, false, false]),
        ] {
            let workload = Workload {
                has_kubelet,
                has_containers,
            };
            let judged = hosts().map(|host| workload.doubt(&host, has_node).is_none());
            assert_eq!(judged, is_empty, "{workload:?}, {has_node}");
        }
    }

    #[test]
    fn a_silent_server_is_empty_only_in_no_cluster_never_used_again_and_after_a_long_silence() {
        for (may_be_in_use, has_cluster_stayed_silent, is_empty) in [
            (false, true, [true, true, false, false]),
            (false, false, [false; 4]),
            (true, true, [false; 4]),
        ] {
            let hosts = hosts().map(|host| Host {
                may_be_in_use,
                ..host
            });
            let judged = hosts.map(|host| is_empty_by_record(&host, has_cluster_stayed_silent));
            assert_eq!(judged, is_empty);
        }
    }
}
