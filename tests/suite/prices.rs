//! Prices in dollars, at the day's rate and for what a server really has.

use serde_json::json;

use crate::{
    simulator::Simulator,
    support::{process::Signal, *},
};

const RATES: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<gesmes:Envelope xmlns:gesmes="http://www.gesmes.org/xml/2002-08-01" xmlns="http://www.ecb.int/vocabulary/2002-08-01/eurofxref">
<Cube><Cube time='2026-01-02'><Cube currency='USD' rate='1.25'/><Cube currency='CAD' rate='2.5'/></Cube></Cube>
</gesmes:Envelope>"#;

/// Flags for a catalogue in which a b2-7 costs 1 and an address 0.5, and for the rates beside it.
async fn sources(currency: &str) -> (String, String) {
    let plan = |code: &str, price: u64| json!({ "planCode": code, "pricings": [{ "price": price, "intervalUnit": "hour" }] });
    let addons = [
        plan("b2-7.consumption", 100_000_000),
        plan("publicip.ip.hour.consumption", 50_000_000),
    ];
    let catalogue = json!({ "locale": { "currencyCode": currency }, "addons": addons }).to_string();
    let routes = axum::Router::new()
        .route("/cloud", axum::routing::get(catalogue))
        .route("/rates", axum::routing::get(RATES));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    (
        format!(
            "--price-refresh=1h --price-catalog-url={url}/cloud --exchange-rates-url={url}/rates"
        ),
        url,
    )
}

async fn prices(provider: &Provider) -> Vec<String> {
    let mut machines = provider.all().await;
    machines.sort_by(|a, b| a.id.cmp(&b.id));
    machines
        .iter()
        .map(|machine| format!("{:.4}", machine.price_per_hour))
        .collect()
}

fn listed_and_built_in() -> serde_json::Value {
    json!([{ "flavor": "b2-7", "count": 1 }, { "flavor": "c2-15", "count": 1 }])
}

#[tokio::test]
async fn euros_are_converted_at_the_days_rate_which_outlasts_a_restart_and_yields_to_the_flag() {
    let (simulator, (flags, url)) = tokio::join!(Simulator::start(), sources("EUR"));
    let offerings = simulator
        .folder
        .write("offerings.json", listed_and_built_in().to_string());
    let state = simulator.folder.path("state");
    let mut provider = simulator
        .provider(&format!("{flags} --offerings={offerings} --state={state}"))
        .await;
    assert_eq!(prices(&provider).await, ["1.8750", "0.2470"]);

    provider
        .restart(Signal::KILL, &format!("--exchange-rates-url={url}/gone"))
        .await;
    provider.logs("the exchange rate stays as it is").await;
    assert_has(
        &provider.order("status").await,
        &["$1.2500, the ECB's rate of 2026-01-02, ", " old"],
    );
    assert_eq!(prices(&provider).await, ["1.8750", "0.2470"]);

    provider.restart(Signal::TERM, "--eur-usd=2").await;
    until("the flag's rate", async || {
        prices(&provider).await == ["3.0000", "0.3952"]
    })
    .await;
    assert_has(
        &provider.order("status").await,
        &["$2.0000, from --eur-usd"],
    );
}

#[tokio::test]
async fn american_and_canadian_dollars_are_priced() {
    for (currency, price) in [("USD", "1.5000"), ("CAD", "0.7500")] {
        let flags = format!("{} --eur-usd=2", sources(currency).await.0);
        assert_eq!(
            prices(&stage_offering(listed_and_built_in(), &flags).await.1).await[0],
            price
        );
    }
}

#[tokio::test]
async fn a_server_with_no_public_address_pays_for_none() {
    let flags = format!("{} --network=private", sources("USD").await.0);
    assert_eq!(
        prices(&stage_offering(listed_and_built_in(), &flags).await.1).await[0],
        "1.0000"
    );
}
