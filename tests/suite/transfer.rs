//! The Go provider's state file, backups, and the way back.

use std::fs;

use serde_json::{Value, json};
use tonic::Code;

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Mischief, Simulator},
    support::{launch::Launch, process::Signal, *},
};

const GO_STATE: &str = include_str!("../fixtures/go-state.json");
const BOUND: &str = "ovh-public/OnDemand/b2-15/SBG/001";

fn sorted(mut machines: Vec<wire::Machine>) -> Vec<wire::Machine> {
    machines.sort_by(|a, b| a.id.cmp(&b.id));
    machines
}

async fn repeat_configure(provider: &Provider, sequence: i64) -> Result<String, Code> {
    let call = Call {
        machine: MachineId::new(BOUND),
        token: Token::new("shard-0".into(), 1, sequence),
        request: configure("prod-1"),
    };
    provider
        .client
        .call(call)
        .await
        .map(|ack| ack.operation_id)
        .map_err(|status| status.code())
}

#[tokio::test]
async fn the_go_providers_file_is_imported_once_and_left_untouched() {
    let folder = Folder::new();
    let path = folder.write("state.json", GO_STATE);
    assert_has(
        &cli(&format!("import --dry-run --state={path}")).await.out,
        &[BOUND, "CONFIGURED", "prod-1", "Would import 4 machines"],
    );
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);

    let mut provider = Provider::fake(&format!("--state={path} --seed-count=8")).await;
    let bound = provider.get(BOUND).await;
    assert_eq!(
        (
            bound.our_state(),
            &*bound.cluster,
            &*bound.shard_metadata["bigfleet.lucy.sh/assigned-priority"]
        ),
        (Some(Configured), "prod-1", "1000")
    );
    assert_eq!(
        server_of(&bound),
        "fake-00000002-0000-0000-0000-000000000000"
    );
    assert_eq!(
        (
            provider.all().await.len(),
            provider.ids(Speculative).await.len()
        ),
        (8, 4),
        "each imported machine fills one of our slots"
    );
    assert_eq!(
        (
            repeat_configure(&provider, 7).await,
            repeat_configure(&provider, 8).await
        ),
        (Err(Code::FailedPrecondition), Ok("op-7".into()))
    );

    provider.drive(BOUND, &[CallKind::Drain]).await;
    provider.order(&format!("delete {BOUND} --wait")).await;
    provider.retires(BOUND).await;
    provider.restart(Signal::KILL, "").await;
    provider.reconciles(2).await;
    assert_eq!(
        provider.state("ovh-public-b2-15-sbg-001-g1").await,
        Speculative
    );
    assert_eq!(
        (
            provider.all().await.len(),
            provider.findings().await,
            &*folder.read("state.json")
        ),
        (8, Vec::new(), GO_STATE)
    );
}

#[tokio::test]
async fn import_loads_a_shared_redis_and_refuses_one_that_is_in_use() {
    let redis = Redis::start("").await;
    let import = format!(
        "import {} --redis-url={}",
        redis.folder.write("state.json", GO_STATE),
        redis.url()
    );
    assert_has(
        &cli(&format!("{import} --provider=other")).await.err,
        &["give --provider=ovh-public"],
    );
    assert_has(&cli(&import).await.out, &["Imported 4 machines"]);
    let provider = redis
        .shared_by(Launch::quick())
        .with("--seed-count=8")
        .start()
        .await;
    assert_eq!(
        (
            provider.all().await.len(),
            repeat_configure(&provider, 8).await
        ),
        (8, Ok("op-7".into()))
    );
    assert_has(&cli(&import).await.err, &["in use already"]);
}

#[tokio::test]
async fn an_import_is_carried_out_though_nobody_reads_its_output() {
    let folder = Folder::new();
    let state = format!("--state={}", folder.write("state.json", GO_STATE));
    let mut import = Launch::default().with(&format!("import {state}")).command();
    assert!(
        import
            .stdout(fs::File::create("/dev/full").unwrap())
            .status()
            .unwrap()
            .success()
    );
    assert_has(
        &cli(&format!("import {state}")).await.err,
        &["in use already"],
    );
}

#[tokio::test]
async fn a_damaged_state_file_stops_start_up_and_is_imported_once_it_is_mended() {
    let folder = Folder::new();
    let launch = Launch::quick().with(&format!(
        "--state={}",
        folder.write("state.json", &GO_STATE[..2000])
    ));
    assert_has(
        &launch.refusal().await,
        &["is neither a whole backup nor a whole state file"],
    );
    folder.write("state.json", GO_STATE);
    assert_eq!(launch.start().await.ids(Configured).await.len(), 3);
}

#[tokio::test]
async fn a_backup_restores_whole_with_its_work_in_flight() {
    let folder = Folder::new();
    let key = format!("--secret-key-file={}", folder.write("key", "k".repeat(32)));
    let provider = Provider::fake(&format!(
        "--state={} --seed-count=8 {key}",
        folder.write("state.json", GO_STATE)
    ))
    .await;
    let [failed, in_flight, held] = provider.slots().await;
    provider.drive(&failed, &[CallKind::Create]).await;
    provider.fails(&failed, configure("fault-error")).await;
    provider.drive(&in_flight, &[CallKind::Create]).await;
    provider.order(&format!("hold {held}")).await;
    provider.order("pause configure").await;
    provider.send(&in_flight, CallKind::Configure).await;
    let export = format!("export {}", folder.path("backup.json"));
    assert_has(
        &provider
            .cli(&format!("{export} --state=/mistyped"))
            .await
            .err,
        &["no store at that --state"],
    );
    assert_has(
        &provider.order(&export).await,
        &["1 Configures in flight", "secret.key"],
    );
    assert!(!folder.read("backup.json").contains("a join secret"));

    let state = folder.path("restored");
    assert_has(
        &cli(&format!(
            "import {} --state={state}",
            folder.path("backup.json")
        ))
        .await
        .out,
        &["Restored 8 machines"],
    );
    let restored = Provider::fake(&format!("--state={state} --seed-count=8 {key}")).await;
    assert_eq!(sorted(restored.all().await), sorted(provider.all().await));
    assert_eq!(restored.admin("audit").await, provider.admin("audit").await);
    assert_eq!(
        repeat_configure(&restored, 7).await,
        Err(Code::FailedPrecondition)
    );
    restored.finding("held").await;
    restored.order("resume configure").await;
    restored.reaches(&in_flight, Configured).await;
    restored.drive(BOUND, &[CallKind::Drain]).await;
}

/// Never change the file.
#[tokio::test]
async fn a_backup_of_format_1_opens_whole_and_its_work_goes_on() {
    let folder = Folder::new();
    let state = folder.path("state");
    let backup = folder.write(
        "backup.json",
        include_str!("../fixtures/backup-format-1.json"),
    );
    assert_has(
        &cli(&format!("import {backup} --state={state}")).await.out,
        &["Restored 8 machines"],
    );
    let key = folder.write("key", "k".repeat(32));
    goes_on_from_format_1(
        Launch::quick().with(&format!("--state={state} --secret-key-file={key}")),
    )
    .await;
}

#[tokio::test]
async fn a_backup_with_a_damaged_blob_is_refused_and_nothing_of_it_is_restored() {
    let folder = Folder::new();
    let state = folder.path("state");
    let whole = include_str!("../fixtures/backup-format-1.json");
    let damaged = folder.write(
        "damaged.json",
        whole.replace(r#""blob": ""#, r#""blob": "!"#),
    );
    let refusal = cli(&format!("import {damaged} --state={state}")).await.err;
    assert_has(
        &refusal,
        &["is damaged: the blob of machine", "is not base64"],
    );

    let whole = folder.write("whole.json", whole);
    let restored = cli(&format!("import {whole} --state={state}")).await.out;
    assert_has(&restored, &["Restored 8 machines"]);
}

/// Never change the file.
#[tokio::test]
async fn a_store_of_format_1_opens_whole_and_its_work_goes_on() {
    let redis = Redis::start("").await;
    redis
        .load(include_str!("../fixtures/store-format-1.jsonl"))
        .await;
    goes_on_from_format_1(redis.shared_by(Launch::quick())).await;
}

async fn goes_on_from_format_1(launch: Launch) {
    let provider = launch
        .with("--seed-count=8 --keep-failed=0 --cool-down=0")
        .start()
        .await;
    assert_eq!(provider.get(BOUND).await.cluster, "prod-1");
    assert_eq!(
        provider.describe(BOUND).await["machine"]["shard"],
        "shard-0"
    );
    assert_eq!(
        repeat_configure(&provider, 7).await,
        Err(Code::FailedPrecondition)
    );
    provider.order("resume configure").await;
    provider
        .reaches("ovh-public-c2-15-gra-001-g1", Configured)
        .await;
    provider.order("resume recycle").await;
    provider.retires("ovh-public-c2-15-gra-000-g1").await;
    assert_eq!(provider.all().await.len(), 8);
}

#[tokio::test]
async fn the_way_back_writes_what_the_go_provider_wrote() {
    let folder = Folder::new();
    let state = folder.write("state.json", GO_STATE);
    Provider::fake(&format!("--state={state} --seed-count=8"))
        .await
        .process
        .end(Signal::TERM)
        .await;
    assert_has(
        &cli(&format!("export --format=go {state} --state={state}"))
            .await
            .err,
        &["name a new file"],
    );
    assert_eq!(
        cli(&format!(
            "export --format=go {} --state={state}",
            folder.path("back.json")
        ))
        .await
        .status,
        0
    );

    let written_back = folder
        .read("back.json")
        .replace("{}", "null")
        .replace(": 0.0,", ": 0,");
    let before: Value = serde_json::from_str(GO_STATE).unwrap();
    let after: Value = serde_json::from_str(&written_back).unwrap();
    let has = |list: &str, entry: &Value| after[list].as_array().unwrap().contains(entry);
    for machine in before["machines"].as_array().unwrap() {
        assert!(
            after["machines"]
                .as_array()
                .unwrap()
                .iter()
                .any(|exported| exported["ID"] == machine["ID"]
                    && exported["State"] == machine["State"])
        );
        if machine["State"] != "Speculative" {
            let about_it = |list: &'static str| {
                before[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|entry| entry["machine_id"] == machine["ID"])
                    .all(|entry| has(list, entry))
            };
            assert!(
                has("machines", machine) && about_it("fences") && about_it("ops"),
                "{machine}"
            );
        }
    }
    assert!(after["next_op"].as_i64() > before["next_op"].as_i64());
}

#[tokio::test]
async fn a_free_slot_keeps_its_fence_mark_on_the_way_in_and_on_the_way_back() {
    let folder = Folder::new();
    let mut filed = serde_json::from_str::<Value>(GO_STATE).unwrap();
    let free = filed["machines"]
        .as_array()
        .unwrap()
        .iter()
        .find(|machine| machine["State"] == "Speculative")
        .unwrap();
    let fence =
        json!({ "shard_id": "shard-9", "machine_id": free["ID"], "epoch": 4, "sequence": 2 });
    filed["fences"].as_array_mut().unwrap().push(fence.clone());
    let provider = Provider::fake(&format!(
        "--state={} --seed-count=8",
        folder.write("state.json", filed.to_string())
    ))
    .await;
    let ours = format!(
        "{}-g1",
        fence["machine_id"]
            .as_str()
            .unwrap()
            .replace("/OnDemand", "")
            .replace('/', "-")
    );
    let stale = provider
        .cli(&format!(
            "create {} --shard-id=shard-9 --epoch=3",
            ours.to_lowercase()
        ))
        .await;
    assert_has(&stale.err, &["already sent epoch 4"]);

    let others = provider
        .ids(Speculative)
        .await
        .into_iter()
        .find(|id| *id != ours.to_lowercase())
        .unwrap();
    provider.drive(&others, &[CallKind::Create]).await;
    let said = provider
        .order(&format!("export --format=go {}", folder.path("back.json")))
        .await;
    assert_has(
        &said,
        &["1 machine with ids of ours", "--reconcile-interval=0"],
    );
    assert!(
        serde_json::from_str::<Value>(&folder.read("back.json")).unwrap()["fences"]
            .as_array()
            .unwrap()
            .contains(&fence)
    );
}

#[tokio::test]
async fn an_imported_server_that_nova_left_out_or_denied_is_read_by_its_id_then_or_later() {
    for is_denied in [false, true] {
        let simulator = Simulator::start().await;
        let mut first = simulator.provider("").await;
        let [(id, server)] = fleet(&first, TO_CONFIGURED).await;
        let file = simulator.folder.path("state.json");
        first.order(&format!("export --format=go {file}")).await;
        first.process.end(Signal::TERM).await;

        // Its quota would otherwise give an empty list away.
        simulator.cloud().plant("someone-elses", &[].into());
        simulator.cloud().server(&server).is_purged = true;
        simulator.cloud().misbehave(
            &format!("^GET .*{server}"),
            usize::from(is_denied),
            Mischief::Refuse(404),
        );
        let provider = simulator
            .provider(&format!("--state={file} --reconcile-interval=0"))
            .await;
        assert_eq!(provider.describe(&id).await["address"].is_null(), is_denied);
        provider
            .drive(&id, &[CallKind::Drain, CallKind::Delete])
            .await;
    }
}

#[tokio::test]
async fn a_slot_that_changed_its_generation_during_an_export_is_restored_once() {
    let folder = Folder::new();
    let provider = Provider::fake("--cool-down=0").await;
    let export = async |name: &str| {
        provider
            .order(&format!("export {}", folder.path(name)))
            .await;
        serde_json::from_str::<Value>(&folder.read(name)).unwrap()
    };
    let before = export("before.json").await;
    let [(missed, _), (stale, _)] = fleet(&provider, &[CallKind::Create]).await;
    provider
        .order(&format!("retire {missed} {stale} --yes"))
        .await;
    until("both slots to return", async || {
        provider.ids(Speculative).await.len() == 32
    })
    .await;

    // What a scan gives that passes one slot between its two ids, and the other before its life.
    let mut torn = export("after.json").await;
    let machines = torn["machines"].as_object_mut().unwrap();
    machines.retain(|id, _| !id.ends_with("-g2"));
    machines.insert(stale.clone(), before["machines"][&stale].clone());
    let state = format!("--state={}", folder.path("state"));
    cli(&format!(
        "import {} {state}",
        folder.write("torn.json", torn.to_string())
    ))
    .await;
    assert_eq!(
        Provider::fake(&state).await.ids(Speculative).await,
        provider.ids(Speculative).await
    );
}

#[tokio::test]
async fn an_imported_machine_whose_next_configure_never_began_is_cleared_up() {
    let folder = Folder::new();
    let state = folder.write("state.json", GO_STATE);
    let provider = Provider::fake(&format!(
        "--state={state} --seed-count=8 --keep-failed=0 --cool-down=0"
    ))
    .await;
    provider.drive(BOUND, &[CallKind::Drain]).await;
    provider.order("pause configure").await;
    provider.call(BOUND, configure("prod-1")).await.unwrap();
    provider.order(&format!("cancel {BOUND} --yes")).await;
    provider.retires(BOUND).await;
}
