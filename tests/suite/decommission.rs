//! `decommission` leaves nothing of ours in the cloud, or says what it has left.

use crate::{
    simulator::Takedown,
    support::{fleet::Fleet, *},
};

#[tokio::test]
async fn it_drains_and_deletes_a_fleet_under_demand_and_names_what_still_bills() {
    let fleet = Fleet::of(4, "").await;
    let provider = &fleet.provider;
    let [free] = provider.slots().await;
    let [annotated, held] = [2, 3].map(|index| fleet.server(index));
    let stray = {
        let mut cloud = fleet.simulator.cloud();
        let mut metadata = cloud.server(&held).metadata.clone();
        metadata.insert("bigfleet-machine-id".into(), "a-copy".into());
        let stray = cloud.plant("a-copy", &metadata);
        cloud.server(&stray).region = "SBG5".into();
        cloud.plant("not-ours", &[].into());
        cloud.blocks_evictions = true;
        cloud.server(&annotated).annotate("true");
        stray
    };
    provider.order(&format!("hold {}", fleet.first[3])).await;
    fleet.looks(2).await;
    assert_has(
        &provider.order("decommission --dry-run").await,
        &["of which there are 4"],
    );
    assert_has(&provider.cli("decommission").await.err, &["add --yes"]);

    let (ran, ()) = tokio::join!(provider.cli("decommission --yes"), async {
        fleet.reports("drain-blocked", "disruption budget").await;
        assert_eq!(provider.ids(Draining).await.len(), 1);
        fleet.simulator.cloud().blocks_evictions = false;
    });
    assert_eq!(ran.status, 1, "{}", ran.err);
    assert_has(&ran.out, &["still bill", &annotated, &held, &stray]);
    fleet.reports("roll-blocked", "have the annotation").await;
    assert!(!ran.out.contains("not-ours"));
    assert_eq!(provider.ids(Speculative).await, [""; 0]);
    assert_eq!(fleet.disruptions(Takedown::Cordon).len(), 2);

    let launches = fleet.simulator.cloud().servers.len();
    if provider.call(&free, Request::Create).await.is_ok() {
        provider.retires(&free).await;
    }
    fleet.simulator.cloud().server(&stray).vanish();
    provider.order(&format!("release {}", fleet.first[3])).await;
    fleet.simulator.cloud().server(&annotated).annotate("false");
    for id in &fleet.first {
        provider.retires(id).await;
    }
    assert_has(
        &provider.order("decommission").await,
        &["No server of ours is left"],
    );
    assert_eq!(fleet.simulator.cloud().servers.len(), launches);
    assert_eq!(fleet.simulator.live().len(), 1);
    fleet.assert_no_pod_was_killed();

    provider.order("decommission --cancel").await;
    provider.has(4, Configured).await;
}
