//! One filter selects the same machines in `list`, in the API, on the page and in an order.

use serde_json::{Value, json};

use crate::support::*;

const OFFERINGS: &str = "[{flavor: b2-7, region: GRA11, count: 3, image: node-1}, {flavor: b2-7, region: SBG5, count: 2, image: node-10}]";

fn sorted_ids(values: &Value, field: &str) -> Vec<String> {
    let mut ids: Vec<_> = values
        .as_array()
        .unwrap()
        .iter()
        .map(|value| value[field].as_str().unwrap().to_owned())
        .collect();
    ids.sort();
    ids
}

async fn assert_selects(provider: &Provider, filter: &Value, expected: Vec<&String>) {
    let all = sorted_ids(&provider.admin("machines").await["machines"], "id");
    let expected: Vec<_> = expected.into_iter().cloned().collect();
    let parts = filter
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name, value.as_str().unwrap()));
    let query = parts
        .clone()
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join("&");
    let flags = format!("--{}", query.replace('&', " --")).replace("--q=", "--search=");

    assert_eq!(
        sorted_ids(
            &provider.admin(&format!("machines?{query}")).await["machines"],
            "id"
        ),
        expected,
        "{query}"
    );
    let listed = provider.order(&format!("list {flags} --json")).await;
    assert_eq!(
        sorted_ids(&listed.parse().unwrap(), "id"),
        expected,
        "{flags}"
    );
    let previewed = provider
        .cli(&format!("hold {flags} --dry-run --json"))
        .await
        .out;
    assert_eq!(
        sorted_ids(&previewed.parse().unwrap(), "subject"),
        expected,
        "{flags}"
    );
    let page = provider.page(&format!("machines?{query}")).await;
    let shown: Vec<_> = all
        .iter()
        .filter(|id| page.contains(&format!(">{id}<")))
        .cloned()
        .collect();
    assert_eq!(shown, expected, "{query}");
}

#[tokio::test]
async fn each_part_is_exact_and_any_parts_combine() {
    let folder = Folder::new();
    let provider = Provider::fake(&format!(
        "--offerings={}",
        folder.write("offerings.yaml", OFFERINGS)
    ))
    .await;
    let all: [String; 5] = provider.slots().await;
    let [one, broken, _, ten, _] = &all;
    for (id, cluster, shard) in [(one, "prod-1", "s1"), (ten, "prod-10", "s10")] {
        provider
            .order(&format!("create {id} --wait --shard-id={shard}"))
            .await;
        provider
            .order(&format!(
                "configure {id} --wait --cluster={cluster} --shard-id={shard}"
            ))
            .await;
    }
    provider.drive(broken, &[CallKind::Create]).await;
    provider.fails(broken, configure("fault-error")).await;
    let described = provider.describe(one).await;
    let address = described["address"].as_str().unwrap();
    let server = described["machine"]["server"]
        .as_str()
        .unwrap()
        .to_uppercase();
    let offering = provider.describe(ten).await["machine"]["offering"].clone();

    for (filter, expected) in [
        (json!({ "cluster": "prod-1" }), vec![one]),
        (json!({ "cluster": "prod" }), vec![]),
        (json!({ "image": "node-1" }), vec![one, broken]),
        (
            json!({ "image": "node-1", "code": "hook-failed" }),
            vec![broken],
        ),
        (
            json!({ "zone": "sbg5", "state": "configured,failed" }),
            vec![ten],
        ),
        (json!({ "offering": offering, "shard": "s10" }), vec![ten]),
        (json!({ "shard": "s1" }), vec![one]),
        (
            json!({ "address": address, "state": "CONFIGURED" }),
            vec![one],
        ),
        (json!({ "address": address, "state": "IDLE" }), vec![]),
        (json!({ "q": "prod-1" }), vec![one]),
        (json!({ "q": "prod" }), vec![one, ten]),
        (json!({ "q": server }), vec![one]),
        (json!({ "q": "GRA11" }), all[..3].iter().collect()),
        (
            json!({ "q": address["198".len()..], "state": "CONFIGURED" }),
            vec![one],
        ),
    ] {
        assert_selects(&provider, &filter, expected).await;
    }

    assert_has(
        &provider.order("list --cluster=prod-1").await,
        &["IMAGE", "AGE", "node-1", "GRA11", "s1", address],
    );
    assert_has(
        &provider.order(&format!("describe {server}")).await,
        &[
            "Image       node-1",
            "Zone        GRA11",
            "Shard       s1",
            "Age   ",
        ],
    );
    assert_has(
        &provider.cli("list --address=198.18").await.err,
        &["not a whole IP address"],
    );
    assert_has(&provider.cli("list --cluster=''").await.err, &["is empty"]);

    let as_shard = format!("list --addr={}", provider.addr);
    assert_has(
        &provider
            .order(&format!("{as_shard} --state=failed --json"))
            .await,
        &["instance_type"],
    );
    assert_has(
        &provider
            .cli(&format!("{as_shard} --cluster=prod-1"))
            .await
            .err,
        &["only by --state"],
    );
}

#[tokio::test]
async fn a_machine_that_never_boots_can_be_found_by_its_image() {
    let (simulator, provider) = stage("").await;
    simulator.cloud().boot_time = FOREVER;
    let [id] = provider.slots().await;
    // The front end must have seen the machine before it had a server.
    provider.order("pause create").await;
    provider.send(&id, CallKind::Create).await;
    provider.has(1, Creating).await;
    provider.order("resume create").await;
    provider.waits_on(&id, "SSH").await;
    let image = simulator.cloud().images[0].id.clone();
    for name in ["Ubuntu 24.04", &image] {
        assert_has(
            &provider
                .order(&format!("list --image='{name}' --state=creating"))
                .await,
            &[&id, "127.79."],
        );
    }
}

#[tokio::test]
async fn a_search_does_not_find_part_of_a_number_in_an_error() {
    let provider = Provider::fake("--cool-down=1h").await;
    let [id] = provider.slots().await;
    provider.order("pause create").await;
    provider.send(&id, CallKind::Create).await;
    provider
        .order(&format!(
            "cancel {id} --yes --why='110.0.0.12 left prod-10'"
        ))
        .await;
    for (text, expected) in [
        ("110.0.0.12", vec![&id]),
        ("110.0.0.1", vec![]),
        ("10.0.0.12", vec![]),
        ("prod-10", vec![&id]),
        ("prod-1", vec![]),
    ] {
        assert_selects(&provider, &json!({ "q": text }), expected).await;
    }
}
